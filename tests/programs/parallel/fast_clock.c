// Preloaded, this sets the wall clock ahead by CLOCK_AHEAD seconds.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += atoi(getenv("CLOCK_AHEAD"));
    return result;
}
