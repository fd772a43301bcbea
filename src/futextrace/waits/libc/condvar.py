"""Condition variables. A stuck one has the same bytes as an idle one, so there is no owner."""

import struct
import zlib

from futextrace.model.state import Wait
from futextrace.waits.kernel import futex
from futextrace.waits.libc.callers import GlibcWait, frame_holds, glibc_wait
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.layouts import NEW_CONDVAR, OLD_CONDVAR
from futextrace.waits.sample import SampledThread

NAMES = ("cond_wait", "cond_timedwait", "cond_clockwait")
_WAITER_SHIFT = 3
_MAX_SEQUENCE = 1 << 44  # waits, ever: far beyond any real count, and below most pointers


def version_if_valid(data: bytes, layout: dict[str, int], group: int) -> int | None:
    """A number that notifications change and timeouts do not; None if the words do not fit.

    Waiters join one of two groups. The groups swap, and the first shrinks, only on a notification.
    """
    sequence, first_start = struct.unpack_from("QQ", data)
    waiters = struct.unpack_from("I", data, layout["wrefs"])[0] >> _WAITER_SHIFT
    if "g_refs" in layout:
        first_start >>= 1
        if not 0 < struct.unpack_from("II", data, layout["g_refs"])[group] >> 1 <= waiters:
            return None
    if not (waiters and first_start < sequence >> 1 < _MAX_SEQUENCE):
        return None
    first_group = ~sequence & 1
    first_size = struct.unpack_from("II", data, layout["g_size"])[first_group]
    return zlib.crc32(struct.pack("QII", first_start, first_group, first_size))


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    if inside is None or not inside.through(*NAMES):
        return None
    # Up to 2.32 a wait with no timeout is a plain one, as is the wait for the mutex afterwards.
    if inside.call.command != futex.WAIT_BITSET and inside.call.value:
        return None
    process, address = thread.sample.process, inside.call.address
    signals, group = address & ~7, address >> 2 & 1
    versions = {}
    for layout in (NEW_CONDVAR, OLD_CONDVAR):
        start = signals - layout["g_signals"]
        if process.mapping_at(start):
            data = process.memory.read(start, layout["g_signals"])
            versions[start] = version_if_valid(data, layout, group)
    starts = [start for start, version in versions.items() if version is not None]
    if len(starts) != 1:
        # The waiter keeps a pointer to it, for its cancellation handler.
        depth = len(inside.functions.split())
        starts = [start for start in starts or versions if frame_holds(thread, 0, start, depth)]
    if not starts:
        return None
    return wait_on(thread, inside, starts[-1], versions[starts[-1]])


def wait_on(thread: SampledThread, inside: GlibcWait, start: int, version: int | None) -> Wait:
    process = thread.sample.process
    return Wait(
        "condvar",
        "signal",
        process.memory_key(start),
        label(process, "condition variable", start),
        timeout=inside.call.timeout,
        version=version,
    )
