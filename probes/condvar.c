// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* A notify with no waiter makes no system call, so only a uprobe can show that it came first. */
#include "common.h"

struct condvar_key {
    u64 pid;
    u64 address;
};

struct use {
    u64 tid;
    u64 time;
};

struct condvar {
    struct use notify;
    struct use wait;
};

INLINE int note_use(void *ctx, bool notifies)
{
    struct thread *thread = current_thread();
    if (!thread)
        return 0;
    struct condvar_key key = {thread->pid, argument(ctx, 0)};
    struct condvar zero = {};
    struct condvar *condvar = find_or_add(CONDVARS, &key, &zero);
    if (condvar) {
        struct use *use = notifies ? &condvar->notify : &condvar->wait;
        use->time = bpf_ktime_get_ns();
        use->tid = thread->tid;
    }
    return 0;
}

int on_notify(void *ctx) { return note_use(ctx, true); }
int on_wait(void *ctx) { return note_use(ctx, false); }
