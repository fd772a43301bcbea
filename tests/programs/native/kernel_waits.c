/* One thread in each of the kernel's waits, named for it. */
#include "scenario.h"
#include <arpa/inet.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ipc.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#define WAITER(name) NAMED static void *name(void *argument __attribute__((unused)))
#define START(name) pthread_setname_np(spawn(name, NULL), #name)
#define LONG 1000

static int empty[2], full[2], pair[2], listener, event, word;
static pid_t first_child, second_child, locker;
static char buffer[1 << 20];

static int epoll_of(int fd) {
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN});
    return set;
}

static void lock_range(int command, short kind, off_t start) {
    struct flock range = {kind, SEEK_SET, start, 10};
    fcntl(open("ranges", O_RDWR | O_CREAT, 0600), command, &range);
}

WAITER(pipe_read) { return (void *)read(empty[0], buffer, 1); }
WAITER(pipe_write) { while (write(full[1], buffer, sizeof buffer) > 0) continue; return 0; }
WAITER(socket_read) { recv(pair[0], buffer, 1, 0); return 0; }
WAITER(socket_write) { for (;;) send(pair[0], buffer, sizeof buffer, 0); }
WAITER(splicer) { splice(empty[0], NULL, open("/dev/null", O_WRONLY), NULL, 1, 0); return 0; }
WAITER(acceptor) { accept(listener, NULL, NULL); return 0; }
WAITER(event_read) { return (void *)read(event, buffer, 8); }
WAITER(terminal) { return (void *)read(posix_openpt(O_RDWR | O_NOCTTY), buffer, 1); }
WAITER(timer_read) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){{0, 0}, {LONG, 0}}, NULL);
    return (void *)read(timer, buffer, 8);
}
WAITER(poller) {
    poll((struct pollfd[]){{empty[0], POLLIN}, {-1, POLLIN}, {pair[0], POLLIN}}, 3, LONG * 1000);
    return 0;
}
WAITER(poll_listener) { ppoll(&(struct pollfd){listener, POLLIN}, 1, NULL, NULL); return 0; }
WAITER(poll_nothing) { poll(NULL, 0, LONG * 1000); return 0; }
WAITER(selector) {
    fd_set reads;
    FD_ZERO(&reads);
    FD_SET(event, &reads);
    select(event + 1, &reads, NULL, NULL, &(struct timeval){LONG, 0});
    return 0;
}
WAITER(nested_epoll) {
    int outer = epoll_of(epoll_of(empty[0]));
    for (;;) epoll_wait(outer, (struct epoll_event *)buffer, 1, -1);
}
WAITER(poll_pidfd) { poll(&(struct pollfd){syscall(SYS_pidfd_open, first_child, 0), POLLIN}, 1, -1); return 0; }
WAITER(one_child) { waitpid(second_child, NULL, 0); return 0; }
WAITER(any_child) { waitid(P_ALL, 0, (siginfo_t *)buffer, WEXITED); return 0; }
WAITER(sigchld) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    for (;;) sigwaitinfo(&set, NULL);
}
WAITER(sleeper) { nanosleep(&(struct timespec){LONG, 0}, NULL); return 0; }
WAITER(until) {
    struct timespec limit = after(CLOCK_MONOTONIC, LONG * 1000);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &limit, NULL);
    return 0;
}
WAITER(futex_for) { syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){LONG, 0}); return 0; }
WAITER(futex_until) {
    struct timespec limit = after(CLOCK_MONOTONIC, LONG * 1000);
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &limit, NULL, -1);
    return 0;
}
WAITER(futex_vector) {
    struct futex_waitv one = {0, (uintptr_t)&word, FUTEX_32};
    syscall(SYS_futex_waitv, &one, 1, 0, NULL, 0);
    return 0;
}
WAITER(whole_file) { flock(open("whole", O_RDONLY), LOCK_SH); return 0; }
WAITER(posix_range) { lock_range(F_SETLKW, F_WRLCK, 5); return 0; }
WAITER(ofd_range) { lock_range(F_OFD_SETLKW, F_RDLCK, 105); return 0; }
WAITER(fifo_open) { mkfifo("fifo", 0600); open("fifo", O_WRONLY); return 0; }

static pid_t start_child(off_t locked_from) {
    int done[2];
    if (pipe(done)) abort();
    pid_t child = fork();
    if (!child) {
        lock_range(F_SETLK, F_WRLCK, locked_from);
        close(done[1]);
        park();
    }
    close(done[1]);
    if (read(done[0], buffer, 1)) abort();
    return child;
}

SCENARIO(every_kind) {
    first_child = start_child(0), second_child = start_child(100);
    /* Whoever took this lock closes it, and only the child that inherited it keeps it. */
    int whole = open("whole", O_RDWR | O_CREAT, 0600);
    flock(whole, LOCK_EX);
    locker = start_child(200);
    close(whole);
    say("first", first_child), say("second", second_child), say("locker", locker);
    if (pipe(empty) || pipe(full) || socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) abort();
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&loopback, sizeof loopback) || listen(listener, 1)) abort();
    event = eventfd(0, 0);
    START(pipe_read), START(pipe_write), START(socket_read), START(socket_write), START(acceptor);
    START(splicer), START(event_read), START(terminal), START(timer_read), START(poller);
    START(poll_listener), START(poll_nothing), START(selector), START(nested_epoll);
    START(poll_pidfd), START(one_child), START(any_child), START(sigchld), START(sleeper);
    START(until), START(futex_for), START(futex_until), START(futex_vector), START(whole_file);
    START(posix_range), START(ofd_range), START(fifo_open);
    ready();
    park();
}

SCENARIO(vfork_child_waits) {
    if (!vfork()) ready(), park();
}

/* Run it in its own IPC namespace, which takes the set away with it. */
SCENARIO(system_v_semaphore) {
    int set = semget(IPC_PRIVATE, 1, 0600);
    ready();
    semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){LONG, 0});
}

/* A splice keeps its pipe locked while it blocks, and a writer waits for that lock in state D. */
SCENARIO(behind_a_splice) {
    if (pipe(full) || socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) abort();
    if (!fork()) _exit(splice(pair[0], NULL, full[1], NULL, 1, 0));
    ready();
    for (;;) if (write(full[1], buffer, 1) == 1) usleep(10000);
}
