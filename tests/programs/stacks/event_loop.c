// Alternates a little work with epoll_wait, and prints a line whenever that call is interrupted.
#include <stdio.h>
#include <sys/epoll.h>

int main(void) {
    struct epoll_event event;
    puts("ready");
    for (int set = epoll_create1(0);; fflush(stdout)) {
        for (volatile int i = 0; i < 100000; i++) continue;
        if (epoll_wait(set, &event, 1, 1) < 0) puts("interrupted");
    }
}
