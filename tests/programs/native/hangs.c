/* Hangs in C programs. */
#include "scenario.h"
#include <dlfcn.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

NAMED static void update_cache(void) {
    pthread_mutex_lock(&cache_lock);
    pthread_mutex_unlock(&cache_lock);
}

NAMED static void *refresh_cache(void *leave) {
    pthread_mutex_lock(&cache_lock);
    raise_flag(0);
    if (!leave) park();
    return NULL;
}

SCENARIO(holder_exited) {
    spawn(heartbeat, NULL);
    pthread_join(spawn(refresh_cache, "leave"), NULL);
    ready();
    update_cache();
}

SCENARIO(holder_cancelled) {
    pthread_t holder = spawn(refresh_cache, NULL);
    await_flag(0);
    pthread_cancel(holder);
    pthread_join(holder, NULL);
    ready();
    update_cache();
}

SCENARIO(holder_asleep) {
    spawn(refresh_cache, NULL);
    await_flag(0);
    ready();
    update_cache();
}

SCENARIO(relocked) {
    pthread_mutex_lock(&cache_lock);
    ready();
    update_cache();
}

NAMED static void on_signal(int number) { update_cache(); }

SCENARIO(relocked_by_handler) {
    signal(SIGUSR1, on_signal);
    pthread_mutex_lock(&cache_lock);
    ready();
    raise(SIGUSR1);
}

/* malloc_stats prints with the arena locked, and the signal comes while that blocks. */
NAMED static void allocate_in_handler(int number) {
    static void *volatile kept;
    ready();
    kept = malloc(100000);
}

SCENARIO(malloc_in_handler) {
    int ends[2];
    spawn(heartbeat, NULL);
    if (pipe(ends)) abort();
    close(ends[0]);
    dup2(ends[1], 2);
    signal(SIGPIPE, allocate_in_handler);
    malloc_stats();
}

/* An allocator with no fork handlers, as many a preloaded one is. */
pthread_mutex_t arena_lock = PTHREAD_MUTEX_INITIALIZER;

NAMED static void arena_allocate(int slowly) {
    pthread_mutex_lock(&arena_lock);
    if (slowly) raise_flag(0), await_flag(1);
    pthread_mutex_unlock(&arena_lock);
}

NAMED static void *allocating_thread(void *unused) {
    arena_allocate(1);
    return heartbeat(NULL);
}

NAMED static void child_allocates(void) {
    ready();
    arena_allocate(0);
}

SCENARIO(allocator_over_fork) {
    spawn(allocating_thread, NULL);
    await_flag(0);
    if (!fork()) child_allocates();
    raise_flag(1);
    wait(NULL);
}

/* __cxa_finalize holds the lock on exit handlers while it walks their list, which is long here. */
extern int __cxa_atexit(void (*)(void *), void *, void *);
extern void __cxa_finalize(void *);
static void nothing(void *unused) {}

NAMED static void *unload_plugins(void *unused) {
    static char plugin;
    while (!flags[0]) __cxa_finalize(&plugin);
    return heartbeat(NULL);
}

NAMED static void child_exits(void) {
    exit(0);
}

static int sleeps_in_futex(pid_t pid) {
    char path[64], text[16] = "";
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    int file = open(path, O_RDONLY);
    int found = read(file, text, sizeof text - 1) > 0 && atoi(text) == SYS_futex;
    close(file);
    return found;
}

SCENARIO(exit_lock_over_fork) {
    for (int i = 0; i < 100000; i++) __cxa_atexit(nothing, NULL, NULL);
    spawn(unload_plugins, NULL);
    for (;;) {
        pid_t child = fork();
        if (!child) child_exits();
        while (!waitpid(child, NULL, WNOHANG)) {
            if (sleeps_in_futex(child)) raise_flag(0), ready(), wait(NULL);
            usleep(1000);
        }
    }
}

NAMED static void write_table(pthread_rwlock_t *lock) {
    pthread_rwlock_wrlock(lock);
    pthread_rwlock_unlock(lock);
}

