"""Bridges the odd sample in which a polling thread's stack could not be read.

Such a thread sometimes moves while it is unwound, or may not be stopped just then. Without this,
each miss would look like progress.
"""

import re
from dataclasses import dataclass

from futextrace.model.state import Stack
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.process import Process
from futextrace.waits.parallel import calls
from futextrace.waits.sample import Sample, SampledThread

_LIBRARY = re.compile(r"lib(?:mpi|cuda\.|nccl)")
_MOST_MISSES = 2


@dataclass(slots=True)
class _LastSeen:
    native: tuple[NativeFrame, ...]
    stack: Stack
    depth: int | None  # of the library's entry point; None in the library's own thread
    fingerprint: int | None
    misses: int = 0


def _threads(process: Process) -> dict[int, _LastSeen]:
    return {}


def restore_stacks(sample: Sample) -> None:
    """Give a thread its last stack again, if that call's frames are still in its memory."""
    known = sample.process.part(_threads)
    for thread in sample.threads:
        last = known.get(thread.tid)
        if last is None or (thread.native and thread.native[-1].sp == last.native[-1].sp):
            continue
        if last.misses < _MOST_MISSES and _still_inside(thread, last):
            last.misses += 1
            thread.native, thread.stack = last.native, last.stack


def _still_inside(thread: SampledThread, last: _LastSeen) -> bool:
    if last.depth is None:
        return True
    if thread.call and thread.call.sp > (last.native[last.depth].sp or 0):
        return False
    now = calls.fingerprint(thread.sample.process, last.native, last.depth)
    return now is not None and now == last.fingerprint


def remember_stacks(sample: Sample) -> None:
    known = sample.process.part(_threads)
    before = dict(known)
    known.clear()
    for thread in sample.threads:
        wait, native = thread.wait, thread.native
        if wait is None or not native:
            continue
        if (last := before.get(thread.tid)) and last.native is native and last.misses:
            known[thread.tid] = last
        elif wait.kind == calls.SERVICE_THREAD:
            known[thread.tid] = _LastSeen(native, thread.stack, None, None)
        elif wait.nature in ("ranks", "device"):
            inside = [i for i, each in enumerate(native) if _LIBRARY.match(each.frame.module or "")]
            if inside:
                fingerprint = calls.fingerprint(sample.process, native, inside[-1])
                known[thread.tid] = _LastSeen(native, thread.stack, inside[-1], fingerprint)
