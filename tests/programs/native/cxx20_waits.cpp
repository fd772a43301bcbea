/* C++20's waits, and a healthy pair of pools. */
#include "scenario.h"
#include <atomic>
#include <barrier>
#include <future>
#include <latch>
#include <semaphore>
#include <thread>

static std::latch loaded(1);
static std::barrier<> step(2);
static std::counting_semaphore<> slots(0);
static std::atomic<int> phase;

template <class Run> static void start(const char *name, Run run) {
    std::thread([=] { pthread_setname_np(pthread_self(), name), run(); }).detach();
}

SCENARIO(every_kind) {
    start("latch", [] { loaded.wait(); });
    start("barrier", [] { step.arrive_and_wait(); });
    start("semaphore", [] { slots.acquire(); });
    start("atomic", [] { phase.wait(0); });
    ready(), park();
}

/* A task waits for one that is queued on another pool, behind a slow one. */
SCENARIO(queued_on_another_pool) {
    static std::packaged_task<void()> queued([] {}), slow([] { heartbeat(NULL); });
    static std::packaged_task<void()> outer([] { ready(), queued.get_future().get(); });
    start("io", [] { slow(), queued(); });
    start("cpu", [] { outer(), park(); });
    outer.get_future().get();
}

static std::latch parts_left(36000);

SCENARIO(latch_counted_down) {
    start("loader", [] { for (;;) usleep(200000), parts_left.count_down(); });
    ready(), parts_left.wait();
}

/* A service that runs until it is told to stop, beside its idle pool. */
SCENARIO(stopped_by_sigwait) {
    static sigset_t stop;
    sigaddset(&stop, SIGTERM), pthread_sigmask(SIG_BLOCK, &stop, NULL);
    start("worker", [] { slots.acquire(); });
    start("signals", [] { int number; sigwait(&stop, &number), loaded.count_down(); });
    ready(), loaded.wait();
}
