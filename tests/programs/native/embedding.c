/* A task runtime that loads its own libpython, beside the one that the environment put there.
 * Its worker starts the interpreter and keeps the GIL, and its exit handler then needs the GIL. */
#include "scenario.h"
#include <dlfcn.h>

static void *python;

static void call(const char *function) { ((void (*)(void))dlsym(python, function))(); }

NAMED static void *run_tasks(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t more_tasks = PTHREAD_COND_INITIALIZER;
    ((void (*)(int))dlsym(python, "Py_InitializeEx"))(0);
    raise_flag(0);
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&more_tasks, &lock);
}

NAMED static void shut_down_runtime(void) {
    ready();
    call("PyGILState_Ensure");
    call("Py_Finalize");
}

SCENARIO(will_not_exit) {
    python = dlopen(arguments[0], RTLD_NOW);
    if (!python || !dlopen(arguments[1], RTLD_NOW)) fputs(dlerror(), stderr), abort();
    spawn(run_tasks, NULL);
    await_flag(0);
    atexit(shut_down_runtime);
    exit(0);
}
