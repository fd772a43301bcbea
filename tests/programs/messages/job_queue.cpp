// A job queue whose worker tests for work outside the mutex, so that it can miss a wake-up.
// With "lose", the race is arranged on the twentieth job; with "slow", that job only takes long.
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <future>
#include <thread>
#include <unistd.h>

static std::mutex guard;
static std::condition_variable work_arrived;
static std::atomic<std::packaged_task<void()> *> pending;
static std::atomic<bool> worker_in_gap, notified;
static bool lose;

__attribute__((noinline)) void wait_for_job(int done) {
    if (!lose) {
        std::unique_lock<std::mutex> lock(guard);
        work_arrived.wait(lock, [] { return pending != nullptr; });
        return;
    }
    while (!pending) {
        worker_in_gap = done == 19;
        while (worker_in_gap && !notified) std::this_thread::yield();
        std::unique_lock<std::mutex> lock(guard);
        if (done == 19 || !pending) work_arrived.wait(lock);
    }
}

__attribute__((noinline)) void run_worker() {
    for (int done = 0;; done++) {
        wait_for_job(done);
        (*pending.exchange(nullptr))();
    }
}

__attribute__((noinline)) void fetch_batch(int number) {
    auto *task = new std::packaged_task<void()>([number] {
        for (int step = 0; step < (number == 19 ? 3000 : 1); step++) usleep(20000);
    });
    auto result = task->get_future();
    while (lose && number == 19 && !worker_in_gap) std::this_thread::yield();
    {
        std::lock_guard<std::mutex> lock(guard);
        pending = task;
    }
    work_arrived.notify_one();
    if (number == 19) {
        notified = true;
        puts("last");
        fflush(stdout);
    }
    result.get();
}

__attribute__((noinline)) void heartbeat() {
    for (;;) usleep(100000);
}

int main(int, char **argv) {
    lose = !strcmp(argv[1], "lose");
    std::thread(heartbeat).detach();
    std::thread(run_worker).detach();
    puts("ready");
    fflush(stdout);
    getchar();
    for (int number = 0; number < 20; number++) fetch_batch(number);
}
