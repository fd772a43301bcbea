/* A mutex deadlock that any C library can build. */
#include "scenario.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

NAMED static void *wants_lock(void *unused) {
    pthread_mutex_lock(&lock);
    return NULL;
}

SCENARIO(join_while_locked) {
    pthread_mutex_lock(&lock);
    pthread_t waiter = spawn(wants_lock, NULL);
    ready();
    pthread_join(waiter, NULL);
}
