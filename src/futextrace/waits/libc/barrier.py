"""pthread barriers, which count their arrivals but do not name them."""

import struct

from futextrace.model.state import Wait
from futextrace.waits.libc.callers import glibc_wait
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.layouts import MAX_TID
from futextrace.waits.sample import SampledThread

_ROUND = 4  # the futex


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    if inside is None or not inside.through("barrier_wait"):
        return None
    process, start = thread.sample.process, inside.call.address - _ROUND
    entered, round_began, needed = struct.unpack("III", process.memory.read(start, 12))
    return None if start % 8 else wait_on(thread, start, entered - round_began, needed, round_began)


def wait_on(thread: SampledThread, start: int, arrived: int, needed: int, turn: int) -> Wait | None:
    process = thread.sample.process
    if not 0 < arrived < needed <= MAX_TID:
        return None
    return Wait(
        "barrier",
        "result",
        process.memory_key(start),
        label(process, "barrier", start),
        version=turn,
        facts={
            "arrived": arrived,
            "needed": needed,
            "detail": f"{arrived} of {needed} threads have arrived.",
        },
    )
