/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * What every probe uses: maps, reads of kernel structs, registers and the followed threads.
 *
 * Upper-case names that no header defines are -D flags: a map's descriptor, or a member's offset
 * from the kernel's BTF (record/ebpf/layout.py).
 */
#pragma once
#define BPF_LICENSE GPL
#include "records.h"

#define INLINE static __always_inline

/* Helpers that older releases of BCC do not declare. The numbers are the kernel's ABI. */
#define typed_current_task() (((void *(*)(void))158)())
#define cookie(ctx) (((u64(*)(void *))174)(ctx))
#define user_registers(typed_task) (((void *(*)(void *))175)(typed_task))

#define map(fd) ((void *)bpf_pseudo_fd(1, fd))
#define lookup(fd, key) bpf_map_lookup_elem(map(fd), key)
#define erase(fd, key) bpf_map_delete_elem(map(fd), key)
#define store(fd, key, value) count_if_failed(bpf_map_update_elem(map(fd), key, value, BPF_ANY))
#define find_or_add(fd, key, zero) (lookup(fd, key) ?: add_entry(map(fd), key, zero))

/* A plain load, allowed only through a pointer whose type the verifier knows. */
#define member(type, pointer, offset) (*(volatile type *)((char *)(pointer) + (offset)))

/* A load from any kernel address: slower, and 0 if the address is bad. */
#define peek(type, address, offset)                                                  \
    ({                                                                               \
        type peeked;                                                                 \
        bpf_probe_read_kernel(&peeked, sizeof peeked, (char *)(address) + (offset)); \
        peeked;                                                                      \
    })

/* The verifier allows no free arithmetic on a typed pointer, but does on a helper's copy of it. */
INLINE u64 as_number(u64 pointer)
{
    return peek(u64, &pointer, 0);
}

/* For kprobes and uprobes. `n` is a literal below ARGUMENT_REGISTERS. */
#define argument(ctx, n) member(u64, ctx, REGS_ARGUMENT##n)
#define stack_pointer(ctx) member(u64, ctx, REGS_SP)
#define return_value(ctx) member(u64, ctx, REGS_RESULT)

INLINE struct shared *shared(void)
{
    u32 only = 0;
    return lookup(SHARED, &only);
}

INLINE int count_if_failed(int error)
{
    struct shared *state = error ? shared() : NULL;
    if (state)
        __sync_fetch_and_add(&state->dropped, 1);
    return error;
}

INLINE void *add_entry(void *table, void *key, void *zero)
{
    /* Losing a race to add the same key is no failure. */
    bpf_map_update_elem(table, key, zero, BPF_NOEXIST);
    void *entry = bpf_map_lookup_elem(table, key);
    count_if_failed(!entry);
    return entry;
}

/*
 * How many followed tasks hash alike. The kernel inlines an array's look-up, so the rest of the
 * machine is turned away with no call at all.
 */
INLINE u32 *tasks_like(u64 task)
{
    u32 slot = task * 0x9e3779b97f4a7c15 >> (64 - FILTER_BITS);
    return lookup(FILTER, &slot);
}

/*
 * NULL unless the task is followed. The key is its address, which the tracepoints give for free,
 * and which outlives its tid: that changes in an exec and is freed before the last switch.
 */
INLINE struct thread *thread_of(u64 task)
{
    u32 *alike = tasks_like(task);
    return alike && *alike ? lookup(THREADS, &task) : NULL;
}

INLINE struct thread *current_thread(void)
{
    return thread_of(bpf_get_current_task());
}
