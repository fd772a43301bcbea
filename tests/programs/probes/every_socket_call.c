/* Moves 1, 2, 4 ... 64 bytes, each by another call, so a total shows which one was missed. */
#include "socket_pair.h"
#include <sys/stat.h>
#include <sys/uio.h>

static char data[128];
static int ends[2];

#define PARTS(size) (struct iovec[]){{data, size / 2}, {data, size / 2}}
#define MESSAGE(size) (struct msghdr){.msg_iov = PARTS(size), .msg_iovlen = 2}
#define MESSAGES (struct mmsghdr[]){{MESSAGE(32)}, {MESSAGE(64)}}

static void report(const char *role, int fd)
{
    struct stat status;
    check(!fstat(fd, &status));
    say("%s %d %lu", role, gettid(), status.st_ino);
}

static void *send_all(void *unused)
{
    int fd = ends[1];
    check(write(fd, data, 1) == 1);
    check(send(fd, data, 2, 0) == 2);
    check(writev(fd, PARTS(4), 2) == 4);
    check(sendto(fd, data, 8, 0, NULL, 0) == 8);
    check(sendmsg(fd, &MESSAGE(16), 0) == 16);
    check(sendmmsg(fd, MESSAGES, 2, 0) == 2);
    report("sender", fd);
    return NULL;
}

int main(int argc, char **argv)
{
    connect_pair(argv[1], ends);
    get_ready();
    int fd = ends[0];
    check(recv(fd, data, 1, MSG_DONTWAIT) == -1);
    pthread_join(start(send_all, 0), NULL);
    check(recv(fd, data, 1, MSG_PEEK) == 1);
    check(read(fd, data, 1) == 1);
    check(recv(fd, data, 2, MSG_WAITALL) == 2);
    check(readv(fd, PARTS(4), 2) == 4);
    check(recvfrom(fd, data, 8, MSG_WAITALL, NULL, NULL) == 8);
    check(recvmsg(fd, &MESSAGE(16), MSG_WAITALL) == 16);
    check(recvmmsg(fd, MESSAGES, 2, MSG_WAITALL, NULL) == 2);
    close(ends[1]);
    recv(fd, data, 1, MSG_DONTWAIT); /* the end of a stream is no message */
    report("receiver", fd);
}
