// A stand-in for the CUDA runtime, libcudart.so.12, whose names are often the first on a stack.
int cuStreamSynchronize(), cuMemcpyDtoHAsync_v2(), cuLaunchKernel(), cuEventQuery();

static volatile int last_error;

int cudaStreamSynchronize(void *stream) { return last_error = cuStreamSynchronize(stream); }

int cudaMemcpyAsync(void *to, void *from, long bytes, int kind, void *stream) {
    return last_error = cuMemcpyDtoHAsync_v2(to, from, bytes, stream);
}

int cudaLaunchKernel(void) { return last_error = cuLaunchKernel(); }

int cudaEventQuery(void *event) { return last_error = cuEventQuery(event); }
