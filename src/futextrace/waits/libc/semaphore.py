"""POSIX semaphores."""

import struct

from futextrace.model.state import Wait
from futextrace.waits.kernel import futex
from futextrace.waits.libc.callers import glibc_wait
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.layouts import MAX_TID
from futextrace.waits.sample import SampledThread


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    if inside is None or inside.through("cond_", "rwlock"):
        return None
    process, call = thread.sample.process, inside.call
    if call.command != futex.WAIT_BITSET or call.value or call.address % 8:
        return None
    waiters, sharing = struct.unpack("4xII", process.memory.read(call.address, 12))
    if not 0 < waiters <= MAX_TID or sharing != (0 if call.private else futex.PRIVATE):
        return None
    key, name = process.memory_key(call.address), label(process, "semaphore", call.address)
    return Wait("semaphore", "signal", key, name, timeout=call.timeout)
