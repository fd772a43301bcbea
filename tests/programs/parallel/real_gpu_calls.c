// Calls the driver as compiled code does. Through ctypes every call would have the same caller.
int cuStreamSynchronize(void *stream);
int cuMemFree_v2(unsigned long long pointer);

int wait_for_stream(void) { return cuStreamSynchronize(0) != 0; }

int free_memory(unsigned long long pointer) { return cuMemFree_v2(pointer) != 0; }
