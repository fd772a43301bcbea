// A stand-in for NVIDIA's driver, libcuda.so.1. No GPU is involved.
// As in the real one, each entry point passes through a table to unnamed code that spins. It does
// so by a call, as in drivers 575 and 595, or with -DTAIL_JUMP by a jump, as in 470 to 550.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#define UNNAMED static __attribute__((noipa))

static atomic_int kernel_running;
static _Atomic double kernel_seconds, idle_at;
static volatile int deinitialized, last_error;
static pthread_mutex_t context_lock = PTHREAD_MUTEX_INITIALIZER;

// A kernel that runs until it is told to end.
void stand_in_kernel(int running) { kernel_running = running; }

// How long each launched kernel takes.
void stand_in_kernel_time(int milliseconds) { kernel_seconds = milliseconds / 1e3; }

UNNAMED double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

UNNAMED int wait_for_kernel(void) {
    while (now() < idle_at || kernel_running) {}
    return 0;
}

// For programs that are written for a real GPU: the kernel before this synchronize never ends.
UNNAMED int synchronize(void) {
    static int calls;
    const char *endless = getenv("STAND_IN_ENDLESS_SYNCHRONIZE");
    if (endless && ++calls == atoi(endless)) kernel_running = 1;
    return wait_for_kernel();
}

// Behind an endless kernel the queue is taken to be full.
UNNAMED int launch(void) {
    while (kernel_running) sched_yield();
    idle_at = now() + kernel_seconds;
    return 0;
}

UNNAMED int query(void) { return now() < idle_at || kernel_running ? 600 : 0; }

UNNAMED int free_memory(void) {
    pthread_mutex_lock(&context_lock);
    int result = wait_for_kernel();
    pthread_mutex_unlock(&context_lock);
    return result;
}

UNNAMED int allocate(void) {
    pthread_mutex_lock(&context_lock);
    pthread_mutex_unlock(&context_lock);
    return 0;
}

UNNAMED void *handle_events(void *timeout) {
    for (struct pollfd events = {eventfd(0, 0), POLLIN};;) poll(&events, 1, (intptr_t)timeout);
}

UNNAMED int start_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, handle_events, (void *)-1);
    pthread_setname_np(thread, "cuda00001400006");
    pthread_create(&thread, NULL, handle_events, (void *)100);
    pthread_setname_np(thread, "cuda-EvtHandlr");
    return 0;
}

#ifdef TAIL_JUMP
#define FINISH(call) (call)
#else
#define FINISH(call) (last_error = (call))
#endif

// The arguments stay in their registers, where only the probes look at them.
#define ENTRY(name, work)                                   \
    static int (*volatile name##_entry)(void) = work;       \
    int name() { return deinitialized ? 4 : FINISH(name##_entry()); }

ENTRY(cuInit, start_threads)
ENTRY(cuDevicePrimaryCtxRetain, allocate)
ENTRY(cuCtxSetCurrent, allocate)
ENTRY(cuStreamSynchronize, synchronize)
ENTRY(cuStreamSynchronize_ptsz, wait_for_kernel)
ENTRY(cuCtxSynchronize, wait_for_kernel)
ENTRY(cuMemcpyDtoHAsync_v2, wait_for_kernel)
ENTRY(cuLaunchKernel, launch)
ENTRY(cuEventQuery, query)
ENTRY(cuMemFree_v2, free_memory)
ENTRY(cuMemAlloc_v2, allocate)
