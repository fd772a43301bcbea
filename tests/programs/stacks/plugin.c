// A library that deadlocks on its own mutex. Builds differ by -DENTRY=name.
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t plugin_lock = PTHREAD_MUTEX_INITIALIZER;

static __attribute__((noipa)) void relock_inside(void) {
    pthread_mutex_lock(&plugin_lock);
    puts("unreachable");
}

__attribute__((noipa)) void ENTRY(void) {
    pthread_mutex_lock(&plugin_lock);
    puts("ready");
    fflush(stdout);
    relock_inside();
    puts("unreachable");
}
