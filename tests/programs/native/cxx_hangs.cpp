// Hangs in C++ programs.
#include "scenario.h"
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

std::mutex accounts_lock, audit_lock;

NAMED void transfer() {
    std::lock_guard accounts(accounts_lock);
    raise_flag(0), await_flag(1);
    std::lock_guard audit(audit_lock);
}

NAMED void audit() {
    std::lock_guard audit(audit_lock);
    raise_flag(1), await_flag(0);
    ready();
    std::lock_guard accounts(accounts_lock);
}

// Takes a byte of input first if it is given an argument, so that a recorder can attach.
SCENARIO(two_mutexes) {
    spawn(heartbeat, nullptr), spawn(heartbeat, nullptr);
    if (arguments[0]) say("waiting", 0), getchar();
    std::thread first(transfer), second(audit);
    first.join(), second.join();
}

std::mutex queue_lock;
std::condition_variable queue_changed;
std::deque<std::shared_ptr<std::promise<int>>> requests;

NAMED int parse() { throw std::runtime_error("bad input"); }

NAMED void serve_requests() {
    std::unique_lock lock(queue_lock);
    for (;; requests.pop_front()) {
        queue_changed.wait(lock, [] { return !requests.empty(); });
        try {
            requests.front()->set_value(parse());
        } catch (const std::exception &) {
            ready();
        }
    }
}

NAMED int await_answer() {
    auto promise = std::make_shared<std::promise<int>>();
    {
        std::lock_guard lock(queue_lock);
        requests.push_back(promise);
    }
    queue_changed.notify_one();
    return promise->get_future().get();
}

SCENARIO(promise_left_unset) {
    std::thread worker(serve_requests);
    await_answer();
}

NAMED int load_registry() {
    raise_flag(0);
    std::lock_guard accounts(accounts_lock);
    return 1;
}

// Inlined, so that its two callers have different copies.
static inline __attribute__((always_inline)) int registry() {
    static int instance = load_registry();
    return instance;
}

NAMED void first_user() { say("registry", registry()); }
NAMED void second_user() { say("entries", registry()); }

SCENARIO(static_and_mutex) {
    spawn(heartbeat, nullptr);
    std::lock_guard accounts(accounts_lock);
    std::thread other(first_user);
    await_flag(0);
    ready();
    second_user();
}

struct Matrix {
    std::vector<double> cells = std::vector<double>(1 << 12, 1.0);
    NAMED double get(size_t index) const {
        double value = cells.at(index % cells.size());
        for (int i = 0; i < 8; i++) value = 1 / (value + 1);
        return value;
    }
};

NAMED double sum_entries(const Matrix &matrix) {
    double sum = 0;
    for (size_t i = 0; sum >= 0; i++) sum += matrix.get(i);
    return sum;
}

SCENARIO(only_slow) {
    std::thread worker(serve_requests);
    ready();
    say("sum", sum_entries(Matrix()));
}
