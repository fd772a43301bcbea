/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * What the probes share with user space. record/ebpf/records.py is the other side, and passes the
 * sizes and constants that it expects. Ids are those of futextrace's pid namespace, and times are
 * nanoseconds on the kernel's monotonic clock.
 */
#pragma once

struct shared {
    u64 dropped;
    u64 now;           /* when `calibrate` last ran */
    u64 pid_namespace; /* futextrace's: its address and its depth */
    u64 stack_bytes;   /* from the bottom of a kernel stack to the user registers at its top */
    u32 pid_level;
    u32 own_pid;
};

struct call {
    u64 args[5];
    u64 sp;
    s64 number;
};

struct wait {
    struct call call;
    u64 began;
    u64 ended;
    u64 waker; /* 0: no thread that we can see */
};

struct thread {
    u32 pid;
    u32 tid;
    u64 waits;
    u64 woken;
    u64 wakes;
    u64 blocked;
    u64 last_wake;
    u64 since; /* 0 unless it sleeps, in `call` */
    u64 reported_at;
    u64 reported_sp; /* of the last long wait sent to user space */
    struct call call;
    struct wait recent[RECENT_WAITS]; /* the next goes at waits % RECENT_WAITS */
};

struct wakeup_key {
    u32 pid;
    u32 tid;
    u64 sp;
    u32 waker;
    u32 timed; /* CPython waits for a lock and then for the GIL at one depth of its stack */
};

struct wakeups {
    u64 count;
    u64 last;
    u64 address;
};

struct traffic_key {
    u32 pid;
    u32 tid;
    u64 inode;
};

struct flow {
    u64 bytes;
    u64 calls;
    u64 last;
};

struct traffic {
    struct flow sent;
    struct flow received;
};

/* The start of every record in the ring buffer. */
struct header {
    u64 kind;
    u64 time;
    u32 pid;
    u32 tid;
};

struct long_wait {
    struct header header;
    struct wait wait;
};

struct lifecycle {
    struct header header;
    u32 parent_pid;
    u32 parent_tid;
    u64 status;
    u64 started; /* tells processes with one pid apart */
    char name[16];
};

struct last_totals {
    struct header header;
    struct thread thread;
};

_Static_assert(sizeof(struct shared) == SIZE_SHARED, "struct shared");
_Static_assert(sizeof(struct wait) == SIZE_WAIT, "struct wait");
_Static_assert(sizeof(struct thread) == SIZE_THREAD, "struct thread");
_Static_assert(sizeof(struct header) == SIZE_HEADER, "struct header");
_Static_assert(sizeof(struct lifecycle) == SIZE_HEADER + SIZE_LIFECYCLE, "struct lifecycle");
