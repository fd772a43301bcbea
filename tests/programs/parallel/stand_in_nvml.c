// A stand-in for libnvidia-ml.so.1 with one device, set by these variables:
//   STAND_IN_USE   its utilization       STAND_IN_XID     an error that it has had
//   STAND_IN_PID   a process that uses it   STAND_IN_WEDGED  a file to put our pid in, and then hang
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
typedef unsigned long long u64;
static int device;

static unsigned setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int nvmlInitWithFlags(unsigned flags) {
    if (getenv("STAND_IN_WEDGED")) {
        FILE *file = fopen(getenv("STAND_IN_WEDGED"), "w");
        fprintf(file, "%d\n", getpid());
        fclose(file);
        for (;;) pause();
    }
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { return *handle = &device, SUCCESS; }
int nvmlDeviceGetIndex(void *handle, unsigned *index) { return *index = 0, SUCCESS; }
int nvmlDeviceGetName(void *handle, char *name, unsigned size) { return strcpy(name, "Stand-in GPU"), SUCCESS; }
int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size) { return strcpy(uuid, "GPU-stand-in"), SUCCESS; }
int nvmlEventSetCreate(void **set) { return *set = &device, SUCCESS; }
int nvmlDeviceRegisterEvents(void *handle, u64 types, void *set) { return SUCCESS; }

int nvmlDeviceGetUtilizationRates(void *handle, unsigned rates[2]) {
    rates[0] = setting("STAND_IN_USE");
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *handle, u64 memory[3]) {
    memory[0] = 80ULL << 30, memory[1] = 60ULL << 30, memory[2] = 20ULL << 30;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, unsigned *first_pid) {
    *count = setting("STAND_IN_PID") != 0;
    if (*count && !first_pid) return INSUFFICIENT_SIZE;
    if (*count) *first_pid = setting("STAND_IN_PID");
    return SUCCESS;
}

int nvmlEventSetWait_v2(void *set, struct { void *device; u64 type, data; } *event, unsigned ms) {
    static int told;
    if (!setting("STAND_IN_XID") || told++) return TIMEOUT;
    event->device = &device, event->type = 8, event->data = setting("STAND_IN_XID");
    return SUCCESS;
}
