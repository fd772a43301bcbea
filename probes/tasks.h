/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Reading tasks, starting to follow them, and sending records about them. */
#pragma once
#include "common.h"

#define TASK_INTERRUPTIBLE 0x1
#define TASK_DEAD 0x80
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define SIGNAL_GROUP_EXIT 0x4

#define RING_NO_WAKEUP 1
#define RING_FORCE_WAKEUP 2

/* The task's tid in futextrace's pid namespace, or 0 if it has none there. */
INLINE u32 visible_tid(u64 task)
{
    struct shared *state = shared();
    u64 pid = peek(u64, task, TASK_THREAD_PID);
    if (!state || !pid || peek(u32, pid, PID_LEVEL) < state->pid_level)
        return 0;
    pid += times(state->pid_level, SIZE_UPID);
    return peek(u64, pid, PID_FIRST_NS) == state->pid_namespace ? peek(u32, pid, PID_FIRST_NR) : 0;
}

INLINE u32 visible_pid(u64 task)
{
    return visible_tid(peek(u64, task, TASK_GROUP_LEADER));
}

/* The inode behind one of the current task's descriptors, or 0. */
INLINE u64 inode_of_descriptor(u32 fd)
{
    u64 table = peek(u64, peek(u64, bpf_get_current_task(), TASK_FILES), FILES_FDT);
    if (fd >= peek(u32, table, FDTABLE_MAX_FDS))
        return 0;
    u64 file = peek_at(u64, peek(u64, table, FDTABLE_FD) + (u64)fd * sizeof(u64));
    return peek(u64, file, FILE_INODE);
}

/* `read` is `member` or `peek`. Gives the number, which is negative outside a system call. */
#define read_call(call, read, registers)                                     \
    ({                                                                       \
        s64 number = (call)->number = read_syscall_number(read, registers);  \
        (call)->sp = read(u64, registers, REGS_SP);                          \
        (call)->args[0] = read(u64, registers, REGS_SYSCALL_ARG0);           \
        (call)->args[1] = read(u64, registers, REGS_SYSCALL_ARG1);           \
        (call)->args[2] = read(u64, registers, REGS_SYSCALL_ARG2);           \
        (call)->args[3] = read(u64, registers, REGS_SYSCALL_ARG3);           \
        (call)->args[4] = read(u64, registers, REGS_SYSCALL_ARG4);           \
        number;                                                              \
    })
#define read_syscall_number(read, registers) ((s32)read(u32, registers, REGS_SYSCALL))

INLINE u64 stack_size(void)
{
    void *current = typed_current_task();
    return as_number((u64)user_registers(current)) - peek(u64, current, TASK_STACK);
}

/* Whether the task sleeps, or is about to, in a system call; if so, fills in `call`. */
INLINE bool peek_waiting_call(u64 task, struct call *call)
{
    struct shared *state = shared();
    if (!state || !(peek(u32, task, TASK_STATE) & TASK_INTERRUPTIBLE))
        return false;
    u64 registers = peek(u64, task, TASK_STACK) + state->stack_bytes;
    return read_call(call, peek, registers) >= 0;
}

INLINE struct thread *start_following(u64 task)
{
    u32 only = 0;
    struct thread *zero = lookup(BLANK_THREAD, &only); /* too big for the stack */
    struct thread *thread = zero ? add_entry(map(THREADS), &task, zero) : NULL;
    u32 *alike = tasks_like(task);
    if (thread && alike) {
        thread->pid = visible_pid(task);
        thread->tid = visible_tid(task);
        __sync_fetch_and_add(alike, 1);
    }
    return thread;
}

INLINE void stop_following(u64 task)
{
    u32 *alike = tasks_like(task);
    if (alike && erase(THREADS, &task) == 0)
        __sync_fetch_and_add(alike, -1);
}

INLINE void fill_header(struct header *header, u64 kind, struct thread *thread)
{
    header->kind = kind;
    header->time = bpf_ktime_get_ns();
    header->pid = thread->pid;
    header->tid = thread->tid;
}

/* Waking the recorder costs the job an interrupt, so most records wait for its next round. */
INLINE u64 wakeup_flag(bool urgent)
{
    u64 unread = bpf_ringbuf_query(map(RING), 0);
    bool filling = (s64)minus(unread, RING_WAKEUP_BYTES) > 0;
    return urgent || filling ? RING_FORCE_WAKEUP : RING_NO_WAKEUP;
}

#define submit(record, urgent) \
    count_if_failed(bpf_ringbuf_output(map(RING), record, sizeof *(record), wakeup_flag(urgent)))
