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
    arrived = entered - round_began
    if start % 8 or not 0 < arrived < needed <= MAX_TID:
        return None
    return Wait(
        "barrier",
        "result",
        process.memory_key(start),
        label(process, "barrier", start),
        version=round_began,
        facts={
            "arrived": arrived,
            "needed": needed,
            "detail": f"{arrived} of {needed} threads have arrived.",
        },
    )
