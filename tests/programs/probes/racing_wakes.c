/* Two threads take turns as fast as they can, so wake-ups race with going to sleep. */
#include "steps.h"

static atomic_int turn;

static void *play(void *side)
{
    int mine = (long)side;
    long woke = 0;
    for (int n = 0; n < 5000; n++) {
        while (turn != mine)
            futex(&turn, FUTEX_WAIT_PRIVATE, !mine, NULL);
        turn = !mine;
        woke += futex(&turn, FUTEX_WAKE_PRIVATE, 1, NULL);
    }
    say("played %d %ld", gettid(), woke);
    pause();
    return NULL;
}

int main(void)
{
    get_ready();
    start(play, 0);
    start(play, 1);
    pause();
}
