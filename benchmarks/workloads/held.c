// Spins, and appends a line to a file each time that it was stopped: the microseconds that it lost,
// and how many of those it spent waiting for a CPU. It never sleeps by itself, so a voluntary
// context switch is a stop.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

struct moment {
    double clock, queued;
};

static double queued(int schedstat) {
    char text[96] = {0};
    double nanoseconds = 0;
    if (pread(schedstat, text, sizeof text - 1, 0) > 0) sscanf(text, "%*f %lf", &nanoseconds);
    return nanoseconds / 1e3;
}

static struct moment look(int schedstat) {
    for (struct timespec now;;) {
        double before = queued(schedstat);
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (queued(schedstat) == before)
            return (struct moment){now.tv_sec * 1e6 + now.tv_nsec / 1e3, before};
    }
}

static long sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    FILE *holds = fopen(argv[1], "w");
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    puts("ready");
    fflush(stdout);
    struct moment earlier = look(schedstat), last = earlier;
    for (long known = sleeps();;) {
        long count = sleeps();
        struct moment now = look(schedstat);
        // The stop came after the previous count, which came after `earlier`.
        if (count != known) {
            fprintf(holds, "%.1f %.1f\n", now.clock - earlier.clock, now.queued - earlier.queued);
            fflush(holds);
            last = now = look(schedstat);
            known = sleeps();
        }
        earlier = last;
        last = now;
    }
}
