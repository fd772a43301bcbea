// Two nodes greet each other at start-up. With "skip", the handler drops the greeting on an early
// return, without counting it or signalling. Without, both start up and wait for a command.
#include <arpa/inet.h>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <unistd.h>

static std::mutex guard;
static std::condition_variable all_greeted;
static int greetings;
static bool skip;

__attribute__((noinline)) void handle_greeting(const char *) {
    std::lock_guard<std::mutex> lock(guard);
    if (skip) return;
    greetings++;
    all_greeted.notify_all();
}

__attribute__((noinline)) void poll_network(int fd) {
    char message[32];
    while (recv(fd, message, sizeof message, MSG_WAITALL) > 0) handle_greeting(message);
}

__attribute__((noinline)) void wait_for_peers() {
    std::unique_lock<std::mutex> lock(guard);
    all_greeted.wait(lock, [] { return greetings == 1; });
}

__attribute__((noinline)) void log_statistics() {
    for (;;) usleep(100000);
}

int main(int, char **argv) {
    skip = !strcmp(argv[1], "skip");
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    bind(listener, (sockaddr *)&address, size);
    listen(listener, 1);
    getsockname(listener, (sockaddr *)&address, &size);
    puts("ready");
    fflush(stdout);
    for (char line[8]; !fgets(line, sizeof line, stdin);) pause();

    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fork()) fd = accept(listener, nullptr, nullptr);
    else connect(fd, (sockaddr *)&address, size);
    std::thread(poll_network, fd).detach();
    std::thread(log_statistics).detach();
    char greeting[32] = "hello";
    send(fd, greeting, sizeof greeting, 0);
    wait_for_peers();
    puts("started");
    fflush(stdout);
    for (char line[8]; !fgets(line, sizeof line, stdin);) pause();
}
