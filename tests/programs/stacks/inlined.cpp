// Two threads lock two accounts in opposite orders. At -O2 none of this has a frame of its own.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>

#define INLINED inline __attribute__((always_inline))

namespace bank {
struct Account {
    long balance;
    std::mutex lock;
};
struct Branch {
    int number;
    Account accounts[2][3];
} branch;
std::atomic<int> holding;

INLINED void deposit(Account &to) {
    std::lock_guard<std::mutex> held(to.lock); // deposit waits here
    to.balance++;
}

static INLINED void transfer(Account &from, Account &to) {
    std::lock_guard<std::mutex> held(from.lock);
    if (++holding == 2) std::puts("ready"), std::fflush(stdout);
    while (holding < 2) std::this_thread::yield();
    deposit(to); // transfer waits here
}
} // namespace bank

int main() {
    auto &accounts = bank::branch.accounts;
    std::thread other([&] { bank::transfer(accounts[1][2], accounts[0][0]); });
    bank::transfer(accounts[0][0], accounts[1][2]); // main waits here
    other.join();
}
