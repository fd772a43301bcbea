// Ranks that work together for so many seconds. Then rank 1 makes another call than the others.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, done = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double until = MPI_Wtime() + atof(argv[1]);
    while (!done) {
        usleep(20000);
        int late = MPI_Wtime() > until;
        MPI_Allreduce(&late, &done, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 1) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        printf("mismatch at %.3f\n", now.tv_sec + now.tv_nsec / 1e9);
        fflush(stdout);
        MPI_Allreduce(&rank, &done, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
