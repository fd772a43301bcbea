/* A child process sleeps in read, and its parent wakes it 25 times through the named channel. */
#include "socket_pair.h"
#include <sys/eventfd.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
    int ends[2];
    unsigned long long message = 1;
    atomic_int *taken = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(argv[1], "pipe"))
        check(!pipe(ends));
    else if (!strcmp(argv[1], "eventfd"))
        ends[0] = ends[1] = eventfd(0, 0);
    else
        connect_pair(argv[1], ends);

    get_ready();
    int reader = fork();
    while (!reader && read(ends[0], &message, sizeof message) > 0)
        ++*taken;
    for (int n = 1; n <= 25; n++) {
        await_sleep(reader, SYS_read, ends[0]);
        check(write(ends[1], &message, sizeof message) == sizeof message);
        while (*taken < n)
            usleep(50);
    }
    say("done %d %d", reader, ends[0]);
    pause();
}
