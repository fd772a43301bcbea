// One rank of a job that any MPI can run. The argument names the scenario.
#include <fcntl.h>
#include <mpi.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// The asm keeps a call at the end of a function from becoming a jump.
#define FUNCTION __attribute__((noinline, noclone)) void
#define STAY __asm__ volatile("" ::: "memory")
#define WORLD MPI_COMM_WORLD
#define IS(name) (strcmp(scenario, name) == 0)

enum { LARGE = 1 << 22, HUGE = 1 << 29 };

static int rank, size;
static char buffer[HUGE];

static void ready(void) {
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

FUNCTION compute(double seconds) {
    for (double end = now() + seconds; now() < end;)
        for (volatile int i = 0; i < 1000; i++) continue;
}

FUNCTION send_to(int peer, int tag, int bytes, MPI_Comm comm) {
    MPI_Send(buffer, bytes, MPI_BYTE, peer, tag, comm);
    STAY;
}

FUNCTION receive_from(int peer, int tag, MPI_Comm comm) {
    MPI_Recv(buffer, HUGE, MPI_BYTE, peer, tag, comm, MPI_STATUS_IGNORE);
    STAY;
}

FUNCTION end_of_step(void) { MPI_Barrier(WORLD); STAY; }

FUNCTION sum_residual(MPI_Op sum, MPI_Comm comm) {
    double mine = 1, total;
    MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, sum, comm);
}

FUNCTION slow_sum(void *in, void *out, int *count, MPI_Datatype *type) { compute(2); STAY; }

FUNCTION write_block(MPI_File file) {
    MPI_File_write_at_all(file, rank * LARGE, buffer, LARGE, MPI_BYTE, MPI_STATUS_IGNORE);
    STAY;
}

FUNCTION save_snapshot(int writes) {
    MPI_File file;
    MPI_File_open(WORLD, "snapshot", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (writes) write_block(file);
    MPI_File_close(&file);
}

FUNCTION close_epoch(MPI_Win window) { MPI_Win_fence(0, window); STAY; }

FUNCTION lock_table(MPI_Win window) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window); STAY; }

FUNCTION update_table(MPI_Win window) {
    lock_table(window);
    MPI_Put(buffer, 8, MPI_BYTE, 0, 0, 8, MPI_BYTE, window);
    MPI_Win_flush(0, window);
}

FUNCTION exchange_with_neighbours(MPI_Comm ring) {
    int mine = 0, theirs[2];
    MPI_Neighbor_allgather(&mine, 1, MPI_INT, theirs, 1, MPI_INT, ring);
}

FUNCTION split_by_colour(void) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
}

FUNCTION overlap_sum(void) {
    double mine = 1, total;
    MPI_Request request;
    MPI_Iallreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

FUNCTION poll_for_halo(double work) {
    MPI_Request request;
    MPI_Irecv(buffer, 4, MPI_BYTE, 1 - rank, 6, WORLD, &request);
    for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        if (work) compute(work);
}

static volatile int ordered;

static void *await_order(void *unused) {
    poll(&(struct pollfd){.fd = dup(2), .events = POLLPRI}, 1, -1);
    ordered = 1;
    return NULL;
}

FUNCTION manage_workers(void) {
    pthread_t listener;
    pthread_create(&listener, NULL, await_order, NULL);
    for (int asked = 0; !ordered && !asked;)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &asked, MPI_STATUS_IGNORE);
}

static void *beat(void *counter) {
    for (;; usleep(20000)) ++*(volatile long *)counter;
}

static void start_heartbeat(const char *name) {
    pthread_t thread;
    int fd = shm_open(name, O_RDWR | O_CREAT, 0600);
    if (ftruncate(fd, 4096)) abort();
    pthread_create(&thread, NULL, beat, mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    end_of_step();
    shm_unlink(name);
}

static void *talk(void *unused) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&at, sizeof at) || listen(listener, 1)) abort();
    getsockname(listener, (void *)&at, &(socklen_t){sizeof at});
    if (connect(client, (void *)&at, sizeof at)) abort();
    for (int server = accept(listener, NULL, NULL);; usleep(100000))
        if (send(client, ".", 1, 0) + recv(server, &(char){0}, 1, 0) != 2) abort();
}

