// Two threads work until the file argv[1] exists, then take two mutexes in opposite orders.
// argv[2] more threads wait for work. The main thread prints a line ten times a second.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t together;
static const char *cue;
static volatile long done;

static void take_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    while (access(cue, F_OK)) {
        for (int i = 0; i < 500000; i++) done++;
        usleep(5000);
    }
    pthread_mutex_lock(first);
    if (pthread_barrier_wait(&together)) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        dprintf(1, "stuck %ld.%09ld\n", (long)now.tv_sec, now.tv_nsec);
    }
    pthread_mutex_lock(second);
}

void *deposit(void *unused) {
    prctl(PR_SET_NAME, "deposit");
    take_both(&accounts, &ledger);
    return (void *)done;
}

void *audit(void *unused) {
    prctl(PR_SET_NAME, "audit");
    take_both(&ledger, &accounts);
    return (void *)done;
}

void *await_work(void *unused) {
    pthread_mutex_lock(&queue);
    for (;;) pthread_cond_wait(&work, &queue);
}

int main(int count, char **arguments) {
    pthread_t thread;
    cue = arguments[1];
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // as some launchers' workers do
    pthread_barrier_init(&together, NULL, 2);
    pthread_create(&thread, NULL, deposit, NULL);
    pthread_create(&thread, NULL, audit, NULL);
    for (int i = count > 2 ? atoi(arguments[2]) : 0; i > 0; i--)
        pthread_create(&thread, NULL, await_work, NULL);
    dprintf(1, "ready %d\n", getpid());
    for (;;) {
        dprintf(1, "chatter\n");
        usleep(100000);
    }
}
