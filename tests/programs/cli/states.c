// Usage: states main-exits|spin|poll|alternate
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

static volatile long counter;

static void ready(void) {
    puts("ready");
    fflush(stdout);
}

NAMED void *survive(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    ready();
    getchar();
    exit(0);
}

NAMED void spin(void) {
    for (;;)
        counter++;
}

// Wakes every millisecond and works a little, so it is often caught running.
NAMED void poll_often(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    for (;;) {
        if (epoll_wait(set, &event, 1, 1) < 0 && errno == EINTR) {
            puts("interrupted");
            fflush(stdout);
        }
        for (int step = 0; step < 20000; step++)
            counter++;
    }
}

NAMED void in_poll(void) {
    poll(NULL, 0, 1);
    counter++;
}

NAMED void in_sleep(void) {
    volatile char deeper[512];
    deeper[0] = usleep(1000);
    counter += deeper[0];
}

int main(int count, char **argv) {
    pthread_t thread;
    if (!strcmp(argv[1], "main-exits")) {
        pthread_create(&thread, NULL, survive, (void *)pthread_self());
        pthread_exit(NULL);
    }
    ready();
    if (!strcmp(argv[1], "spin"))
        spin();
    if (!strcmp(argv[1], "poll"))
        poll_often();
    for (;;) {
        in_poll();
        in_sleep();
    }
}
