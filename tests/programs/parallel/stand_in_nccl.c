// A stand-in for NCCL, libnccl.so.2, with its signatures, its threads and its list of
// communicators. It reduces nothing: a test decides whether the "kernel" of a collective ends.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define MAGIC 0x0280028002800280

typedef struct { char internal[128]; } ncclUniqueId;
int cuMemFree_v2(uint64_t pointer);
int cuMemAlloc_v2(uint64_t *pointer, uint64_t bytes);

enum { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, OPERATIONS };

// The real members' names and types, at other offsets.
struct ncclComm {
    uint64_t startMagic;
    pthread_t proxy;
    int stop, splits;
    bool proxy_has_buffers;
    uint64_t commHash;
    int rank, nRanks, localPersistentRefs;
    uint64_t seqNumber[OPERATIONS];
    uint64_t endMagic;
};

HIDDEN const char *ncclFuncStr[] = {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"};
HIDDEN struct ncclComm **ncclComms;
HIDDEN int nNcclComms;

static struct sockaddr_un ras_address(int rank) {
    struct sockaddr_un address = {AF_UNIX};
    sprintf(address.sun_path + 1, "stand-in-ras-%d-%d", getppid(), rank);
    return address;
}

// Sends the next rank a keep-alive every second.
static void *rasThreadMain(void *first) {
    struct ncclComm *comm = first;
    struct sockaddr_un own = ras_address(comm->rank);
    struct sockaddr_un next = ras_address((comm->rank + 1) % comm->nRanks);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    bind(fd, (struct sockaddr *)&own, sizeof own);
    for (struct pollfd clients = {eventfd(0, 0), POLLIN};; poll(&clients, 1, 1000)) {
        char message[16] = {0};
        sendto(fd, message, sizeof message, 0, (struct sockaddr *)&next, sizeof next);
        while (recv(fd, message, sizeof message, 0) > 0) {}
    }
}

static void *ncclProxyService(void *argument) {
    struct ncclComm *comm = argument;
    for (struct pollfd stop = {comm->stop, POLLIN}; poll(&stop, 1, 500) < 1;) {}
    if (comm->proxy_has_buffers) cuMemFree_v2(0x2000);
    return NULL;
}

static void *ncclProxyProgress(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
    for (pthread_mutex_lock(&lock);;) pthread_cond_wait(&posted, &lock);
}

static struct ncclComm *create(uint64_t hash, int rank, int ranks) {
    struct ncclComm *comm = malloc(sizeof *comm);
    *comm = (struct ncclComm){
        MAGIC, .stop = eventfd(0, 0), .commHash = hash, rank, ranks, .endMagic = MAGIC};
    if (!ncclComms) {
        pthread_t thread;
        ncclComms = calloc(32, sizeof comm);
        nNcclComms = 32;
        pthread_create(&thread, NULL, rasThreadMain, comm);
        pthread_create(&thread, NULL, ncclProxyProgress, NULL);
    }
    pthread_create(&comm->proxy, NULL, ncclProxyService, comm);
    struct ncclComm **slot = ncclComms;
    while (*slot) slot++;
    return *slot = comm;
}

int ncclGetUniqueId(ncclUniqueId *id) {
    static char made;
    *id = (ncclUniqueId){{++made}};
    return 0;
}

int ncclCommInitRank(struct ncclComm **comm, int ranks, ncclUniqueId id, int rank) {
    *comm = create(0x9e3779b97f4a7c15 * id.internal[0], rank, ranks);
    return 0;
}

int ncclCommSplit(struct ncclComm *comm, int colour, int key, struct ncclComm **part, void *config) {
    *part = create(comm->commHash * 31 + 1000 * ++comm->splits + colour, key, comm->nRanks);
    return 0;
}

int ncclCommCount(struct ncclComm *comm, int *count) {
    *count = comm->nRanks;
    return 0;
}

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, struct ncclComm *comm,
                  void *stream) {
    comm->seqNumber[ALL_REDUCE]++;
    return 0;
}

int ncclAllGather(const void *in, void *out, size_t count, int type, struct ncclComm *comm,
                  void *stream) {
    comm->seqNumber[ALL_GATHER]++;
    return 0;
}

static int commFree(struct ncclComm *comm) {
    for (int i = 0; i < nNcclComms; i++)
        if (ncclComms[i] == comm) ncclComms[i] = NULL;
    eventfd_write(comm->stop, 1);
    pthread_join(comm->proxy, NULL);
    return cuMemFree_v2(0x1000);
}

int ncclCommAbort(struct ncclComm *comm) { return commFree(comm); }

void stand_in_proxy_buffers(struct ncclComm *comm) { comm->proxy_has_buffers = true; }

void stand_in_capture(struct ncclComm *comm) { comm->localPersistentRefs++; }

// For a thread that keeps needing the driver's lock.
void *stand_in_allocator(void *unused) {
    for (uint64_t pointer;; usleep(1000)) cuMemAlloc_v2(&pointer, 1);
}
