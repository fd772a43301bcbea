/* One thread in each of glibc's waits, named for it. The main thread holds what can be held. */
#include "scenario.h"
#include <linux/futex.h>
#include <sys/prctl.h>

#define WAITER(name) NAMED static void *name(void *argument __attribute__((unused)))
#define START(name) pthread_setname_np(spawn(name, NULL), #name)
#define LONG 1000000

pthread_mutex_t plain_lock = PTHREAD_MUTEX_INITIALIZER, recursive_lock, checked_lock, robust_lock,
    inheriting_lock, timed_lock = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER,
    relocked = PTHREAD_MUTEX_INITIALIZER, *shared_lock;
pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER, being_read;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER, signalled = PTHREAD_COND_INITIALIZER;
pthread_barrier_t meeting;
pthread_once_t set_up = PTHREAD_ONCE_INIT;
sem_t slots, *shared_slots;
pthread_t parked;
struct { int word, padding, looks_like_an_owner, users, kind; } foreign;

static void make_locked(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    set(&attributes, value);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutex_lock(mutex);
}

WAITER(plain) { pthread_mutex_lock(&plain_lock); return 0; }
WAITER(recursive) { pthread_mutex_lock(&recursive_lock); return 0; }
WAITER(checked) { pthread_mutex_lock(&checked_lock); return 0; }
WAITER(robust) { pthread_mutex_lock(&robust_lock); return 0; }
WAITER(inheriting) { pthread_mutex_lock(&inheriting_lock); return 0; }
WAITER(shared) { pthread_mutex_lock(shared_lock); return 0; }
WAITER(timed) {
    struct timespec limit = after(CLOCK_REALTIME, LONG);
    pthread_mutex_timedlock(&timed_lock, &limit);
    return 0;
}
WAITER(woken) {
    pthread_mutex_lock(&relocked);
    raise_flag(0);
    pthread_cond_wait(&signalled, &relocked);
    return 0;
}
WAITER(reader) { pthread_rwlock_rdlock(&written); return 0; }
WAITER(writer) { pthread_rwlock_wrlock(&written); return 0; }
WAITER(first_writer) { pthread_rwlock_wrlock(&being_read); return 0; }
WAITER(second_writer) { pthread_rwlock_wrlock(&being_read); return 0; }
WAITER(queued_reader) {
    while (!pthread_rwlock_tryrdlock(&being_read)) pthread_rwlock_unlock(&being_read), usleep(1000);
    pthread_rwlock_rdlock(&being_read);
    return 0;
}
WAITER(condition) { pthread_mutex_lock(&guard); for (;;) pthread_cond_wait(&changed, &guard); }
WAITER(timed_condition) {
    struct timespec limit = after(CLOCK_REALTIME, LONG);
    pthread_mutex_lock(&guard);
    for (;;) pthread_cond_timedwait(&changed, &guard, &limit);
}
WAITER(semaphore) { sem_wait(&slots); return 0; }
WAITER(timed_semaphore) {
    struct timespec limit = after(CLOCK_REALTIME, LONG);
    sem_timedwait(shared_slots, &limit);
    return 0;
}
WAITER(barrier) { pthread_barrier_wait(&meeting); return 0; }
WAITER(joiner) { pthread_join(parked, NULL); return 0; }
NAMED static void initialise(void) { raise_flag(1); park(); }
WAITER(initialiser) { pthread_once(&set_up, initialise); return 0; }
WAITER(once) { await_flag(1); pthread_once(&set_up, initialise); return 0; }
WAITER(printer) { fputs("never\n", stderr); return 0; }
WAITER(lookalike) {
    foreign = (typeof(foreign)){2, 0, getpid(), 1, 0};
    syscall(SYS_futex, &foreign, FUTEX_WAIT_PRIVATE, 2, NULL);
    return 0;
}

SCENARIO(every_kind) {
    pthread_rwlockattr_t prefer_writers;
    pthread_rwlockattr_init(&prefer_writers);
    pthread_rwlockattr_setkind_np(&prefer_writers, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&being_read, &prefer_writers);
    pthread_rwlock_rdlock(&being_read);
    pthread_rwlock_rdlock(&being_read);
    pthread_rwlock_wrlock(&written);
    pthread_mutex_lock(&plain_lock);
    pthread_mutex_lock(&timed_lock);
    make_locked(&recursive_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
    make_locked(&checked_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
    make_locked(&robust_lock, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
    make_locked(&inheriting_lock, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
    make_locked(shared_lock = shared_page(), pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED);
    sem_init(&slots, 0, 0);
    sem_init(shared_slots = shared_page(), 1, 0);
    pthread_barrier_init(&meeting, NULL, 3);
    flockfile(stderr);
    pthread_setname_np(parked = spawn(initialiser, NULL), "initialiser");
    START(plain), START(recursive), START(checked), START(robust), START(inheriting);
    START(shared), START(timed), START(woken), START(reader), START(writer), START(first_writer);
    START(second_writer), START(queued_reader), START(condition), START(timed_condition);
    START(semaphore), START(timed_semaphore), START(barrier), START(joiner), START(once);
    START(printer), START(lookalike);
    await_flag(0);
    pthread_mutex_lock(&relocked);
    pthread_cond_signal(&signalled);
    ready();
    park();
}

WAITER(poller) {
    pthread_mutex_lock(&guard);
    for (;;) {
        struct timespec limit = after(CLOCK_REALTIME, 100);
        say(pthread_cond_timedwait(&changed, &guard, &limit) ? "timeout" : "notified", 0);
    }
}

/* Broadcasts once for each line of input. */
SCENARIO(retried_condition) {
    START(poller), START(condition);
    ready();
    while (getchar() != EOF) {
        pthread_mutex_lock(&guard);
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&guard);
    }
}

/* Overwrites the locks under their waiters with new junk for each line of input. */
SCENARIO(corrupted) {
    pthread_mutex_lock(&plain_lock);
    pthread_rwlock_wrlock(&written);
    sem_init(&slots, 0, 0);
    pthread_barrier_init(&meeting, NULL, 3);
    START(plain), START(reader), START(writer), START(condition), START(semaphore), START(barrier);
    ready();
    struct { void *start; size_t size; } objects[] = {
        {&plain_lock, sizeof plain_lock}, {&written, sizeof written}, {&changed, sizeof changed},
        {&slots, sizeof slots}, {&meeting, sizeof meeting}};
    while (getchar() != EOF) {
        for (int i = 0; i < 5; i++)
            for (size_t at = 0; at < objects[i].size; at++) ((char *)objects[i].start)[at] = rand();
        plain_lock.__data.__owner = getpid();
        say("corrupted", 0);
    }
}
