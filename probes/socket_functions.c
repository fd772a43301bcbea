// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * Traffic on kernels with no socket tracepoints, from each protocol's
 * sendmsg(socket, message, size) and recvmsg(socket, message, size, flags).
 */
#include "traffic.h"

/* With fexit, the context is the function's arguments and then its result. */
#define word(ctx, n) member(u64, ctx, (n) * sizeof(u64))

INLINE int count(u64 socket, enum direction direction, s32 length, u32 flags)
{
    struct thread *thread = current_thread();
    /* The round trip through a helper makes a number of a typed pointer. */
    if (thread)
        count_traffic(thread, peek(u64, &socket, 0), direction, length, flags);
    return 0;
}

int after_send(void *ctx) { return count(word(ctx, 0), SENT, word(ctx, 3), 0); }
int after_receive(void *ctx) { return count(word(ctx, 0), RECEIVED, word(ctx, 4), word(ctx, 3)); }

/* A kretprobe cannot see the arguments, so a kprobe keeps them. */
struct arguments {
    u64 socket;
    u64 flags;
};

int on_call(void *ctx)
{
    u64 task = bpf_get_current_task();
    if (!thread_of(task))
        return 0;
    /* The kernel tracks few returns at once, and skips the rest: then the last call is still here. */
    count_if_failed(lookup(CALLS, &task) != NULL);
    struct arguments arguments = {argument(ctx, 0), argument(ctx, 3)};
    store(CALLS, &task, &arguments);
    return 0;
}

INLINE int on_return(void *ctx, enum direction direction)
{
    u64 task = bpf_get_current_task();
    struct arguments *arguments = lookup(CALLS, &task);
    if (arguments) {
        count(arguments->socket, direction, return_value(ctx), arguments->flags);
        erase(CALLS, &task);
    }
    return 0;
}

int on_send_return(void *ctx) { return on_return(ctx, SENT); }
int on_receive_return(void *ctx) { return on_return(ctx, RECEIVED); }
