/* Twenty threads each time out twenty times, in waits that are long enough to be reported. */
#include "steps.h"
#include <poll.h>

static void *tick(void *unused)
{
    for (int n = 0; n < 20; n++)
        poll(NULL, 0, 70);
    return NULL;
}

int main(void)
{
    pthread_t threads[20];
    get_ready();
    for (int n = 0; n < 20; n++)
        threads[n] = start(tick, 0);
    for (int n = 0; n < 20; n++)
        pthread_join(threads[n], NULL);
}
