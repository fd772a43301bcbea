/* A thread that is in a timed futex wait before anything attaches, and is woken when told. */
#include "steps.h"
#include <errno.h>
#include <signal.h>

static atomic_int word, sleeper;

static void ignore(int signal) {}

static void *sleep_on_word(void *unused)
{
    sleeper = gettid();
    while (!word)
        futex(&word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_sec = 3600});
    say("woken");
    for (;;)
        pause();
}

int main(void)
{
    signal(SIGUSR1, ignore);
    pthread_t thread = start(sleep_on_word, 0);
    while (!sleeper)
        usleep(100);
    say("asleep %d %lu %lu", sleeper, await_sleep(sleeper, SYS_futex, (long)&word), (long)&word);
    say("ready");
    char command[2];
    while (read(0, command, 2) == 2) {
        if (command[0] == 's') {
            pthread_kill(thread, SIGUSR1);
        } else {
            word = 1;
            futex(&word, FUTEX_WAKE_PRIVATE, 1, NULL);
        }
    }
}
