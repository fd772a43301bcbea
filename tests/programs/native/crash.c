// A crash, and handlers of it. The first argument names the handler, and the second its flags.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static int *volatile record;
static volatile unsigned long spins;

static void say_ready(void) {
    if (write(1, "ready\n", 6) < 0) _exit(1);
}

KEPT void await_debugger(int number) {
    say_ready();
    for (;;) sleep(1);
}

KEPT void spin_for_ever(int number) {
    say_ready();
    for (;;) spins++;
}

// As a pager or a garbage collector does: it is nearly always in the handler, which always returns.
KEPT void fetch_page(int number) {
    usleep(100000);
    mprotect(record, 4096, PROT_READ | PROT_WRITE);
}

KEPT void update_record(void) { *record = 1; }

int main(int count, char **words) {
    const char *name = words[1], *flags = count > 2 ? words[2] : "";
    struct sigaction action = {.sa_handler = await_debugger};
    if (!strcmp(name, "spins")) action.sa_handler = spin_for_ever;
    if (!strcmp(name, "pages")) action.sa_handler = fetch_page;
    if (!strcmp(name, "none")) action.sa_handler = SIG_DFL;
    if (strstr(flags, "mask")) sigfillset(&action.sa_mask);
    if (strstr(flags, "info")) action.sa_flags |= SA_SIGINFO;
    if (strstr(flags, "nodefer")) action.sa_flags |= SA_NODEFER;
    if (strstr(flags, "once")) action.sa_flags |= SA_RESETHAND;
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    if (strstr(flags, "user")) raise(SIGUSR1);
    if (!strcmp(name, "none")) {
        say_ready();
        getchar();
    }
    if (!strcmp(name, "pages")) {
        record = mmap(NULL, 1 << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        say_ready();
    }
    for (;;) {
        update_record();
        record += 4096 / sizeof *record;
    }
}
