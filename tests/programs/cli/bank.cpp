// Usage: bank deadlock|idle|contended. It deadlocks after reading a line.
#include <barrier>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define NAMED __attribute__((noipa))

std::mutex checking, savings, queue_lock;
std::condition_variable work_arrived;
std::barrier both_hold_one(2);
volatile long balance;

NAMED void deposit() {
    std::lock_guard first(checking);
    both_hold_one.arrive_and_wait();
    std::lock_guard second(savings);
}

NAMED void withdraw() {
    std::lock_guard first(savings);
    both_hold_one.arrive_and_wait();
    std::lock_guard second(checking);
}

NAMED void await_work() {
    std::unique_lock lock(queue_lock);
    for (;;)
        work_arrived.wait(lock);
}

NAMED void count_money() {
    for (;;) {
        {
            std::lock_guard lock(checking);
            for (int coin = 0; coin < 2000; coin++)
                balance = balance + 1;
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
        std::this_thread::yield();
    }
}

int main(int, char **argv) {
    std::string mode = argv[1];
    std::vector<std::thread> threads;
    for (int worker = 0; worker < 6; worker++)
        threads.emplace_back(mode == "contended" ? count_money : await_work);
    puts("ready");
    fflush(stdout);
    getchar();
    if (mode == "deadlock") {
        threads.emplace_back(deposit);
        threads.emplace_back(withdraw);
    }
    threads.back().join();
}
