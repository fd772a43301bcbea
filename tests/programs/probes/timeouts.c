/* Threads time out again and again on the CPU of one that is always in a futex or socket call. */
#include "steps.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#define ROUNDS 100
static atomic_int word, unrelated, finished;

static void *time_out(void *kind)
{
    struct timespec soon = {.tv_nsec = 300000};
    struct timeval tick = {.tv_usec = 1000};
    struct pollfd silent = {socket(AF_INET, SOCK_DGRAM, 0), POLLIN};
    setsockopt(silent.fd, SOL_SOCKET, SO_RCVTIMEO, &tick, sizeof tick);
    char byte;
    for (int n = 0; n < ROUNDS; n++) {
        if (kind == (void *)0)
            futex(&word, FUTEX_WAIT_PRIVATE, 0, &soon);
        else if (kind == (void *)1)
            ppoll(&silent, 1, &soon, NULL);
        else
            recv(silent.fd, &byte, 1, 0);
    }
    finished++;
    for (;;)
        sleep(1000);
}

int main(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    check(!sched_setaffinity(0, sizeof one, &one));
    struct sockaddr_in self = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof self;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    check(!bind(fd, (void *)&self, size) && !getsockname(fd, (void *)&self, &size));

    get_ready();
    for (long kind = 0; kind < 3; kind++)
        start(time_out, kind);
    while (finished < 3) {
        futex(&unrelated, FUTEX_WAKE_PRIVATE, 1, NULL);
        sendto(fd, "x", 1, 0, (void *)&self, size);
    }
    say("done");
    pause();
}
