"""The timeouts that blocking calls take, as seconds from now at most."""

import struct

from futextrace.waits.sample import Sample, SampledThread


def as_int(argument: int) -> int:
    """A C int argument: the upper half of its register is junk."""
    return (argument & 0xFFFFFFFF) - ((argument & 0x80000000) << 1)


def milliseconds(argument: int) -> float | None:
    count = as_int(argument)
    return None if count < 0 else count / 1000


def relative(thread: SampledThread, address: int, per_second: float = 1e9) -> float | None:
    """The timespec, or timeval, at an address that is null for no timeout."""
    if not address:
        return None
    seconds, fraction = struct.unpack("qq", thread.sample.process.memory.read(address, 16))
    return max(float(seconds + fraction / per_second), 0.0)


def absolute(thread: SampledThread, address: int, clock: int) -> float | None:
    deadline = relative(thread, address)
    if deadline is None:
        return None
    now = thread.sample.target.time(clock) + thread.sample.once(_clock_offsets).get(clock, 0)
    return max(deadline - now, 0.0)


def _clock_offsets(sample: Sample) -> dict[int, float]:
    return sample.target.clock_offsets(sample.process.pid)