FUNCTION load_mesh(int stuck) {
    static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mesh_lock);
    if (stuck) pthread_mutex_lock(&mesh_lock);
    for (FILE *mesh = fopen("/dev/zero", "r"); fread(buffer, 1, 1 << 16, mesh);) usleep(10000);
}

static void before_init(const char *scenario) {
    rank = atoi(getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK"));
    ready();
    if (rank == 1) load_mesh(IS("init_stuck_rank"));
}

int main(int argc, char **argv) {
    const char *scenario = argv[1];
    if (strncmp(scenario, "init_", 5) == 0) before_init(scenario);
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Comm reversed, ring;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Cart_create(WORLD, 1, &size, &(int){1}, 0, &ring);
    MPI_Win window;
    void *table;
    if (strstr(scenario, "window")) MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &table, &window);
    if (IS("own_heartbeat")) start_heartbeat(rank ? "/futextrace-beat-1" : "/futextrace-beat-0");
    if (IS("shared_heartbeat")) start_heartbeat("/futextrace-beat");
    if (IS("tcp_heartbeat")) pthread_create(&(pthread_t){0}, NULL, talk, NULL);
    if (IS("window_lock_kept") && rank == 0) update_table(window);
    end_of_step();
    ready();

    if (IS("receive_first") || strstr(scenario, "heartbeat")) {
        receive_from(1 - rank, 5, WORLD);
    } else if (IS("send_first")) {
        send_to(1 - rank, 5, LARGE, WORLD);
    } else if (IS("wrong_tag")) {
        if (rank == 0) send_to(0, 7, 4, reversed);  // to rank 1 of the world
        receive_from(rank, 8, reversed);
    } else if (IS("crossed_communicators")) {
        sum_residual(MPI_SUM, rank ? ring : WORLD);
    } else if (IS("write_skipped")) {
        save_snapshot(rank != 1);
    } else if (IS("window_fence_skipped")) {
        if (rank == 0) close_epoch(window);
        receive_from(0, 1, WORLD);
    } else if (IS("window_lock_kept")) {
        if (rank == 1) update_table(window);
        end_of_step();
    } else if (IS("neighbours_skipped")) {
        if (rank == 0) exchange_with_neighbours(ring);
        end_of_step();
    } else if (IS("split_skipped")) {
        if (rank == 0) split_by_colour();
    } else if (IS("nonblocking_skipped")) {
        if (rank == 0) overlap_sum();
        end_of_step();
    } else if (IS("test_loop")) {
        poll_for_halo(0);
    } else if (IS("test_while_computing")) {
        poll_for_halo(0.0001);
    } else if (IS("idle_manager")) {
        if (rank == 0) manage_workers();
        else receive_from(0, MPI_ANY_TAG, WORLD);
    } else if (IS("ping_pong")) {  // no counter, and the same bytes every time
        for (;;) {
            if (rank) send_to(0, 1, 4, WORLD);
            receive_from(1 - rank, 1, WORLD);
            if (!rank) send_to(1, 1, 4, WORLD);
        }
    } else if (IS("long_steps")) {
        for (;;) {
            if (rank) compute(1.2), send_to(0, 1, 4, WORLD);
            else receive_from(1, 1, WORLD);
        }
    } else if (IS("huge_messages")) {
        for (;;) {
            if (rank) send_to(0, 1, HUGE, WORLD);
            else receive_from(1, 1, WORLD);
        }
    } else if (IS("slow_reduction")) {
        MPI_Op sum;
        MPI_Op_create(slow_sum, 1, &sum);
        for (;;) {
            MPI_Reduce(buffer, buffer + 8, 1, MPI_DOUBLE, sum, 0, WORLD);
            end_of_step();
        }
    } else if (IS("snapshots")) {
        for (;;) save_snapshot(1);
    } else if (IS("window_updates")) {
        for (;;) update_table(window), MPI_Win_unlock(0, window);
    } else {
        MPI_Abort(WORLD, 2);
    }
    MPI_Finalize();
    return 0;
}
