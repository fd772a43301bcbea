// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * Calls into the CUDA driver and NCCL.
 *
 * The functions named *_returns sit on return instructions. A return probe would replace the
 * return address, and so hide the callers of the very call that hangs from every debugger.
 * An entry point that ends in a jump has no such instruction, so only its start is seen.
 */
#include "common.h"

/* A cookie is four bytes: the function's number, then the positions of arguments, from 1. */
#define FIELD(ctx, n) ((cookie(ctx) >> (8 * (n))) & 0xff)
#define FUNCTION 0
#define STREAM 1
#define COMMUNICATOR 2
#define ELEMENTS 3 /* the data type comes next */

#define NO_RESULT 0xffffffff
#define SLOW_CALL_NS 1000000
#define NCCL_IN_PROGRESS 7
#define UNIQUE_ID_WORDS 16

struct key {
    u64 pid;
    u64 item;
};

INLINE u64 user_word(u64 address)
{
    u64 word;
    read_user(&word, sizeof word, (void *)address);
    return word;
}

/* At a function's entry. Position 0 is no argument. */
INLINE u64 argument_at(void *ctx, u64 position)
{
    u64 registers[8] = {
        argument(ctx, 0), argument(ctx, 1), argument(ctx, 2),
        argument(ctx, 3), argument(ctx, 4), argument(ctx, 5),
#if ARGUMENT_REGISTERS == 8
        argument(ctx, 6), argument(ctx, 7),
#endif
    };
    u64 return_address = ARGUMENT_REGISTERS == 8 ? 0 : 8;
    u64 on_stack = stack_pointer(ctx) + return_address;
    if (!position)
        return 0;
    volatile u64 index = position - 1; /* or the compiler drops the mask that the verifier needs */
    if (index < ARGUMENT_REGISTERS)
        return registers[index & 7];
    return user_word(on_stack + 8 * (index - ARGUMENT_REGISTERS));
}

/* At a return the cookie says whether the result is already in its register. */
INLINE u32 result_or(void *ctx, u32 otherwise)
{
    u32 result = return_value(ctx);
    return cookie(ctx) ? result : otherwise;
}

/* The driver */

struct driver_call {
    u64 function;
    u64 began;
    u64 ended;
    u64 stream;
    u64 result;
    u64 site; /* 0 unless its return will not be seen */
};

struct caller {
    u64 sp; /* of the latest call, and so also at its return instruction */
    u64 slow_calls;
    struct driver_call latest;
    struct driver_call slow[SLOW_CALLS];
};

INLINE int begin_call(void *ctx, u64 sp, u64 site)
{
    struct thread *thread = current_thread();
    u32 only = 0;
    void *zero = lookup(ZERO, &only);
    if (!thread || !zero)
        return 0;
    struct key key = {thread->pid, thread->tid};
    struct caller *caller = find_or_add(CALLERS, &key, zero);
    if (!caller)
        return 0;
    u64 stream = argument_at(ctx, FIELD(ctx, STREAM));
    caller->sp = sp;
    caller->latest =
        (struct driver_call){FIELD(ctx, FUNCTION), bpf_ktime_get_ns(), 0, stream, 0, site};
    return 0;
}

int driver_call(void *ctx) { return begin_call(ctx, stack_pointer(ctx), 0); }

/* The site is the caller's stack pointer and return address, which a stack walk finds too. */
int driver_jump(void *ctx)
{
    u64 sp = stack_pointer(ctx);
#if ARGUMENT_REGISTERS == 8
    return begin_call(ctx, 0, sp ^ member(u64, ctx, REGS_LINK));
#else
    return begin_call(ctx, 0, (sp + 8) ^ user_word(sp));
#endif
}

int driver_returns(void *ctx)
{
    struct thread *thread = current_thread();
    if (!thread)
        return 0;
    struct key key = {thread->pid, thread->tid};
    struct caller *caller = lookup(CALLERS, &key);
    /* The call may have begun before the attach. */
    if (!caller || caller->latest.ended || caller->sp != stack_pointer(ctx))
        return 0;
    caller->latest.result = result_or(ctx, NO_RESULT);
    caller->latest.ended = bpf_ktime_get_ns();
    if (caller->latest.ended - caller->latest.began >= SLOW_CALL_NS)
        caller->slow[caller->slow_calls++ & (SLOW_CALLS - 1)] = caller->latest;
    return 0;
}

/* NCCL */

struct collective {
    u64 number;
    u64 function;
    u64 elements;
    u64 data_type;
    u64 stream;
    u64 time;
};

struct origin {
    u64 identity; /* 0 if unknown */
    s64 rank;     /* -1 if unknown, like the size */
    s64 size;
};

struct communicator {
    struct origin origin;
    u64 closed_by;
    u64 splits;
    u64 transfers;
    u64 bcast_sp;
    u64 count;
    struct collective recent[RECENT_COLLECTIVES];
};

struct creation {
    u64 sp; /* 0 once it has returned */
    u64 handle_at;
    struct origin origin;
};