static void kill_once_it_holds(void (*take)(void *), void *lock) {
    pid_t child = fork();
    if (!child) take(lock), raise(SIGKILL);
    waitpid(child, NULL, 0);
}

SCENARIO(shared_reader_killed) {
    pthread_rwlock_t *lock = shared_page();
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_rwlock_init(lock, &attributes);
    kill_once_it_holds((void (*)(void *))pthread_rwlock_rdlock, lock);
    for (int i = 0; i < 2; i++)
        if (!fork()) write_table(lock), _exit(0);
    ready();
    wait(NULL);
}

static pthread_mutex_t *shared_mutex(void) {
    pthread_mutex_t *lock = shared_page();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &attributes);
    return lock;
}

NAMED static void take_shared(pthread_mutex_t *lock) {
    pthread_mutex_lock(lock);
}

SCENARIO(shared_holder_killed) {
    pthread_mutex_t *lock = shared_mutex();
    kill_once_it_holds((void (*)(void *))take_shared, lock);
    ready();
    take_shared(lock);
}

NAMED static void reap_while_locked(void) {
    wait(NULL);
}

SCENARIO(shared_mutex_and_wait) {
    pthread_mutex_t *lock = shared_mutex();
    pthread_mutex_lock(lock);
    if (!fork()) ready(), take_shared(lock);
    reap_while_locked();
}

SCENARIO(shared_holder_stopped) {
    pthread_mutex_t *lock = shared_mutex();
    pid_t child = fork();
    if (!child) take_shared(lock), raise(SIGSTOP), _exit(0);
    waitpid(child, NULL, WUNTRACED);
    ready();
    take_shared(lock);
}

NAMED static void unload_plugin(void) {
    void *plugin = dlopen(arguments[0], RTLD_NOW);
    if (!plugin) abort();
    ready();
    dlclose(plugin);
}

SCENARIO(join_under_dlclose) { unload_plugin(); }

pthread_spinlock_t queue_spinlock;

NAMED static void *take_spinlock(void *unused) {
    pthread_spin_lock(&queue_spinlock);
    return NULL;
}

SCENARIO(spinlock_holder_exited) {
    pthread_spin_init(&queue_spinlock, 0);
    pthread_join(spawn(take_spinlock, NULL), NULL);
    ready();
    take_spinlock(NULL);
}

NAMED static void spin_on(pthread_spinlock_t *lock) {
    pthread_spin_lock(lock);
}

NAMED static void stopped_while_holding(pthread_spinlock_t *lock) {
    pthread_spin_lock(lock);
    raise(SIGSTOP);
}

SCENARIO(spinlock_holder_stopped) {
    pthread_spinlock_t *lock = shared_page();
    pthread_spin_init(lock, 1);
    pid_t child = fork();
    if (!child) stopped_while_holding(lock), _exit(0);
    waitpid(child, NULL, WUNTRACED);
    ready();
    spin_on(lock);
}

NAMED static void forward_input(void) {
    char byte;
    if (read(0, &byte, 1) < 0) abort();
}

/* As `launcher &` at a prompt: it reads a terminal from the background. */
SCENARIO(launcher_in_background) {
    int master = posix_openpt(O_RDWR);
    if (unlockpt(master)) abort();
    int terminal = open(ptsname(master), O_RDWR);
    if (ioctl(terminal, TIOCSCTTY, 0)) abort();
    pid_t launcher = fork();
    if (!launcher) setpgid(0, 0), dup2(terminal, 0), forward_input(), _exit(0);
    waitpid(launcher, NULL, WUNTRACED);
    say("ready", launcher);
    park();
}

NAMED static void receive_frame(int connection) {
    static char body[1 << 20];
    uint32_t length;
    recv(connection, &length, sizeof length, MSG_WAITALL);
    recv(connection, body, length, MSG_WAITALL);
}

NAMED static void call_server(int connection) {
    static char body[1 << 20];
    uint32_t length = sizeof body;
    send(connection, &length, sizeof length, 0);
    send(connection, body, length, MSG_DONTWAIT); /* the bug: the count is not checked */
    ready();
    recv(connection, body, 1, 0);
}

