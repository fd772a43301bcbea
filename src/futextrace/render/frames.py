"""Picks the frames that tell a person where a thread is: their own code and the blocking call."""

import functools
import re

from futextrace.model.plumbing import is_plumbing
from futextrace.model.state import SIGNAL_FRAME, Frame, Stack
from futextrace.render.safe import clip

_INSTALLED = re.compile(r"/(site|dist)-packages/")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<[^<>]*>")
_NAME_LIMIT = 72


@functools.lru_cache(maxsize=4096)
def telling_frames(stack: Stack) -> Stack:
    """Up to three frames, outermost first, from the user's own code towards the blocking call."""
    named = [index for index, frame in enumerate(stack) if _is_named(frame)]
    own = [index for index, frame in enumerate(stack) if not is_plumbing(frame)]
    python = [index for index in named if stack[index].python]
    own = [index for index in own if _is_named(stack[index])] or python[:1] or own[:1]
    if not own:
        return (stack[named[0]],) if named else stack[:1]
    anchor = _anchor(stack, own)
    picked = {anchor, own[0]}
    # What that code called is the name that its author knows: Queue.get, not sem_wait.
    for caller in anchor, own[0]:
        picked.update([index for index in named if index < caller][-1:])
    return tuple(stack[index] for index in sorted(picked, reverse=True)[:3])


def location(stack: Stack) -> str:
    """As in "client.py:19 main > recv_msg > recv"."""
    frames = telling_frames(stack)
    if not frames:
        return "(no stack)"
    place = source(frames[0])
    names = " > ".join(function_name(frame) for frame in frames)
    return f"{place} {names}" if place else names


def short_stack(stack: Stack, limit: int = 8) -> list[Frame | int]:
    """The stack, innermost first, with each run of plumbing replaced by its length."""
    telling = telling_frames(stack)
    worthwhile = [
        index
        for index, frame in enumerate(stack)
        if frame in telling or frame.function == SIGNAL_FRAME or not is_plumbing(frame)
    ]
    # If there are too many, the user's Python frames say more than a library's insides.
    worthwhile.sort(key=lambda i: (stack[i] not in telling, not _is_own_python(stack[i]), i))
    rows: list[Frame | int] = []
    previous = -1
    for index in sorted(worthwhile[:limit]):
        if rows and index > previous + 1:
            rows.append(index - previous - 1)
        rows.append(stack[index])
        previous = index
    if len(worthwhile) > limit and previous < len(stack) - 1:
        rows.append(len(stack) - 1 - previous)
    return rows


def function_name(frame: Frame) -> str:
    """Short enough for one line: C++ template arguments are left out."""
    name = frame.function[:2000]
    if not _is_named(frame) and frame.module:
        name = f"{frame.module}+{name}"
    replaced = not frame.python
    while replaced:
        name, found = _TEMPLATE_ARGUMENTS.subn("", name)
        replaced = found > 0
    return clip(name, _NAME_LIMIT)


def source(frame: Frame, *, full: bool = False) -> str:
    """As in "client.py:19"; empty if the file is unknown."""
    if not frame.file:
        return ""
    file = clip(frame.file, 300) if full else clip(frame.file.rpartition("/")[2], _NAME_LIMIT)
    return f"{file}:{frame.line}" if frame.line else file


def frame_text(frame: Frame, *, full: bool = False) -> str:
    """As in "recv_msg (rpc.so)" or "main (client.py:19)"."""
    name = clip(frame.function, 300) if full else function_name(frame)
    module = clip(frame.module or "", _NAME_LIMIT) if full or _is_named(frame) else ""
    place = source(frame, full=full) or module
    return f"{name} ({place})" if place else name


def _is_named(frame: Frame) -> bool:
    return not frame.function.startswith("0x")


def _is_own_python(frame: Frame) -> bool:
    return frame.python and not is_plumbing(frame) and not _INSTALLED.search(frame.file or "")


def _anchor(stack: Stack, own: list[int]) -> int:
    """The innermost frame of the program itself, as opposed to the libraries that it calls."""
    for index in own:
        if _is_own_python(stack[index]):
            return index
    python = [index for index in own if stack[index].python]
    if python:
        return python[0]
    program = stack[own[-1]].module
    return next(index for index in own if stack[index].module == program)
