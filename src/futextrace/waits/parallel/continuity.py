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
from futextrace.waits.subject import Scene, Subject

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


def restore_stacks(scene: Scene) -> None:
    """Give a thread its last stack again, if that call's frames are still in its memory."""
    known = scene.process.part(_threads)
    for subject in scene.threads:
        last = known.get(subject.tid)
        if last is None or (subject.native and subject.native[-1].sp == last.native[-1].sp):
            continue
        if last.misses < _MOST_MISSES and _still_inside(subject, last):
            last.misses += 1
            subject.native, subject.stack = last.native, last.stack


def _still_inside(subject: Subject, last: _LastSeen) -> bool:
    if last.depth is None:
        return True
    if subject.call and subject.call.sp > (last.native[last.depth].sp or 0):
        return False
    now = calls.fingerprint(subject.scene.process, last.native, last.depth)
    return now is not None and now == last.fingerprint


def remember_stacks(scene: Scene) -> None:
    known = scene.process.part(_threads)
    before = dict(known)
    known.clear()
    for subject in scene.threads:
        wait, native = subject.wait, subject.native
        if wait is None or not native:
            continue
        if (last := before.get(subject.tid)) and last.native is native and last.misses:
            known[subject.tid] = last
        elif wait.kind == calls.SERVICE_THREAD:
            known[subject.tid] = _LastSeen(native, subject.stack, None, None)
        elif wait.nature in ("ranks", "device"):
            inside = [i for i, each in enumerate(native) if _LIBRARY.match(each.frame.module or "")]
            if inside:
                fingerprint = calls.fingerprint(scene.process, native, inside[-1])
                known[subject.tid] = _LastSeen(native, subject.stack, inside[-1], fingerprint)
