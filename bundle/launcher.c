/* bin/futextrace: starts the bundle's own Python. It is a static program because a container may
 * have no shell, and it adds no variable because `record -- CMD` passes the environment on. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Python goes by these even with -I. record/command.py gives them their names back. */
static void set_aside(char **entry) {
    if (strstr(*entry, "PYTHONEXECUTABLE=") == *entry ||
        strstr(*entry, "__PYVENV_LAUNCHER__=") == *entry)
        if (asprintf(entry, "FUTEXTRACE_SET_ASIDE_%s", *entry) < 0) abort();
}

int main(int argc, char **argv) {
    static char root[PATH_MAX], python[PATH_MAX + 32], script[PATH_MAX + 32];
    if (readlink("/proc/self/exe", root, sizeof root - 1) < 0) {
        fputs("futextrace: /proc is missing. Mount it: mount -t proc proc /proc\n", stderr);
        return 1;
    }
    *strrchr(root, '/') = 0;
    sprintf(python, "%s/../libexec/python3", root);
    char *real = realpath(python, NULL);
    char **words = calloc(argc + 3, sizeof *words);
    if (!real || !words) {
        fprintf(stderr, "futextrace: %s is missing. Copy the whole folder, or link to this file.\n",
                python);
        return 1;
    }
    sprintf(script, "%.*s/futextrace", (int)(strrchr(real, '/') - real), real);
    words[0] = real, words[1] = "-I", words[2] = script;
    memcpy(words + 3, argv + 1, (argc - 1) * sizeof *words);
    for (char **entry = environ; *entry; entry++) set_aside(entry);
    execv(real, words);
    fprintf(stderr, "futextrace: cannot start %s: %m. It needs glibc 2.28 or later.\n", real);
    return 1;
}
