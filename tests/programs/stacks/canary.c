// Notices being disturbed. For each line of input it prints "state" and four numbers: calls that
// failed with EINTR, signals lost, wrong results, and the spinning thread's voluntary sleeps.
// With an argument, a child sends real-time signals, which queue, to the spinning thread.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static atomic_long interrupted, wrong, received, spinner_sleeps, spinner_rounds, spinner_tid;
static struct { atomic_long sent, asked, answered; } *shared;

static void check(long result) {
    if (result < 0 && errno == EINTR) interrupted++;
}

static void *wait_in_epoll(void *unused) {
    struct epoll_event event;
    for (int set = epoll_create1(0);;) check(epoll_wait(set, &event, 1, -1));
}

static void *wait_for_signal(void *unused) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR2);
    for (;;) check(sigtimedwait(&wanted, NULL, &(struct timespec){.tv_sec = 1000}));
}

static void *wait_on_socket(void *unused) {
    int pair[2];
    struct timeval limit = {.tv_sec = 1000};
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    for (char byte;;) check(recv(pair[0], &byte, 1, 0));
}

static void count_signal(int number) { received++; }

static void *spin(void *unused) {
    spinner_tid = gettid();
    for (struct rusage usage;; spinner_rounds++) {
        volatile long sum = 0;
        for (long i = 1; i <= 100000; i++) sum += i;
        if (sum != 5000050000) wrong++;
        getrusage(RUSAGE_THREAD, &usage);
        spinner_sleeps = usage.ru_nvcsw;
    }
}

static void send_signals(pid_t parent) {
    while (getppid() == parent) {
        long asked = shared->asked;
        shared->answered = asked;
        if (asked % 2 == 0 && !tgkill(parent, spinner_tid, SIGRTMIN)) shared->sent++;
        usleep(100);
    }
    _exit(0);
}

static void let_spinner_run(void) {
    for (long until = spinner_rounds + 3; spinner_rounds < until;) usleep(1000);
}

int main(int argc, char **argv) {
    void *(*roles[])(void *) = {wait_in_epoll, wait_for_signal, wait_on_socket, spin};
    int signalled = argc > 1;
    pid_t self = getpid();
    shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGRTMIN, count_signal);
    for (int i = 0; i < 4; i++) pthread_create(&(pthread_t){0}, NULL, roles[i], NULL);
    let_spinner_run();
    if (signalled && !fork()) send_signals(self);
    puts("ready");
    fflush(stdout);
    for (char line[64]; fgets(line, sizeof line, stdin); shared->asked++) {
        shared->asked++; // an odd number pauses the sender
        while (signalled && shared->answered != shared->asked) usleep(1000);
        let_spinner_run();
        printf("state %ld %ld %ld %ld\n", interrupted, shared->sent - received, wrong,
               spinner_sleeps);
        fflush(stdout);
    }
}
