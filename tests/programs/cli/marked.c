// A program with the marks that a runtime leaves in its binary. It touches 64 of its 512 MiB.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef GO_SECTION
__attribute__((section(".go.buildinfo"), used)) char build_info[32] = "\xff Go buildinf:";
#endif
#ifdef EXPORT
void EXPORT(void) {}
#endif

char *volatile heap;

int main(void) {
    heap = malloc(512 << 20);
    memset(heap, 1, 64 << 20);
    puts("ready");
    fflush(stdout);
    pause();
}
