// Stays in state D until its vfork child has read a line.
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) void spawn_slowly(void) {
    char line[8];
    if (!vfork()) _exit(write(1, "ready\n", 6) < 0 || read(0, line, sizeof line) < 0);
    puts("resumed");
}

int main(void) {
    spawn_slowly();
    return fflush(stdout);
}
