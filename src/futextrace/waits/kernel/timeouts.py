"""The timeouts that blocking calls take, as seconds from now at most."""

import struct
import time

from futextrace.tracee import procfs
from futextrace.waits.subject import Scene, Subject

_CLOCK_NAMES = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}


def as_int(argument: int) -> int:
    """A C int argument: the upper half of its register is junk."""
    return (argument & 0xFFFFFFFF) - ((argument & 0x80000000) << 1)


def milliseconds(argument: int) -> float | None:
    count = as_int(argument)
    return None if count < 0 else count / 1000


def relative(subject: Subject, address: int, per_second: float = 1e9) -> float | None:
    """The timespec, or timeval, at an address that is null for no timeout."""
    if not address:
        return None
    seconds, fraction = struct.unpack("qq", subject.scene.process.memory.read(address, 16))
    return max(float(seconds + fraction / per_second), 0.0)


def absolute(subject: Subject, address: int, clock: int) -> float | None:
    deadline = relative(subject, address)
    if deadline is None:
        return None
    now = time.clock_gettime(clock) + subject.scene.once(_clock_offsets).get(clock, 0)
    return max(deadline - now, 0.0)


def _clock_offsets(scene: Scene) -> dict[int, float]:
    """How far the target's clocks are ahead of ours: a time namespace shifts them."""
    offsets: dict[int, float] = {}
    for who, sign in ((scene.process.pid, 1), ("self", -1)):
        try:
            lines = procfs.read_text(f"/proc/{who}/timens_offsets").splitlines()
        except OSError:
            return {}
        for name, seconds, nanoseconds in map(str.split, lines):
            clock = _CLOCK_NAMES[name] if name in _CLOCK_NAMES else int(name)
            offsets[clock] = offsets.get(clock, 0) + sign * (int(seconds) + int(nanoseconds) / 1e9)
    return offsets
