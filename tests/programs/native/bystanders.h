/* What real jobs have beside their work. Part of scenario.h; BYSTANDERS=1 starts them. */
#pragma once
#include <netinet/in.h>
#include <sys/socket.h>

static pthread_mutex_t spare_pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t spare_task_posted = PTHREAD_COND_INITIALIZER;
static volatile sig_atomic_t asked_to_stop;

static void note_sigterm(int number) { asked_to_stop = number; }

NAMED static void *await_admin(void *unused) {
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (struct sockaddr *)&loopback, sizeof loopback) || listen(fd, 1)) abort();
    for (;;) close(accept(fd, NULL, NULL));
    return unused;
}

NAMED static void *tick_for_metrics(void *unused) {
    while (!asked_to_stop) usleep(200000);
    return unused;
}

NAMED static void *await_spare_task(void *unused) {
    pthread_mutex_lock(&spare_pool_lock);
    for (;;) pthread_cond_wait(&spare_task_posted, &spare_pool_lock);
    return unused;
}

static void start_bystanders(void) {
    /* They block every signal, so that those of a scenario still go to its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    spawn(await_admin, NULL), spawn(tick_for_metrics, NULL);
    spawn(await_spare_task, NULL), spawn(await_spare_task, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    signal(SIGTERM, note_sigterm);
    usleep(50000); /* a descriptor that they open must not race with the scenario's */
}
