// Never sleeps, and spends its time inside calls that return early if the thread is stopped.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static char buffer[1 << 20];

int main(int argc, char **argv) {
    int device = strcmp(argv[1], "read") ? -1 : open("/dev/urandom", O_RDONLY);
    for (long calls = 0;; calls++) {
        size_t size = sizeof buffer;
        if ((device < 0 ? getrandom(buffer, size, 0) : read(device, buffer, size)) != size)
            puts("short");
        if (calls == 50) puts("ready");
        fflush(stdout);
    }
}
