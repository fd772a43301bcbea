/* OpenMP teams, hung and healthy. */
#include "scenario.h"
#include <omp.h>

pthread_mutex_t results_lock = PTHREAD_MUTEX_INITIALIZER;

NAMED static void parallel_sum(void) {
#pragma omp parallel num_threads(3)
    compute(1000);
}

SCENARIO(team_over_fork) {
    parallel_sum();
    if (!fork()) ready(), parallel_sum(), _exit(0);
    wait(NULL);
}

NAMED static void store_result(void) {
    ready();
    pthread_mutex_lock(&results_lock);
}

SCENARIO(member_needs_masters_lock) {
    spawn(heartbeat, NULL);
    pthread_mutex_lock(&results_lock);
#pragma omp parallel num_threads(3)
    if (omp_get_thread_num() == 1) store_result();
}

SCENARIO(critical_and_barrier) {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(2)
    {
        omp_set_lock(&lock);
        ready();
#pragma omp barrier
        omp_unset_lock(&lock);
    }
}

static omp_nest_lock_t outer_lock, inner_lock;

NAMED static void take_both(omp_nest_lock_t *first, omp_nest_lock_t *second) {
    omp_set_nest_lock(first);
#pragma omp barrier
    ready();
    omp_set_nest_lock(second);
}

SCENARIO(nested_locks) {
    omp_init_nest_lock(&outer_lock), omp_init_nest_lock(&inner_lock);
#pragma omp parallel num_threads(2)
    omp_get_thread_num() ? take_both(&outer_lock, &inner_lock) : take_both(&inner_lock, &outer_lock);
}

/* Every thread is nearly always in the runtime, and has no counter of its own. */
SCENARIO(contended_lock) {
    static omp_lock_t lock;
    omp_init_lock(&lock);
    ready();
#pragma omp parallel num_threads(4)
    while (omp_get_thread_num()) omp_set_lock(&lock), omp_unset_lock(&lock);
}

SCENARIO(idle_team) {
    parallel_sum();
    ready();
    getchar();
}

SCENARIO(uneven_team) {
    ready();
#pragma omp parallel num_threads(3)
    if (omp_get_thread_num() == 2) for (;;) compute(1000000), usleep(1000);
}

/* The child starts the first team, so nothing was left behind. */
SCENARIO(team_after_fork) {
    if (fork()) wait(NULL);
    ready();
    for (;;) parallel_sum(), usleep(1000);
}

__attribute__((noinline)) static void report_outlier(void) {
#pragma omp critical
    puts("outlier");
}

/* Every critical section with no name is the same one. */
SCENARIO(nested_critical) {
    ready();
#pragma omp parallel num_threads(3)
    for (;;) {
#pragma omp critical
        {
            compute(1000);
            if (omp_get_thread_num() == 2) report_outlier();
            compute(1000);
        }
    }
}
