/* A plugin whose destructor joins a thread that loads another library on its way out. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

static pthread_t worker;
static sem_t stop;

void *plugin_worker(void *unused) {
    sem_wait(&stop);
    return dlopen("libm.so.6", RTLD_NOW) ? NULL : &stop;
}

__attribute__((constructor)) void start_plugin(void) {
    sem_init(&stop, 0, 0);
    pthread_create(&worker, NULL, plugin_worker, NULL);
}

__attribute__((destructor)) void stop_plugin(void) {
    sem_post(&stop);
    pthread_join(worker, NULL);
    sem_destroy(&stop);
}
