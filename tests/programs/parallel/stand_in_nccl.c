// A stand-in for NCCL, libnccl.so.2, with its signatures. It communicates nothing: a test
// decides whether the "kernel" of a collective ends.
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct { char internal[128]; } ncclUniqueId;
int cuMemFree_v2(uint64_t pointer);
int cuMemAlloc_v2(uint64_t *pointer, uint64_t bytes);

int ncclCommInitRank(void **comm, int ranks, ncclUniqueId id, int rank) {
    *comm = malloc(64);
    return *comm == NULL;
}

int ncclCommSplit(void *comm, int colour, int key, void **part, void *config) {
    *part = malloc(64);
    return *part == NULL;
}

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, void *comm, void *stream) {
    return comm == NULL;
}

int ncclAllGather(const void *in, void *out, size_t count, int type, void *comm, void *stream) {
    return comm == NULL;
}

int ncclCommAbort(void *comm) {
    int result = cuMemFree_v2(0x1000);
    free(comm);
    return result;
}

// For a thread that keeps needing the driver's lock.
void *stand_in_allocator(void *unused) {
    for (uint64_t pointer;; usleep(1000)) cuMemAlloc_v2(&pointer, 1);
}
