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
