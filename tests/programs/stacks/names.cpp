// Blocks under functions whose names are hard to shorten.
#include <cstdio>
#include <string>
#include <unistd.h>

namespace bank {
int open_accounts = 3;

template <typename T> struct Ledger {
    template <typename F> [[gnu::noipa]] std::string apply(F function, const T &) const {
        function(1);
        return "done";
    }
};
} // namespace bank

namespace {
struct Sleeper {
    [[gnu::noipa]] void operator()(int) const {
        std::printf("ready %p\n", &bank::open_accounts);
        std::fflush(stdout);
        for (;;) pause();
    }
};
} // namespace

int main() { return bank::Ledger<long>().apply(Sleeper(), 2).size(); }
