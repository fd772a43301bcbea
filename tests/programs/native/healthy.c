/* Healthy programs that look hung. */
#include "scenario.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, other = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spinlock;
static sem_t jobs;
static int listener, ends[2];
static char buffer[1 << 16];
static struct sockaddr_in address;

static void listen_on_loopback(void) {
    socklen_t size = sizeof address;
    address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, size) || listen(listener, 8)) abort();
    getsockname(listener, (void *)&address, &size);
}

static void join_pool(void *(*worker)(void *), long size) {
    pthread_t last;
    for (long i = 0; i < size; i++) last = spawn(worker, (void *)i);
    ready();
    pthread_join(last, NULL);
}

static void serve_with_pool(void *(*worker)(void *)) {
    listen_on_loopback();
    for (int i = 0; i < 4; i++) spawn(worker, NULL);
    ready();
    accept(listener, NULL, NULL);
}

NAMED static void *condvar_worker(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&work, &lock);
}
SCENARIO(condvar_pool) { serve_with_pool(condvar_worker); }

SCENARIO(pool_until_signal) {
    for (int i = 0; i < 4; i++) spawn(condvar_worker, NULL);
    ready();
    park();
}

NAMED static void *semaphore_worker(void *unused) { for (;;) sem_wait(&jobs); }
SCENARIO(semaphore_pool) { sem_init(&jobs, 0, 0), serve_with_pool(semaphore_worker); }

NAMED static void *pipe_worker(void *unused) { while (read(ends[0], buffer, 1)) continue; return 0; }
SCENARIO(pipe_pool) { if (!pipe(ends)) serve_with_pool(pipe_worker); }

NAMED static void *leader_or_follower(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        close(accept(listener, NULL, NULL));
        pthread_mutex_unlock(&lock);
    }
}
SCENARIO(leader_follower_pool) { listen_on_loopback(), join_pool(leader_or_follower, 4); }

NAMED static void *event_loop(void *unused) {
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, eventfd(0, 0), &(struct epoll_event){EPOLLIN});
    epoll_ctl(set, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN});
    for (;;) epoll_wait(set, (struct epoll_event *)buffer, 1, -1);
}
SCENARIO(event_loops) { listen_on_loopback(), join_pool(event_loop, 3); }

SCENARIO(prefork_with_file_lock) {
    listen_on_loopback();
    for (int i = 0; i < 3; i++)
        if (!fork()) flock(open("accept", O_RDWR | O_CREAT, 0600), LOCK_EX), accept(listener, 0, 0);
    ready();
    wait(NULL);
}

NAMED static void *contender(void *unused) {
    for (;;) pthread_mutex_lock(&lock), compute(20000), pthread_mutex_unlock(&lock);
}
SCENARIO(contention) { join_pool(contender, 16); }

NAMED static void *spinner(void *unused) {
    for (;;) pthread_spin_lock(&spinlock), compute(200), pthread_spin_unlock(&spinlock);
}
SCENARIO(spinlock_contention) { pthread_spin_init(&spinlock, 0), join_pool(spinner, 3); }

NAMED static void *allocator(void *unused) {
    for (void *volatile block;;) block = malloc(50000), free(block);
}
SCENARIO(malloc_contention) { if (fork()) wait(NULL); join_pool(allocator, 4); }

NAMED static void *inverter(void *backwards) {
    pthread_mutex_t *first = backwards ? &other : &lock, *second = backwards ? &lock : &other;
    for (;;) {
        pthread_mutex_lock(first);
        usleep(20000);
        struct timespec limit = after(CLOCK_REALTIME, atol(arguments[0]));
        if (!pthread_mutex_timedlock(second, &limit)) pthread_mutex_unlock(second);
        pthread_mutex_unlock(first);
        usleep(1000);
    }
}
SCENARIO(guarded_inversion) { join_pool(inverter, 2); }

static void stream_to_slow_reader(void) {
    if (!fork())
        for (close(ends[1]); read(ends[0], buffer, 512) > 0;) usleep(atol(arguments[0]) * 1000);
    close(ends[0]);
    ready();
    while (write(ends[1], buffer, sizeof buffer) > 0) continue;
}
SCENARIO(slow_pipe_reader) { if (!pipe(ends)) stream_to_slow_reader(); }

SCENARIO(slow_socket_reader) {
    listen_on_loopback();
    if (connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address)) abort();
    ends[0] = accept(listener, NULL, NULL);
    stream_to_slow_reader();
}

NAMED static void *long_computation(void *unused) { for (;;) compute(1000000); }
SCENARIO(join_of_computation) { join_pool(long_computation, 1); }

NAMED static void *slow_initialiser(void *unused) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, (void (*)(void))long_computation);
    return NULL;
}
SCENARIO(slow_once) { join_pool(slow_initialiser, 3); }

NAMED static void *needs_lock(void *unused) { pthread_mutex_lock(&lock); return 0; }

/* The lock names the parent's thread, but the child's main thread will release it. */
SCENARIO(locked_across_own_fork) {
    pthread_mutex_lock(&lock);
    if (fork()) wait(NULL);
    spawn(needs_lock, NULL);
    ready();
    for (int i = 0; i < 100000; i++) usleep(10000);
    pthread_mutex_unlock(&lock);
}

NAMED static void *drain_now_and_then(void *unused) {
    do sleep(15);
    while (read(ends[0], buffer, sizeof buffer) > 0);
    return unused;
}

SCENARIO(pipe_drained_now_and_then) {
    if (pipe(ends)) abort();
    if (!fork())
        for (close(ends[0]);;)
            if (write(ends[1], buffer, sizeof buffer) < 0) _exit(0);
    close(ends[1]);
    spawn(drain_now_and_then, NULL);
    ready();
    wait(NULL);
}

SCENARIO(child_sleeps_with_the_pipe) {
    if (pipe(ends)) abort();
    if (!fork()) close(ends[0]), sleep(3600), _exit(write(ends[1], "done", 4) != 4);
    close(ends[1]);
    ready();
    if (read(ends[0], buffer, 4) != 4) abort();
}

NAMED static void *export_under_lock(void *unused) {
    int file = open("/dev/null", O_WRONLY);
    pthread_mutex_lock(&lock);
    raise_flag(0);
    for (int i = 0; i < 36000 && write(file, buffer, 1000) > 0; i++) usleep(100000);
    pthread_mutex_unlock(&lock);
    return unused;
}

SCENARIO(chain_to_a_worker_that_advances) {
    spawn(export_under_lock, NULL);
    await_flag(0);
    join_pool(needs_lock, 1);
}
