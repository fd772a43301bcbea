/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Who ended a wait, and the bookkeeping when one ends. */
#pragma once
#include "tasks.h"

#define MILLISECOND 1000000ULL
#define LONG_WAIT (50 * MILLISECOND)
#define REPORT_INTERVAL (1000 * MILLISECOND)
#define REPEATED_TIMEOUT_INTERVAL (60000 * MILLISECOND)

#define EINTR 4
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516
#define S_IFMT 0170000
#define S_IFSOCK 0140000

/* Which of the kernel's two kinds of timer this CPU is running. */
struct timers {
    u32 precise;
    u32 coarse;
};

INLINE struct timers *cpu_timers(void)
{
    u32 only = 0;
    return lookup(TIMERS, &only);
}

INLINE u32 kind_of_syscall(u32 number)
{
    u32 *kind = lookup(SYSCALL_KINDS, &number);
    return kind ? *kind : CALL_OTHER;
}

/* Interrupts that arrive in a system call, and deferred network work, run on a separate stack. */
INLINE bool on_task_stack(void *ctx, void *registers)
{
    struct shared *state = shared();
    u64 depth = (char *)registers - (char *)ctx;
    return state && depth < state->stack_bytes;
}

/* Whether this is the delivery of a local packet that the current task's system call sent. */
INLINE bool delivers_own_packet(u32 kind, void *registers)
{
    struct timers *timers = cpu_timers();
    if (!timers || timers->precise || timers->coarse)
        return false;
    if (kind != CALL_DESCRIPTOR)
        return kind == CALL_SOCKET;
    u64 inode = inode_of_descriptor(member(u64, registers, REGS_SYSCALL_ARG0));
    return (peek(u16, inode, INODE_MODE) & S_IFMT) == S_IFSOCK;
}

/* The call is over and the thread is acting on a signal, which can stop or kill its siblings. */
INLINE bool was_interrupted(void *registers)
{
    s64 error = -member(u64, registers, REGS_RESULT);
    return error == EINTR || (error >= ERESTARTSYS && error <= ERESTART_RESTARTBLOCK);
}

enum cause { BY_NO_THREAD, BY_FUTEX, BY_OTHER_CALL };

/*
 * A timer or a device wakes its sleeper in the name of whichever task it interrupted, and a signal
 * hands nothing over. Neither makes the current task the waker.
 */
INLINE enum cause cause_of_wakeup(void *ctx, struct call *wait)
{
    void *current = typed_current_task();
    u32 flags = member(u32, current, TASK_FLAGS);
    if (flags & PF_KTHREAD)
        return BY_NO_THREAD;

    void *registers = user_registers(current);
    s32 number = read_syscall_number(member, registers);
    u32 kind = kind_of_syscall(number);
    u32 wait_kind = kind_of_syscall(wait->number);
    if (!on_task_stack(ctx, registers)) {
        bool can_receive = wait_kind != CALL_FUTEX && wait_kind != CALL_SLEEP;
        return can_receive && delivers_own_packet(kind, registers) ? BY_OTHER_CALL : BY_NO_THREAD;
    }
    if (flags & PF_EXITING) {
        /* It wakes its joiner and frees robust locks while it has memory. SIGCHLD comes later. */
        if (wait_kind == CALL_FUTEX)
            return peek(u64, current, TASK_MM) ? BY_FUTEX : BY_NO_THREAD;
        return wait_kind == CALL_SLEEP ? BY_NO_THREAD : BY_OTHER_CALL;
    }
    if (number < 0 || kind == CALL_SIGNAL || was_interrupted(registers) || wait_kind == CALL_SLEEP)
        return BY_NO_THREAD;
    if (kind == CALL_FUTEX)
        return wait_kind == CALL_FUTEX || wait->number == NR_RESTART_SYSCALL ? BY_FUTEX
                                                                             : BY_NO_THREAD;
    return wait_kind == CALL_FUTEX ? BY_NO_THREAD : BY_OTHER_CALL;
}

/* After a stop, a timed wait goes on as restart_syscall, from the same stack. */
INLINE void undo_restart(struct thread *thread)
{
    if (thread->call.number != NR_RESTART_SYSCALL)
        return;
    struct call *previous = &thread->recent[(thread->waits - 1) % RECENT_WAITS].call;
    if (previous->sp == thread->call.sp)
        thread->call.number = previous->number;
}

INLINE void count_futex_wakeup(struct thread *waiter, u32 waker, u64 now)
{
    bool timed = waiter->call.args[3];
    struct wakeup_key key = {waiter->pid, waiter->tid, waiter->call.sp, waker, timed};
    struct wakeups zero = {};
    struct wakeups *wakeups = find_or_add(WAKEUPS, &key, &zero);
    if (wakeups) {
        wakeups->address = waiter->call.args[0];
        wakeups->last = now;
        wakeups->count++;
    }
}

INLINE void report_long_wait(struct thread *thread, struct wait *wait, bool woken)
{
    bool polling = !woken && wait->call.sp == thread->reported_sp;
    u64 interval = polling ? REPEATED_TIMEOUT_INTERVAL : REPORT_INTERVAL;
    if (wait->ended - thread->reported_at < interval)
        return;
    thread->reported_at = wait->ended;
    thread->reported_sp = woken ? 0 : wait->call.sp;

    struct long_wait record = {.wait = *wait};
    fill_header(&record.header, LONG_WAIT_RECORD, thread);
    submit(&record, false);
}

/* The kernel holds the waiter's pi_lock, so its counters need no atomic operations. */
INLINE void end_wait(struct thread *thread, u32 waker, bool woken, u64 now)
{
    struct wait *wait = &thread->recent[thread->waits % RECENT_WAITS];
    u64 since = *(volatile u64 *)&thread->since;
    wait->call = thread->call;
    wait->began = since && since < now ? since : now;
    wait->ended = now;
    wait->waker = waker;
    thread->since = 0;
    thread->waits++;
    thread->woken += woken;
    thread->blocked += now - wait->began;
    if (now - wait->began >= LONG_WAIT)
        report_long_wait(thread, wait, woken);
}