INLINE u64 mix(u64 hash, u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

INLINE struct communicator *communicator_at(u64 handle)
{
    struct thread *thread = current_thread();
    u32 only = 0;
    void *zero = lookup(ZERO, &only);
    if (!thread || !zero || !handle)
        return NULL;
    struct key key = {thread->pid, handle};
    return find_or_add(COMMUNICATORS, &key, zero);
}

int nccl_collective(void *ctx)
{
    struct communicator *comm = communicator_at(argument_at(ctx, FIELD(ctx, COMMUNICATOR)));
    if (!comm || comm->closed_by)
        return 0;
    u64 function = FIELD(ctx, FUNCTION), sp = stack_pointer(ctx);
    u64 elements = argument_at(ctx, FIELD(ctx, ELEMENTS));
    u64 data_type = (u32)argument_at(ctx, FIELD(ctx, ELEMENTS) + 1);
    u64 stream = argument_at(ctx, FIELD(ctx, STREAM));

    /* In some releases ncclBcast calls ncclBroadcast. */
    bool forwarded = function == NCCL_BROADCAST && sp <= comm->bcast_sp &&
                     comm->recent[comm->count & (RECENT_COLLECTIVES - 1)].elements == elements;
    comm->bcast_sp = function == NCCL_BCAST ? sp - (ARGUMENT_REGISTERS == 8 ? 0 : 8) : 0;
    if (forwarded)
        return 0;

    /* The number goes last, so that a reader never takes a half-written entry for a new one. */
    u64 number = comm->count + 1;
    volatile struct collective *slot = &comm->recent[number & (RECENT_COLLECTIVES - 1)];
    slot->number = 0;
    slot->function = function;
    slot->elements = elements;
    slot->data_type = data_type;
    slot->stream = stream;
    slot->time = bpf_ktime_get_ns();
    slot->number = number;
    comm->count = number;
    return 0;
}

int nccl_transfer(void *ctx)
{
    struct communicator *comm = communicator_at(argument_at(ctx, FIELD(ctx, COMMUNICATOR)));
    if (comm)
        __sync_fetch_and_add(&comm->transfers, 1);
    return 0;
}

int nccl_close(void *ctx)
{
    struct communicator *comm = communicator_at(argument(ctx, 0));
    if (comm)
        comm->closed_by = FIELD(ctx, FUNCTION);
    return 0;
}

INLINE int begin_creation(void *ctx, u64 handle_at, u64 identity, int rank, int size)
{
    struct thread *thread = current_thread();
    if (!thread)
        return 0;
    struct key key = {thread->pid, thread->tid};
    struct creation creation = {stack_pointer(ctx), handle_at, {identity, rank, size}};
    store(CREATIONS, &key, &creation);
    return 0;
}

INLINE int begin_init(void *ctx, u64 id_at, int rank)
{
    struct thread *thread = current_thread();
    u64 id[UNIQUE_ID_WORDS], hash = 1, none = 0;
    if (!thread || read_user(id, sizeof id, (void *)id_at))
        return 0;
#pragma unroll
    for (int i = 0; i < UNIQUE_ID_WORDS; i++)
        hash = mix(hash, id[i]);
    /* With NCCL_COMM_ID every communicator has the same id, so its uses are counted. */
    struct key key = {thread->pid, mix(hash, rank)};
    u64 *uses = find_or_add(ID_USES, &key, &none);
    if (!uses)
        return 0;
    return begin_creation(ctx, argument(ctx, 0), mix(hash, ++*uses) | 1, rank, argument(ctx, 1));
}

int nccl_init(void *ctx)
{
    /* The id is passed by value: on the stack on x86-64, and as a pointer to a copy on aarch64. */
#if ARGUMENT_REGISTERS == 8
    return begin_init(ctx, argument(ctx, 2), argument(ctx, 3));
#else
    return begin_init(ctx, stack_pointer(ctx) + 8, argument(ctx, 2));
#endif
}

int nccl_init_scalable(void *ctx) { return begin_init(ctx, argument(ctx, 4), argument(ctx, 2)); }

int nccl_split(void *ctx)
{
    struct communicator *parent = communicator_at(argument(ctx, 0));
    if (!parent)
        return 0;
    u64 identity = mix(mix(parent->origin.identity, ++parent->splits), (u32)argument(ctx, 1)) | 1;
    return begin_creation(ctx, argument(ctx, 3), parent->origin.identity ? identity : 0, -1, -1);
}

int nccl_creation_returns(void *ctx)
{
    struct thread *thread = current_thread();
    u32 only = 0;
    void *zero = lookup(ZERO, &only);
    if (!thread || !zero)
        return 0;
    struct key key = {thread->pid, thread->tid};
    struct creation *creation = lookup(CREATIONS, &key);
    if (!creation || creation->sp != stack_pointer(ctx))
        return 0;
    creation->sp = 0;
    u32 result = result_or(ctx, 0);
    key.item = user_word(creation->handle_at);
    if (!key.item || (result && result != NCCL_IN_PROGRESS))
        return 0;
    store(COMMUNICATORS, &key, zero); /* the address may have been another communicator's */
    struct communicator *comm = lookup(COMMUNICATORS, &key);
    if (comm)
        comm->origin = creation->origin;
    return 0;
}
