// One thread for each shape of stack. Each is named after its shape.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
// Something to do after a call, so that it does not become a jump.
#define THEN_MORE __asm__ volatile("" ::: "memory")

pthread_mutex_t accounts_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long hidden_counters[4096];
static int quiet[2];

static inline __attribute__((always_inline)) void inlined_lock(void) {
    pthread_mutex_lock(&accounts_lock);
}

KEPT void take_lock(void) {
    inlined_lock(); // the line that is reported
    THEN_MORE;
}

KEPT void wait_for_events(void) {
    struct epoll_event events[64];
    for (int set = epoll_create1(0);;) epoll_wait(set, events, 64, -1);
}

// Leaves return addresses where the next call's locals will be.
KEPT void litter(int depth) {
    if (depth) litter(depth - 1);
    THEN_MORE;
}

KEPT void receive_into_array(int size) {
    char buffer[size];
    for (;;) recv(quiet[0], buffer, size, 0);
}

KEPT void receive_aligned(void) {
    _Alignas(64) char buffer[512];
    for (;;) recv(quiet[0], buffer, sizeof buffer, 0);
}

KEPT void on_signal(int number) {
    for (;;) pause();
}

KEPT void interrupted(void) {
    raise(SIGUSR1);
    THEN_MORE;
}

KEPT void spin_on_clock(void) {
    for (struct timespec now;; hidden_counters[now.tv_nsec % 4096]++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

KEPT void recurse(int depth) {
    if (depth) recurse(depth - 1);
    else pause();
    THEN_MORE;
}

#define SHAPE(name, call)                          \
    KEPT void *name##_thread(void *unused) {       \
        pthread_setname_np(pthread_self(), #name); \
        litter(200);                               \
        call;                                      \
        THEN_MORE;                                 \
        return NULL;                               \
    }

KEPT void use_signal_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&stack, NULL);
}

SHAPE(lock, take_lock())
SHAPE(events, wait_for_events())
SHAPE(array, receive_into_array(1000))
SHAPE(aligned, receive_aligned())
SHAPE(handler, (use_signal_stack(), interrupted()))
SHAPE(deep, recurse(5000))
SHAPE(clock, spin_on_clock())

int main(int argc, char **argv) {
    void *(*shapes[])(void *) = {lock_thread,    events_thread, array_thread, aligned_thread,
                                 handler_thread, deep_thread,   clock_thread};
    int spin = argc > 1;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, quiet);
    pthread_mutex_lock(&accounts_lock);
    for (int i = 0; i < 6 + spin; i++) pthread_create(&(pthread_t){0}, NULL, shapes[i], NULL);
    printf("ready %p %p\n", &accounts_lock, hidden_counters);
    fflush(stdout);
    for (;;) pause();
}
