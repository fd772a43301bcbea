"""Tells a library's own threads from the threads that call it. Its frames may have no names."""

import re
from itertools import dropwhile, takewhile

from futextrace.tracee.frames import NativeFrame
from futextrace.waits.libc.callers import in_glibc
from futextrace.waits.subject import Subject


def _belongs(frame: NativeFrame, library: re.Pattern[str]) -> bool:
    return bool(library.match(frame.frame.module or ""))


def _is_system(frame: NativeFrame) -> bool:
    return in_glibc(frame) or frame.frame.module == "[vdso]"


def innermost_in(subject: Subject, library: re.Pattern[str]) -> list[NativeFrame]:
    """The library's frames in which the thread is now, under any of the C library's."""
    return list(takewhile(lambda f: _belongs(f, library), dropwhile(_is_system, subject.native)))


def started_by(subject: Subject, library: re.Pattern[str]) -> bool:
    """Whether the thread's start routine is the library's."""
    if not subject.native or not in_glibc(subject.native[-1]):
        return False
    routine = next(dropwhile(in_glibc, reversed(subject.native)), None)
    return routine is not None and _belongs(routine, library)


def never_left(subject: Subject, library: re.Pattern[str]) -> bool:
    """Whether it is one of the library's threads, running none of the program's code."""
    inside = all(_is_system(frame) or _belongs(frame, library) for frame in subject.native)
    return inside and started_by(subject, library)


def has_whole_stack(subject: Subject) -> bool:
    return any(in_glibc(frame) for frame in subject.native[1:][-2:])
