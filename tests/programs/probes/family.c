/* Children that end in each way: by exit, by a signal, and after a second thread's exec. */
#include "steps.h"
#include <signal.h>
#include <sys/wait.h>

static void *sleep_for_ever(void *unused) { for (;;) pause(); }
static void *return_at_once(void *unused) { return NULL; }

static void *replace_process(void *unused)
{
    execlp("sh", "sh", "-c", "exit 5", NULL);
    abort();
}

int main(void)
{
    get_ready();
    pthread_join(start(return_at_once, 0), NULL);
    for (int way = 0; way < 3; way++) {
        int child = fork();
        if (!child) {
            for (int n = 0; n < 8; n++)
                start(sleep_for_ever, 0);
            if (way == 0)
                exit(7);
            if (way == 1)
                raise(SIGKILL);
            pthread_join(start(replace_process, 0), NULL);
        }
        waitpid(child, NULL, 0);
    }
    say("done");
    wait_to_be_told();
}
