// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * The probes that always run. They hang on the scheduler and on sockets, not on system calls, so a
 * call that does not block costs nothing, and a task that is not followed costs a failed look-up.
 */
#include "traffic.h"
#include "waits.h"

/* Run by futextrace on itself: learns its pid namespace, and reads the kernel's clock. */
int calibrate(void *ctx)
{
    struct shared *state = shared();
    if (!state)
        return 0;
    u64 task = bpf_get_current_task();
    u64 pid = peek(u64, task, TASK_THREAD_PID);
    u32 level = peek(u32, pid, PID_LEVEL);
    state->pid_level = level;
    state->pid_namespace = peek(u64, pid + times(level, SIZE_UPID), PID_FIRST_NS);
    state->own_pid = visible_pid(task);
    state->now = bpf_ktime_get_ns();
    state->stack_bytes = stack_size();
    return 0;
}

/* Run by futextrace with a descriptor of /proc/PID/task/TID. Returns whether the thread is new. */
int adopt(void *ctx)
{
    u64 inode = inode_of_descriptor(traced(ctx, 0));
    u64 first_link = peek(u64, peek(u64, inode, PROC_INODE_PID), PID_TASKS);
    u64 task = minus(first_link, TASK_PID_LINKS);
    if (!first_link || thread_of(task) || peek(u32, task, TASK_FLAGS) & (PF_KTHREAD | PF_EXITING))
        return 0;
    struct thread *thread = start_following(task);
    if (!thread)
        return 0;

    struct call call;
    if (peek_waiting_call(task, &call) && !thread->since) {
        thread->call = call;
        thread->since = bpf_ktime_get_ns();
        if (!(peek(u32, task, TASK_STATE) & TASK_INTERRUPTIBLE))
            thread->since = 0;
    }
    /* If it has just begun to exit, its last switch may be past, and nothing would forget it. */
    if (peek(u32, task, TASK_FLAGS) & PF_EXITING)
        stop_following(task);
    return 1;
}

INLINE void forget(u64 task, struct thread *thread)
{
    struct last_totals *record = bpf_ringbuf_reserve(map(RING), sizeof *record, 0);
    count_if_failed(!record);
    if (record) {
        fill_header(&record->header, LAST_TOTALS_RECORD, thread);
        read_kernel(&record->thread, sizeof *thread, thread);
        bpf_ringbuf_submit(record, wakeup_flag(false));
    }
    stop_following(task);
}

/* sched_switch(preempted, previous, next) */
int on_switch(void *ctx)
{
    /* A wake-up can come just before the switch out, which then starts a wait that is over. */
    struct thread *thread = thread_of(traced(ctx, 2));
    if (thread)
        thread->since = 0;

    if ((u8)traced(ctx, 0))
        return 0;
    u64 task = traced(ctx, 1);
    thread = thread_of(task);
    if (!thread)
        return 0;
    void *current = typed_current_task();
    u32 state = member(u32, current, TASK_STATE);
    if (state & TASK_INTERRUPTIBLE) {
        void *registers = user_registers(current);
        if (read_call(&thread->call, member, registers) >= 0)
            thread->since = bpf_ktime_get_ns();
    } else if (state & TASK_DEAD) {
        forget(task, thread);
    }
    return 0;
}

/* sched_waking(task), in the waker's context */
int on_waking(void *ctx)
{
    u64 task = traced(ctx, 0);
    struct thread *waiter = thread_of(task);
    if (!waiter)
        return 0;
    /* With no `since` it is still on its CPU, or sleeps for the kernel's own reasons. */
    if (!waiter->since && !peek_waiting_call(task, &waiter->call))
        return 0;
    undo_restart(waiter);

    u64 now = bpf_ktime_get_ns();
    u64 current = bpf_get_current_task();
    enum cause cause = current == task ? BY_NO_THREAD : cause_of_wakeup(ctx, &waiter->call);
    u32 waker_tid = 0;
    if (cause != BY_NO_THREAD) {
        struct thread *waker = thread_of(current);
        if (waker) {
            waker_tid = waker->tid;
            waker->last_wake = now;
            waker->wakes++;
        } else {
            waker_tid = visible_tid(current);
        }
    }
    if (cause == BY_FUTEX && waker_tid)
        count_futex_wakeup(waiter, waker_tid, now);
    end_wait(waiter, waker_tid, cause != BY_NO_THREAD, now);
    return 0;
}

#define set_timer(which, running)             \
    ({                                        \
        struct timers *timers = cpu_timers(); \
        if (timers)                           \
            timers->which = running;          \
        0;                                    \
    })

int on_precise_timer(void *ctx) { return set_timer(precise, true); }
int after_precise_timer(void *ctx) { return set_timer(precise, false); }
int on_coarse_timer(void *ctx) { return set_timer(coarse, true); }
int after_coarse_timer(void *ctx) { return set_timer(coarse, false); }

/* sched_process_fork(parent, child), before the child first runs */
int on_fork(void *ctx)
{
    struct thread *parent = thread_of(traced(ctx, 0));
    struct thread *child = parent ? start_following(traced(ctx, 1)) : NULL;
    if (!parent || !child)
        return 0;
    struct lifecycle record = {.parent_pid = parent->pid, .parent_tid = parent->tid};
    fill_header(&record.header, SPAWNED_RECORD, child);
    submit(&record, child->pid == child->tid);
    return 0;
}

/* sched_process_exec */
int on_exec(void *ctx)
{
    struct thread *thread = current_thread();
    if (!thread)
        return 0;
    thread->tid = thread->pid; /* whichever thread calls exec becomes the main one */
    struct lifecycle record = {};
    fill_header(&record.header, EXECUTED_RECORD, thread);
    bpf_get_current_comm(record.name, sizeof record.name);
    submit(&record, true);
    return 0;
}

/* sched_process_exit, before the parent can know */
int on_exit(void *ctx)
{
    u64 task = bpf_get_current_task();
    struct thread *thread = thread_of(task);
    if (!thread)
        return 0;
    u64 signal = peek(u64, task, TASK_SIGNAL);
    bool whole_group = peek(u32, signal, SIGNAL_FLAGS) & SIGNAL_GROUP_EXIT;
    bool last = peek(u32, signal, SIGNAL_LIVE) == 0;
    if (whole_group && !last)
        return 0; /* the process's record will speak for it */

    struct lifecycle record = {};
    fill_header(&record.header, last ? PROCESS_EXITED_RECORD : THREAD_EXITED_RECORD, thread);
    u64 named = last ? peek(u64, task, TASK_GROUP_LEADER) : task;
    read_kernel(record.name, sizeof record.name, (void *)plus(named, TASK_COMM));
    record.started = peek(u64, named, TASK_START_TIME);
    record.status = whole_group ? peek(u32, signal, SIGNAL_EXIT_CODE)
                                : peek(u32, task, TASK_EXIT_CODE);
    if (last)
        record.parent_pid = visible_pid(peek(u64, task, TASK_REAL_PARENT));
    submit(&record, last);
    return 0;
}

INLINE int on_socket_tracepoint(void *ctx, enum direction direction)
{
    s32 length = traced(ctx, 1);
    struct thread *thread = length >= 0 ? current_thread() : NULL;
    if (thread)
        count_traffic(thread, peek(u64, traced(ctx, 0), SOCK_SOCKET), direction, length,
                      traced(ctx, 2));
    return 0;
}

/* sock_send_length(sk, length, flags) and sock_recv_length(sk, length, flags) */
int on_sent(void *ctx) { return on_socket_tracepoint(ctx, SENT); }
int on_received(void *ctx) { return on_socket_tracepoint(ctx, RECEIVED); }
