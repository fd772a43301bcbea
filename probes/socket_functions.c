// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * Traffic on kernels with no socket tracepoints, from each protocol's
 * sendmsg(socket, message, size) and recvmsg(socket, message, size, flags).
 */
#include "traffic.h"

/*
 * A sequenced packet is received by a function of its own, which calls the one for datagrams
 * unless the compiler has inlined that. Both are probed, and it must count once.
 */
INLINE bool is_sequenced(u64 socket)
{
    return peek(u16, socket, SOCKET_TYPE) == SOCK_SEQPACKET;
}

int after_send(void *ctx)
{
    struct thread *thread = current_thread();
    if (thread)
        count_traffic(thread, as_number(traced(ctx, 0)), SENT, traced(ctx, 3), 0);
    return 0;
}

INLINE int count_received(void *ctx, bool sequenced)
{
    struct thread *thread = current_thread();
    u64 socket = thread ? as_number(traced(ctx, 0)) : 0;
    if (thread && is_sequenced(socket) == sequenced)
        count_traffic(thread, socket, RECEIVED, traced(ctx, 4), traced(ctx, 3));
    return 0;
}

int after_receive(void *ctx) { return count_received(ctx, false); }
int after_sequenced(void *ctx) { return count_received(ctx, true); }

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
    struct arguments arguments = {argument(ctx, 0), argument(ctx, 3)};
    /* The kernel follows few returns at once. If it skipped one, that call is still here. */
    if (lookup(CALLS, &task) && !is_sequenced(arguments.socket))
        count_if_failed(true);
    store(CALLS, &task, &arguments);
    return 0;
}

INLINE int on_return(void *ctx, enum direction direction)
{
    u64 task = bpf_get_current_task();
    struct arguments *arguments = lookup(CALLS, &task);
    struct thread *thread = arguments ? thread_of(task) : NULL;
    if (arguments && thread) {
        count_traffic(thread, arguments->socket, direction, return_value(ctx), arguments->flags);
        erase(CALLS, &task);
    }
    return 0;
}

int on_send_return(void *ctx) { return on_return(ctx, SENT); }
int on_receive_return(void *ctx) { return on_return(ctx, RECEIVED); }
