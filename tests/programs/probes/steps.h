/* Lets a test decide when a program starts, and a thread know that another is really asleep. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define check(condition) ((condition) ? (void)0 : (perror(#condition), exit(99)))
/* One call writes the line and its end, or two threads' lines could run together. */
#define say(format, ...) (printf(format "\n", ##__VA_ARGS__), fflush(stdout))

static inline void wait_to_be_told(void)
{
    for (char c = 0; c != '\n';)
        check(read(0, &c, 1) == 1);
}

static inline void get_ready(void)
{
    say("ready");
    wait_to_be_told();
}

static inline long futex(void *word, int op, int value, struct timespec *timeout)
{
    return syscall(SYS_futex, word, op, value, timeout);
}

static inline pthread_t start(void *(*function)(void *), long argument)
{
    pthread_t thread;
    check(!pthread_create(&thread, NULL, function, (void *)argument));
    return thread;
}

/* Waits until the thread sleeps in a call with this first argument; returns its stack pointer. */
static inline unsigned long await_sleep(int tid, long number, unsigned long first)
{
    char path[64], text[256];
    snprintf(path, sizeof path, "/proc/%d/syscall", tid);
    for (;; usleep(50)) {
        int fd = open(path, O_RDONLY);
        int length = read(fd, text, sizeof text - 1);
        check(length > 0);
        close(fd);
        text[length] = 0;
        long seen;
        unsigned long argument, sp;
        if (sscanf(text, "%ld %lx %*x %*x %*x %*x %*x %lx", &seen, &argument, &sp) == 3 &&
            seen == number && argument == first)
            return sp;
    }
}
