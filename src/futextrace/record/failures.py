"""The failures that only a process's memory shows, each stated once."""

import struct
import zlib

from futextrace.model.events import Event, Exited, Raised
from futextrace.model.state import SIGNAL_FRAME
from futextrace.tracee import arch
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.state import Stat, Status
from futextrace.waits.python.deaths import failed_children, uncaught_exception
from futextrace.waits.sample import Sample, SampledThread

# In the kernel's signal frame, from the trampoline's stack pointer: the earlier mask, siginfo,
# and the start and size of the saved registers with the fault's address.
_SIGNAL_FRAMES = {"x86_64": (296, 304, 40, 184), "aarch64": (168, 0, 304, 272)}
_X86_TRAP_NUMBER = 200
_X86_TRAPS = {6: 4, 13: 11, 14: 11}  # invalid opcode: SIGILL; protection or page fault: SIGSEGV


class Failures:
    def __init__(self) -> None:
        self._raised = False
        self._reaped_faults = 0
        self._searches_left = 0
        self._children: set[int] = set()

    def read(self, now: float, stat: Stat, sample: Sample) -> list[Event]:
        events: list[Event] = []
        pid = sample.process.pid
        if not self._raised and (found := uncaught_exception(sample)):
            self._raised = True
            events.append(Raised(now, pid, None, *found))
        if stat.reaped_faults != self._reaped_faults:
            # Twice, since the status is stored a moment after the child is reaped.
            self._reaped_faults, self._searches_left = stat.reaped_faults, 2
        if self._searches_left:
            self._searches_left -= 1
            failed = failed_children(sample)
            for child, code in failed.items():
                if child not in self._children:
                    status, signal = (code, None) if code > 0 else (None, -code)
                    events.append(
                        Exited(now, child, None, None, status, signal, pid, remembered=True)
                    )
            self._children = set(failed)
        return events


def handled_signal(thread: SampledThread, status: Status) -> tuple[int | None, int | None]:
    """The signal whose native handler the thread is in, and a checksum of what it interrupted."""
    sp = next((each.sp for each in thread.native if each.frame.function == SIGNAL_FRAME), None)
    if sp is None:
        return None, None
    machine, memory = arch.current().name, thread.sample.process.memory
    mask_at, info_at, registers_at, size = _SIGNAL_FRAMES[machine]
    try:
        blocked = status.blocked_signals & ~memory.u64(sp + mask_at)
        info = memory.read(sp + info_at, 12)
        checksum = zlib.crc32(memory.read(sp + registers_at, size))
        trap = memory.u64(sp + _X86_TRAP_NUMBER) if machine == "x86_64" else 0
    except UnreadableMemory:
        return None, None
    return _which_signal(blocked, status.caught_signals, info, trap), checksum


def _which_signal(blocked: int, caught: int, info: bytes, trap: int) -> int | None:
    # A signal is blocked while it is handled, as a rule, along with those in the action's mask.
    for candidates in (blocked, blocked & caught):
        if candidates.bit_count() == 1:
            return candidates.bit_length()
    # Without SA_SIGINFO the kernel leaves whatever was on the stack there.
    number, error, code = struct.unpack("<iii", info)
    named = int(number) if 0 < number <= 64 and not error and -8 <= code <= 128 else None
    for each in (named, _X86_TRAPS.get(trap)):
        if each and (blocked or caught) & caught & (1 << (each - 1)):
            return each
    return None
