/* Each program here is a set of scenarios, and its first argument names the one to run. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Keeps a function on the stack, as one of realistic size would be. */
#define NAMED __attribute__((noinline, noclone, unused, optimize("no-optimize-sibling-calls", "no-ipa-icf")))

static struct { const char *name; void (*run)(void); } scenarios[64];
static int scenario_count;
static char **arguments;

#define SCENARIO(title)                                               \
    NAMED static void title(void);                                    \
    __attribute__((constructor)) static void add_##title(void) {      \
        scenarios[scenario_count].name = #title;                      \
        scenarios[scenario_count++].run = title;                      \
    }                                                                 \
    static void title(void)

/* Not through stdio, whose locks some scenarios hold. */
static inline void say(const char *word, long number) {
    char line[80];
    if (write(1, line, snprintf(line, sizeof line, "%s %ld\n", word, number)) < 0) _exit(1);
}

static inline void ready(void) { say("ready", syscall(SYS_gettid)); }

static inline pthread_t spawn(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, routine, argument)) abort();
    return thread;
}

static inline void *shared_page(void) {
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static inline struct timespec after(clockid_t clock, long milliseconds) {
    struct timespec t;
    clock_gettime(clock, &t);
    t.tv_nsec += milliseconds % 1000 * 1000000;
    t.tv_sec += milliseconds / 1000 + t.tv_nsec / 1000000000;
    t.tv_nsec %= 1000000000;
    return t;
}

static volatile int flags[4];
static inline void raise_flag(int which) { flags[which] = 1; }
static inline void await_flag(int which) { while (!flags[which]) usleep(1000); }
static inline void park(void) { for (;;) pause(); }

NAMED static void *heartbeat(void *unused) {
    for (;;) usleep(50000);
    return unused;
}

NAMED static void compute(long rounds) {
    static volatile double sink;
    for (long i = 0; i < rounds; i++) sink = sink * 0.5 + i;
}

#include "bystanders.h"

int main(int count, char **words) {
    for (int i = 0; count > 1 && i < scenario_count; i++)
        if (!strcmp(scenarios[i].name, words[1])) {
            arguments = words + 2;
            if (getenv("BYSTANDERS")) start_bystanders();
            scenarios[i].run();
            return 0;
        }
    fputs("no such scenario\n", stderr);
    return 2;
}
