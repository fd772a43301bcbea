// Spins, and appends to a file how many microseconds it lost each time that it was stopped.
// It never sleeps by itself, so a voluntary context switch is a stop.
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static long sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    FILE *holds = fopen(argv[1], "w");
    puts("ready");
    fflush(stdout);
    double earlier = microseconds(), last = earlier;
    for (long known = sleeps();; ) {
        long count = sleeps();
        double now = microseconds();
        // The stop came after the previous count, which came after `earlier`.
        if (count != known) {
            fprintf(holds, "%.1f\n", now - earlier);
            fflush(holds);
            known = sleeps();
            last = now = microseconds();
        }
        earlier = last;
        last = now;
    }
}
