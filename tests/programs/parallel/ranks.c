// One rank of an MPI job. The argument names the scenario.
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The asm keeps a call at the end of a function from becoming a jump.
#define FUNCTION __attribute__((noinline, noclone)) void
#define STAY __asm__ volatile("" ::: "memory")

static int rank, size;
static char large[1 << 22];

static void ready(void) {
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
}

FUNCTION sum_residual(MPI_Comm comm) {
    double mine = 1, total;
    MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, comm);
}

FUNCTION sum_energy(void) {
    double mine = 2, total;
    MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

FUNCTION end_of_step(void) { MPI_Barrier(MPI_COMM_WORLD); STAY; }

FUNCTION receive_from(int peer, int tag) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

FUNCTION send_to(int peer, int tag, int bytes) {
    MPI_Send(large, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
    STAY;
}

// Slow, and never finished while a test looks.
FUNCTION save_checkpoint(void) {
    FILE *file = fopen("/dev/null", "w");
    for (;;) {
        fwrite(large, 1, 1 << 16, file);
        usleep(10000);
    }
}

FUNCTION lock_twice(void) {
    static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mesh_lock);
    pthread_mutex_lock(&mesh_lock);
    STAY;
}

FUNCTION exchange_halo(int tag) {
    int value;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(&value, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(large, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    receive_from(1 - rank, 2);
}

static void *listen_for_orders(void *unused) {
    receive_from(MPI_ANY_SOURCE, 1);
    return NULL;
}

int main(int argc, char **argv) {
    const char *scenario = argv[1];
#define IS(name) (strcmp(scenario, name) == 0)
    int provided;
    MPI_Init_thread(&argc, &argv, IS("idle_service") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm pair, copy;  // ranks 0 and 1, in reverse order; everybody
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &pair);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int peer = 0; peer < size; peer++)  // makes every connection
        MPI_Sendrecv(large, 1, MPI_BYTE, (rank + peer) % size, 0, large + 1, 1, MPI_BYTE,
                     (rank + size - peer) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    end_of_step();
    ready();

    if (IS("conditional_allreduce")) {
        if (rank == 1) sum_energy();
        end_of_step();
    } else if (IS("unequal_steps")) {
        for (int step = 0; step < (rank == 1 ? 3 : 4); step++) sum_residual(MPI_COMM_WORLD);
    } else if (IS("dead_rank")) {
        if (rank == 1) _exit(0);
        sum_residual(MPI_COMM_WORLD);
    } else if (IS("leaves_when_told")) {
        if (rank == 0 && getchar()) _exit(0);
        sum_residual(MPI_COMM_WORLD);
    } else if (IS("crossed_communicators")) {
        sum_residual(rank == 1 ? copy : MPI_COMM_WORLD);
    } else if (IS("ring")) {
        send_to((rank + 1) % size, 7, sizeof large);
        receive_from((rank + size - 1) % size, 7);
    } else if (IS("unpaired_tags")) {
        if (rank == 0) send_to(1, 7, sizeof large);
        if (rank == 1) receive_from(0, 8);
    } else if (IS("unpaired_small")) {
        if (rank == 0) send_to(1, 7, 4), receive_from(1, 9);
        if (rank == 1) receive_from(0, 8);
    } else if (IS("unpaired_waitall")) {
        exchange_halo(rank == 0 ? 1 : 3);
    } else if (IS("sender_finalised")) {
        if (rank == 0) receive_from(1, 8);
    } else if (IS("receive_against_barrier")) {
        if (rank == 0) receive_from(1, 8);
        end_of_step();
    } else if (IS("local_deadlock")) {
        if (rank == 1) lock_twice();
        sum_residual(MPI_COMM_WORLD);
    } else if (IS("checkpoint")) {
        if (rank == 0) save_checkpoint();
        sum_residual(MPI_COMM_WORLD);
    } else if (IS("finished_early")) {
        if (rank == 0) save_checkpoint();
        if (rank == 1) receive_from(MPI_ANY_SOURCE, MPI_ANY_TAG);
    } else if (IS("subgroups")) {
        if (rank == 0) save_checkpoint();
        if (rank == 1) sum_residual(pair);
        end_of_step();
    } else if (IS("idle_service")) {
        pthread_t listener;
        pthread_create(&listener, NULL, listen_for_orders, NULL);
        if (rank == 0 && getchar()) send_to(1, 1, 4);
        pthread_join(listener, NULL);
    } else if (IS("slow_rank")) {
        for (;;) {
            if (rank == 1) usleep(200000);
            sum_residual(MPI_COMM_WORLD);
            end_of_step();
        }
    } else if (IS("tight_loop")) {
        for (;;) {
            if (rank) sum_residual(MPI_COMM_WORLD);
            else sum_energy();
        }
    } else if (IS("stream")) {
        for (;;) {
            if (rank) send_to(0, 1, sizeof large);
            else MPI_Recv(large, sizeof large, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    } else if (IS("ping_pong")) {
        for (;;) {
            if (rank) send_to(0, 1, 4);
            receive_from(1 - rank, 1);
            if (!rank) send_to(1, 1, 4);
        }
    } else {
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Finalize();
    return 0;
}
