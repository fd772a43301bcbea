"""Any futex. The layers above say what it is part of."""

import struct

from msgspec import Struct

from futextrace.model.state import Wait
from futextrace.tracee.symbols import Symbols
from futextrace.tracee.target import (
    CLOCK_MONOTONIC,
    CLOCK_REALTIME,
)
from futextrace.waits.kernel import timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.sample import Sample, SampledThread

WAIT, LOCK_PI, WAIT_BITSET, WAIT_REQUEUE_PI, LOCK_PI2 = 0, 6, 9, 11, 13
PRIVATE, REALTIME = 0x80, 0x100


class FutexCall(Struct, frozen=True):
    address: int
    op: int  # with its flags
    value: int  # what the word held when the thread went to sleep
    timeout: float | None  # seconds from now, at most

    @property
    def command(self) -> int:
        return self.op & 0x7F

    @property
    def private(self) -> bool:
        return bool(self.op & PRIVATE)


def futex_call(thread: SampledThread) -> FutexCall | None:
    """The futex that the thread sleeps on, or None if it does not."""
    known = thread.sample.once(_futex_calls)  # most decoders ask
    if thread not in known:
        known[thread] = _read_call(thread)
    return known[thread]


def _futex_calls(_: Sample) -> dict[SampledThread, FutexCall | None]:
    return {}


def _read_call(thread: SampledThread) -> FutexCall | None:
    call = blocked_in(thread, "futex")
    if call is None:
        return None
    address, op, value, limit = call.args[:4]
    op &= 0xFFFFFFFF
    command = op & 0x7F
    if command == WAIT:
        timeout = timeouts.relative(thread, limit)
    elif command in (LOCK_PI, LOCK_PI2, WAIT_BITSET, WAIT_REQUEUE_PI):
        realtime = op & REALTIME or command == LOCK_PI
        clock = CLOCK_REALTIME if realtime else CLOCK_MONOTONIC
        timeout = timeouts.absolute(thread, limit, clock)
    else:
        return None
    return FutexCall(address, op, value & 0xFFFFFFFF, timeout)


def decode(thread: SampledThread) -> Wait | None:
    call = futex_call(thread)
    if call is None:
        return None
    process = thread.sample.process
    key = process.memory_key(call.address)
    name = process.part(Symbols).variable_at(call.address) or hex(call.address)
    return Wait("futex", "signal", key, f"futex {name}", timeout=call.timeout)


def decode_several(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, "futex_waitv")
    if call is None:
        return None
    process = thread.sample.process
    waiters, count, _, limit, clock = call.args[:5]
    _, first = struct.unpack("QQ", process.memory.read(waiters, 16))
    return Wait(
        "futex",
        "signal",
        process.memory_key(first),
        f"any of {timeouts.as_int(count)} futexes, the first at {first:#x}",
        timeout=timeouts.absolute(thread, limit, timeouts.as_int(clock)),
    )
