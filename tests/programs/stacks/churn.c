// Forks, execs and starts threads without pause until it is given a line, then says what failed.
// Each child's threads are running when one of them execs or ends the process.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS = 7 };

static void *work(void *rounds) {
    for (volatile long i = 0; i < (long)rounds; i++) continue;
    return NULL;
}

static void *work_then_exec(void *rounds) {
    work(rounds);
    execl("/proc/thread-self/exe", "churn", "again", NULL);
    _exit(1);
}

static void live_briefly(int may_exec) {
    pthread_t thread;
    long rounds = rand() % 20000000;
    pthread_create(&thread, NULL, work, (void *)(1L << 60));
    pthread_create(&thread, NULL, may_exec ? work_then_exec : work, (void *)rounds);
    if (may_exec && rounds % 2) pthread_exit(NULL);
    pthread_join(thread, NULL);
    _exit(STATUS);
}

int main(int argc, char **argv) {
    if (argc > 1) live_briefly(0);
    int failures = 0;
    puts("ready");
    fflush(stdout);
    for (int status; !poll(&(struct pollfd){.events = POLLIN}, 1, 0); rand()) {
        if (!fork()) live_briefly(1);
        waitpid(-1, &status, WUNTRACED);
        failures += !WIFEXITED(status) || WEXITSTATUS(status) != STATUS;
    }
    printf("failures %d\n", failures);
}