SCENARIO(short_write) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    pid_t server = fork();
    if (!server) close(ends[0]), raise(SIGSTOP), receive_frame(ends[1]), _exit(0);
    close(ends[1]);
    waitpid(server, NULL, WUNTRACED);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    kill(server, SIGCONT);
    call_server(ends[0]);
}

NAMED static void read_to_end(int fd) {
    char text[64];
    while (read(fd, text, sizeof text) > 0) continue;
}

NAMED static void long_lived_helper(void) { park(); }

SCENARIO(leaked_write_end) {
    int ends[2];
    if (pipe(ends)) abort();
    if (!fork()) close(ends[0]), long_lived_helper();
    pid_t producer = fork();
    if (!producer) _exit(write(ends[1], "done\n", 5) != 5);
    close(ends[1]);
    waitpid(producer, NULL, 0);
    ready();
    read_to_end(ends[0]);
}

NAMED static void write_output(int fd) {
    static char output[1 << 20];
    ready();
    if (write(fd, output, sizeof output) < 0) abort();
}

SCENARIO(wait_before_read) {
    int ends[2];
    if (pipe(ends)) abort();
    if (!fork()) close(ends[0]), write_output(ends[1]), _exit(0);
    close(ends[1]);
    reap_while_locked();
}

NAMED static void lock_files(const char *first, const char *second, pthread_barrier_t *both) {
    flock(open(first, O_RDWR | O_CREAT, 0600), LOCK_EX);
    pthread_barrier_wait(both);
    ready();
    flock(open(second, O_RDWR), LOCK_EX);
}

SCENARIO(crossed_file_locks) {
    pthread_barrier_t *both = shared_page();
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(both, &attributes, 2);
    fork() ? lock_files("a", "b", both) : lock_files("b", "a", both);
}

pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;

NAMED static void *rebuild_table(void *unused) {
    pthread_rwlock_wrlock(&table_lock);
    raise_flag(0);
    update_cache();
    return NULL;
}

NAMED static void look_up(void) {
    pthread_rwlock_rdlock(&table_lock);
}

SCENARIO(rwlock_and_mutex) {
    pthread_mutex_lock(&cache_lock);
    spawn(heartbeat, NULL), spawn(rebuild_table, NULL);
    await_flag(0);
    ready();
    look_up();
}

SCENARIO(rwlock_upgrade) {
    pthread_rwlock_rdlock(&table_lock);
    ready();
    write_table(&table_lock);
}

NAMED static void *print_report(void *unused) {
    flockfile(stdout);
    raise_flag(0);
    update_cache();
    return NULL;
}

NAMED static void log_line(void) {
    puts("never");
}

SCENARIO(stdio_and_mutex) {
    pthread_mutex_lock(&cache_lock);
    spawn(heartbeat, NULL), spawn(print_report, NULL);
    await_flag(0);
    ready();
    log_line();
}

pthread_once_t configured = PTHREAD_ONCE_INIT;

NAMED static void load_configuration(void) {
    raise_flag(0);
    update_cache();
}

NAMED static void *configure(void *unused) {
    pthread_once(&configured, load_configuration);
    return NULL;
}

SCENARIO(once_and_mutex) {
    pthread_mutex_lock(&cache_lock);
    spawn(heartbeat, NULL), spawn(configure, NULL);
    await_flag(0);
    ready();
    configure(NULL);
}

pthread_barrier_t step_done;

NAMED static void *run_step(void *fails) {
    if (!fails) pthread_barrier_wait(&step_done);
    return NULL;
}

SCENARIO(barrier_member_left) {
    pthread_barrier_init(&step_done, NULL, 3);
    spawn(run_step, NULL);
    pthread_join(spawn(run_step, "fails"), NULL);
    ready();
    run_step(NULL);
}

NAMED static void *flush_cache(void *unused) {
    update_cache();
    return NULL;
}

static pthread_t flusher;

NAMED static void stop_flusher(void) {
    ready();
    pthread_join(flusher, NULL);
}

SCENARIO(join_at_exit) {
    pthread_mutex_lock(&cache_lock);
    flusher = spawn(flush_cache, NULL);
    atexit(stop_flusher);
    exit(0);
}
