// A stand-in for NVIDIA's driver, libcuda.so.1. No GPU is involved.
// As in the real one, each entry point calls unnamed code that spins on clock_gettime.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

static atomic_int kernel_running;
static pthread_mutex_t context_lock = PTHREAD_MUTEX_INITIALIZER;

void stand_in_kernel(int running) { kernel_running = running; }

static __attribute__((noipa)) int wait_for_kernel(void) {
    struct timespec now;
    while (kernel_running) clock_gettime(CLOCK_MONOTONIC, &now);
    return 0;
}

static __attribute__((noipa)) int checked(int result) { return result; }

// Adding one keeps the call from becoming a jump.
#define BLOCKING(name, parameter) \
    int name(parameter) { return checked(wait_for_kernel() - 1) + 1; }

BLOCKING(cuStreamSynchronize, void *stream)
BLOCKING(cuStreamSynchronize_ptsz, void *stream)

// This one spins in its own frame, whose locals then never stay the same.
int cuCtxSynchronize(void) {
    struct timespec now;
    while (kernel_running) clock_gettime(CLOCK_MONOTONIC, &now);
    return 0;
}

int cuMemFree_v2(uint64_t pointer) {
    pthread_mutex_lock(&context_lock);
    int result = wait_for_kernel();
    pthread_mutex_unlock(&context_lock);
    return result;
}

int cuMemAlloc_v2(uint64_t *pointer, uint64_t bytes) {
    pthread_mutex_lock(&context_lock);
    *pointer = 0x1000;
    pthread_mutex_unlock(&context_lock);
    return 0;
}
