/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * What every probe uses: maps, reads of kernel structs, registers and the followed threads.
 *
 * The compiled code fits every kernel of an architecture. A map, or an offset from the kernel's BTF
 * (record/ebpf/layout.py), is left as a numbered slot in the instruction that uses it, and
 * record/ebpf/programs.py fills the slots in at load. Other upper-case names that no header defines
 * are that module's -D flags.
 */
#pragma once
#define BPF_LICENSE GPL
#include "records.h"

#define INLINE static __always_inline

/*
 * Helpers that older releases of BCC do not declare, or that BCC swaps for others according to the
 * kernel that it runs on. The numbers are the kernel's ABI. They are variables because BCC 0.18
 * aborts on a call through a cast.
 */
static long (*read_user)(void *to, u32 size, const void *from) = (void *)112;
static long (*read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static void *(*typed_current_task)(void) = (void *)158;
static u64 (*cookie)(void *ctx) = (void *)174;
static void *(*user_registers)(void *typed_task) = (void *)175;

#define map(name) ((void *)bpf_pseudo_fd(1, SLOT_##name))
#define lookup(name, key) bpf_map_lookup_elem(map(name), key)
#define erase(name, key) bpf_map_delete_elem(map(name), key)
#define store(name, key, value) count_if_failed(bpf_map_update_elem(map(name), key, value, BPF_ANY))
#define find_or_add(name, key, zero) (lookup(name, key) ?: add_entry(map(name), key, zero))

/* Assembly, so that the compiler cannot fold a slot's number into other arithmetic. */
#define with_slot(value, sign, name)                                                \
    ({                                                                              \
        u64 operand = (u64)(value);                                                 \
        asm("%0 " sign " %1" : "+r"(operand) : "i"(IMMEDIATE_SLOTS + SLOT_##name)); \
        operand;                                                                    \
    })
#define plus(value, name) with_slot(value, "+=", name)
#define minus(value, name) with_slot(value, "-=", name)
#define times(value, name) with_slot(value, "*=", name)

/* A plain load of a u32 or u64, allowed only through a pointer whose type the verifier knows. */
#define member(type, pointer, name)                           \
    ({                                                        \
        u64 loaded;                                           \
        asm("%0 = *(" #type " *)(%1 + %2)"                    \
            : "=r"(loaded)                                    \
            : "r"(pointer), "i"(OFFSET_SLOTS + SLOT_##name)); \
        (type) loaded;                                        \
    })

/* A load from any kernel address: slower, and 0 if the address is bad. */
#define peek_at(type, address)                                  \
    ({                                                          \
        type peeked;                                            \
        read_kernel(&peeked, sizeof peeked, (void *)(address)); \
        peeked;                                                 \
    })
#define peek(type, address, name) peek_at(type, plus(address, name))

/* A tracepoint's arguments. With fexit, a function's arguments and then its result. */
#define traced(ctx, n) (((volatile u64 *)(ctx))[n])

/* The verifier allows no free arithmetic on a typed pointer, but does on a helper's copy of it. */
INLINE u64 as_number(u64 pointer)
{
    return peek_at(u64, &pointer);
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
