/* At each line of input: N short-lived threads, processes and socket pairs. */
#include "socket_pair.h"
#include <sys/wait.h>

static int main_thread;
static atomic_int word;

static void *wake_main(void *unused)
{
    await_sleep(main_thread, SYS_futex, (unsigned long)&word);
    futex(&word, FUTEX_WAKE_PRIVATE, 1, NULL);
    return NULL;
}

int main(int argc, char **argv)
{
    main_thread = gettid();
    for (get_ready();; wait_to_be_told()) {
        for (int n = atoi(argv[1]); n; n--) {
            int ends[2];
            char byte;
            connect_pair("unix", ends);
            check(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
            close(ends[0]);
            close(ends[1]);

            pthread_t thread = start(wake_main, 0);
            futex(&word, FUTEX_WAIT_PRIVATE, 0, NULL);
            pthread_join(thread, NULL);

            if (!fork())
                _exit(0);
            wait(NULL);
        }
        say("done");
    }
}
