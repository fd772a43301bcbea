/* Two threads take two mutexes in opposite orders, once told to. */
#include "steps.h"

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

__attribute__((noinline)) void *take_both(void *first)
{
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&locks[!first]);
    abort();
}

int main(void)
{
    pthread_barrier_init(&both_hold_one, NULL, 2);
    get_ready();
    start(take_both, 1);
    take_both(0);
}
