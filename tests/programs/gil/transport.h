// The native half of an RPC library: blocking receives, and threads that Python did not start.
#include <pthread.h>
#include <semaphore.h>
#include <sys/socket.h>

static pthread_mutex_t inbox_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t inbox_filled = PTHREAD_COND_INITIALIZER;
static int inbox;
static sem_t outbox;

static void read_reply(int fd) {
    char reply[4];
    recv(fd, reply, sizeof reply, MSG_WAITALL);
}

static void *fill_inbox(void *fd) {
    char reply[4];
    while (recv((int)(long)fd, reply, sizeof reply, MSG_WAITALL) > 0) {
        pthread_mutex_lock(&inbox_lock);
        inbox++;
        pthread_cond_signal(&inbox_filled);
        pthread_mutex_unlock(&inbox_lock);
    }
    return NULL;
}

static void take_from_inbox(void) {
    pthread_mutex_lock(&inbox_lock);
    while (!inbox)
        pthread_cond_wait(&inbox_filled, &inbox_lock);
    inbox--;
    pthread_mutex_unlock(&inbox_lock);
}

static void start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, argument);
}

static void open_outbox(void) { sem_init(&outbox, 0, 0); }
static void post_to_outbox(void) { sem_post(&outbox); }
static void take_from_outbox(void) { sem_wait(&outbox); }
