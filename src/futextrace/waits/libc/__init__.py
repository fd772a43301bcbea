"""Waits in the C library. Other native runtimes use its helpers for stacks and labels."""

from futextrace.waits.libc import (
    barrier,
    condvar,
    internal_locks,
    join,
    musl,
    mutex,
    old_glibc,
    once,
    rwlock,
    semaphore,
    spinlock,
)
from futextrace.waits.runtime import Level, Runtime

# Named waits come before nameless ones.
RUNTIME = Runtime(
    "libc",
    Level.NATIVE,
    (
        spinlock.decode,
        musl.decode,
        old_glibc.decode,
        rwlock.decode,
        barrier.decode,
        condvar.decode,
        join.decode,
        mutex.decode,
        semaphore.decode,
        once.decode,
        internal_locks.decode_stdio,
        internal_locks.decode_bare,
    ),
)
