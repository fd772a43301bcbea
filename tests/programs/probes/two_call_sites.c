/* One thread waits at two call sites. Two others each wake it a known number of times at each. */
#include "steps.h"

static const int rounds[2][2] = {{7, 20}, {31, 3}}; /* by waker and site */
static atomic_int words[2][2][32], waiter;

__attribute__((noinline)) static void wait_deeper(atomic_int *word)
{
    volatile char room[256] = {0};
    futex(word, FUTEX_WAIT_PRIVATE, room[0], NULL);
    room[1] = 0;
}

static void *wait_everywhere(void *unused)
{
    waiter = gettid();
    for (int waker = 0; waker < 2; waker++) {
        for (int n = 0; n < rounds[waker][0]; n++)
            futex(&words[waker][0][n], FUTEX_WAIT_PRIVATE, 0, NULL);
        for (int n = 0; n < rounds[waker][1]; n++)
            wait_deeper(&words[waker][1][n]);
    }
    pause();
    return NULL;
}

static void *wake(void *which)
{
    long waker = (long)which;
    for (int site = 0; site < 2; site++) {
        unsigned long sp = 0, word = 0;
        for (int n = 0; n < rounds[waker][site]; n++) {
            word = (unsigned long)&words[waker][site][n];
            sp = await_sleep(waiter, SYS_futex, word);
            check(futex((void *)word, FUTEX_WAKE_PRIVATE, 1, NULL) == 1);
        }
        say("woke %d %lu %d %d %lu", waiter, sp, gettid(), rounds[waker][site], word);
    }
    return NULL;
}

int main(void)
{
    get_ready();
    start(wait_everywhere, 0);
    while (!waiter)
        usleep(100);
    for (long waker = 0; waker < 2; waker++)
        pthread_join(start(wake, waker), NULL);
}
