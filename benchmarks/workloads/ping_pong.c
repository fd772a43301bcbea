/*
 * The worst cases for a tracer: threads that do nothing but enter the kernel, on one CPU.
 * Each line of input names a loop and a duration; the answer is nanoseconds per round.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define check(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static atomic_int turn;
static int ends[2];

static void give_turn(int side)
{
    turn = side;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL);
}

static void await_turn(int side)
{
    while (turn != side)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !side, NULL);
}

static void *return_turns(void *unused)
{
    for (;; give_turn(0))
        await_turn(1);
}

static void *echo(void *unused)
{
    for (char byte;;)
        check(read(ends[1], &byte, 1) == 1 && write(ends[1], &byte, 1) == 1);
}

static void futex_round(void)
{
    give_turn(1);
    await_turn(0);
}

static void tcp_round(void)
{
    char byte = 0;
    check(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
}

static void syscall_round(void) { syscall(SYS_getppid); }

static void connect_ends(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    check(!bind(listener, (void *)&address, size) && !listen(listener, 1));
    check(!getsockname(listener, (void *)&address, &size));
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    check(!connect(ends[0], (void *)&address, size));
    ends[1] = accept(listener, NULL, NULL);
    for (int n = 0; n < 2; n++)
        check(!setsockopt(ends[n], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    close(listener);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    check(!sched_setaffinity(0, sizeof one, &one));
    connect_ends();
    pthread_t thread;
    pthread_create(&thread, NULL, return_turns, NULL);
    pthread_create(&thread, NULL, echo, NULL);
    setlinebuf(stdout);
    puts("ready");

    char loop[16];
    for (double seconds; scanf("%15s %lf", loop, &seconds) == 2;) {
        void (*round)(void) = !strcmp(loop, "futex") ? futex_round
                              : !strcmp(loop, "tcp") ? tcp_round
                                                     : syscall_round;
        long rounds = 0;
        double began = now();
        for (; now() - began < seconds; rounds += 100)
            for (int n = 0; n < 100; n++)
                round();
        printf("%f\n", (now() - began) * 1e9 / rounds);
    }
}
