/* A notify that comes before the wait, and so makes no system call. */
#include "steps.h"

static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *notify(void *unused)
{
    pthread_cond_signal(&condition);
    say("notified %d %lu", gettid(), (long)&condition);
    return NULL;
}

int main(void)
{
    get_ready();
    pthread_join(start(notify, 0), NULL);
    pthread_mutex_lock(&mutex);
    pthread_cond_wait(&condition, &mutex);
}
