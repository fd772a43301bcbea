// A producer thread feeds the main thread for a while and then quits; a heartbeat goes on.
#include <cstdio>
#include <pthread.h>
#include <semaphore.h>
#include <thread>
#include <unistd.h>

static sem_t items;

__attribute__((noinline)) void produce() {
    pthread_setname_np(pthread_self(), "producer");
    for (int count = 0; count < 20; count++) {
        usleep(20000);
        sem_post(&items);
    }
}

__attribute__((noinline)) void consume() {
    for (;;) sem_wait(&items);
}

__attribute__((noinline)) void heartbeat() {
    for (;;) usleep(100000);
}

int main() {
    sem_init(&items, 0, 0);
    std::thread(heartbeat).detach();
    puts("ready");
    fflush(stdout);
    getchar();
    std::thread(produce).detach();
    consume();
}
