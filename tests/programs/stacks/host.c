// host LIBRARY FUNCTION: calls the function.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    ((void (*)(void))dlsym(library, argv[2]))();
    return 0;
}
