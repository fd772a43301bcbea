"""Objects that glibc has since rewritten: barriers in 2.23, condvars and rwlocks in 2.25."""

import re
import struct

from futextrace.model.state import Wait
from futextrace.waits.libc import barrier, condvar
from futextrace.waits.libc.callers import GlibcWait, glibc_wait
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.layouts import MAX_TID
from futextrace.waits.libc.owners import owner_of
from futextrace.waits.sample import Sample, SampledThread

_LIBRARY = re.compile(r"libpthread-2\.(\d+)\.so")
_CONDVAR_FUTEX = 4
_RWLOCK_FUTEXES = {"read": 8, "write": 12}


def _minor_version(sample: Sample) -> int | None:
    found = filter(None, map(_LIBRARY.fullmatch, sample.process.library_names))
    return next((int(each[1]) for each in found), None)


def decode(thread: SampledThread) -> Wait | None:
    inside, minor = glibc_wait(thread), thread.sample.once(_minor_version)
    # Each object also has a bare lock of its own, and a condvar takes its mutex again.
    if inside is None or minor is None or minor >= 25 or inside.through("lll_lock", "cond_lock"):
        return None
    if inside.through(*condvar.NAMES):
        # Timeouts move all its counters too, so it has no version.
        return condvar.wait_on(thread, inside, inside.call.address - _CONDVAR_FUTEX, None)
    if inside.through("rwlock"):
        return _rwlock(thread, inside)
    if inside.through("barrier_wait") and minor < 23:
        start = inside.call.address
        event, left, needed = struct.unpack("I4xII", thread.sample.process.memory.read(start, 16))
        return barrier.wait_on(thread, start, needed - left, needed, event)
    return None


def _rwlock(thread: SampledThread, inside: GlibcWait) -> Wait | None:
    process, side = thread.sample.process, "write" if inside.through("wrlock") else "read"
    start = inside.call.address - _RWLOCK_FUTEXES[side]
    readers, writer = struct.unpack("4xI16xI", process.memory.read(start, 28))
    if start % 8 or max(readers, writer) > MAX_TID or (readers and writer):
        return None
    return Wait(
        f"rwlock-{side}",
        "lock",
        process.memory_key(start),
        label(process, "rwlock", start),
        (owner_of(thread, start, writer),) if writer else (),
        timeout=inside.call.timeout,
        facts={"readers": readers} if readers else {},
    )
