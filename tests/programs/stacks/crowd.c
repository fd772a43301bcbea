// crowd N: N threads wait for a mutex that the main thread holds while it joins one of them.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *pass_gate(void *unused) {
    pthread_mutex_lock(&gate);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_mutex_lock(&gate);
    for (int i = atoi(argv[1]); i; i--) pthread_create(&thread, &small, pass_gate, NULL);
    puts("ready");
    fflush(stdout);
    return pthread_join(thread, NULL);
}
