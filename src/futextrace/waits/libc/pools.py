"""Tells a library's own threads from the threads that call it. Its frames may have no names."""

import re
from itertools import dropwhile, takewhile

from futextrace.tracee.frames import NativeFrame
from futextrace.waits.libc.callers import in_glibc
from futextrace.waits.sample import SampledThread


def _belongs(frame: NativeFrame, library: re.Pattern[str]) -> bool:
    return bool(library.match(frame.frame.module or ""))


def _is_system(frame: NativeFrame) -> bool:
    return in_glibc(frame) or frame.frame.module == "[vdso]"


def innermost_in(thread: SampledThread, library: re.Pattern[str]) -> list[NativeFrame]:
    """The library's frames in which the thread is now, under any of the C library's."""
    return list(takewhile(lambda f: _belongs(f, library), dropwhile(_is_system, thread.native)))


def started_by(thread: SampledThread, library: re.Pattern[str]) -> bool:
    """Whether the thread's start routine is the library's."""
    if not thread.native or not in_glibc(thread.native[-1]):
        return False
    routine = next(dropwhile(in_glibc, reversed(thread.native)), None)
    return routine is not None and _belongs(routine, library)


def never_left(thread: SampledThread, library: re.Pattern[str]) -> bool:
    """Whether it is one of the library's threads, running none of the program's code."""
    inside = all(_is_system(frame) or _belongs(frame, library) for frame in thread.native)
    return inside and started_by(thread, library)


def has_whole_stack(thread: SampledThread) -> bool:
    return any(in_glibc(frame) for frame in thread.native[1:][-2:])
