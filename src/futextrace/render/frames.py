"""Picks the frames that tell a person where a thread is: their own code and the blocking call."""

import functools
import re
from itertools import takewhile

from futextrace.model.plumbing import is_installed, is_plumbing, own_part
from futextrace.model.state import SIGNAL_FRAME, Frame, Stack
from futextrace.render.safe import clip

_STARTS_TASKS = re.compile(r"^<|/(threading|runpy|multiprocessing/(process|spawn))\.py$")
_DECORATOR = re.compile(r"(^|\.)_?(wrapper|wrapped|inner|decorate_context)$")
_LIBC = re.compile(r"(libc|libpthread|ld-musl)[-.]")
_ENCLOSING_SCOPES = re.compile(r"^.*<locals>\.(?=\w)|<locals>\.")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<[^<>]*>")
_ENTRY_POINTS = ("<module>", "main")
_NAME_LIMIT = 72


@functools.lru_cache(maxsize=4096)
def telling_frames(stack: Stack) -> Stack:
    """Up to three frames, outermost first, from the user's own code towards the blocking call."""
    stack = own_part(stack)
    anchor = _anchor(stack)
    if anchor is None:
        return tuple(filter(_is_public, stack))[:1] or stack[:1]
    inner = [frame for frame in stack[:anchor] if _is_named(frame)]
    inner = [frame for frame in inner if not (frame.python and _DECORATOR.search(frame.function))]
    inner = [frame for frame in inner if not frame.function.endswith("__aenter__")]
    native = [frame for frame in inner if not frame.python and not is_plumbing(frame)]
    # What the code called is the name that its author knows: Queue.get, not sem_wait.
    called = inner[-1:] if inner and inner[-1].python else native[-1:]
    # Under Python, native code may be the user's own. Under a native program it is a library's.
    if native and (stack[anchor].python or len(native) == 1):
        called += [native[0], *_blocking_call(inner[: inner.index(native[0])], native[0])]
    called = called or _blocking_call(inner, stack[anchor])
    return (stack[anchor], *dict.fromkeys(called))[:3]


def call_site(stack: Stack) -> Stack:
    """The program's own frames and the call that they made, which stay put while that spins."""
    called = telling_frames(stack)[1:2]
    return (*(Frame(frame.function) for frame in called), *stack[_anchor(own_part(stack)) :])


def location(stack: Stack) -> str:
    """As in "client.py:19 main > recv_msg > recv"."""
    frames = telling_frames(stack)
    if not frames:
        return "(no stack)"
    place = source(frames[0])
    names = " > ".join(function_name(frame) for frame in frames)
    return f"{place} {names}" if place else names


def callers(stack: Stack, limit: int = 3) -> list[str]:
    """The user's functions that led to the telling frames, innermost first."""
    stack = own_part(stack)
    outer = stack[(_anchor(stack) or 0) + 1 :]
    frames = (f for f in outer if f.user and _is_named(f) and f.function not in _ENTRY_POINTS)
    return list(dict.fromkeys(map(function_name, frames)))[:limit]


def short_stack(stack: Stack, limit: int = 8) -> list[Frame | int]:
    """The stack, innermost first, with each run of plumbing replaced by its length."""
    telling = telling_frames(stack)
    stack = own_part(stack)
    anchor = _anchor(stack) or 0
    # Of a native library that the program called, only the way in.
    entries = {
        frame.module: index
        for index, frame in enumerate(stack[:anchor])
        if _is_named(frame) and not is_plumbing(frame)
    }
    has_users = any(frame.user and _is_named(frame) for frame in stack)

    def is_worthwhile(index: int, frame: Frame) -> bool:
        if frame in telling or frame.function == SIGNAL_FRAME:
            return True
        if (
            not _is_named(frame)
            or is_plumbing(frame)
            or (has_users and not (frame.user or frame.python))
        ):
            return False
        return frame.python or index >= anchor or entries[frame.module] == index

    worthwhile = [index for index, frame in enumerate(stack) if is_worthwhile(index, frame)]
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


def has_more_to_tell(stack: Stack) -> bool:
    """Whether the program's frames beyond the telling ones say how it got there."""
    stack = own_part(stack)
    anchor = _anchor(stack)
    callers = () if anchor is None else stack[anchor + 1 :]
    called = (f for f in stack[:anchor] if f.python and f not in telling_frames(stack))
    return any(not is_plumbing(frame) for frame in called) or any(
        frame.function == SIGNAL_FRAME
        or (_is_named(frame) and not is_plumbing(frame) and frame.function not in _ENTRY_POINTS)
        for frame in callers
    )


def function_name(frame: Frame) -> str:
    """Short enough for one line: enclosing functions and template arguments are left out."""
    name = _ENCLOSING_SCOPES.sub("", frame.function[:2000])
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
    # Where libc has debug information, its own file and line are of no use to the reader.
    runtime = not frame.python and not full and is_plumbing(frame)
    place = module if runtime else source(frame, full=full) or module
    return f"{name} ({place})" if place else name


def _is_named(frame: Frame) -> bool:
    return not frame.function.startswith("0x")


def _is_own_python(frame: Frame) -> bool:
    """Frames that come straight from a trace are not marked, so go by the path too."""
    unpackaged = not (is_plumbing(frame) or is_installed(frame.file or ""))
    return frame.python and (frame.user or unpackaged)


def _is_public(frame: Frame) -> bool:
    return _is_named(frame) and not frame.function.startswith("__")


def _blocking_call(plumbing: list[Frame], caller: Frame) -> list[Frame]:
    if caller.python:
        # The interpreter's C functions mean nothing to the reader, but the system call does.
        plumbing = list(takewhile(lambda frame: _LIBC.match(frame.module or ""), plumbing))
    return list(filter(_is_public, plumbing))[-1:]


def _anchor(stack: Stack) -> int | None:
    """The innermost frame of the program itself, as opposed to the libraries that it calls."""
    python = [index for index, frame in enumerate(stack) if frame.python]
    if own := [index for index in python if _is_own_python(stack[index])]:
        return next((index for index in own if stack[index].user), own[0])
    if installed := [index for index in python if not is_plumbing(stack[index])]:
        return installed[0]
    if python:
        # In the standard library alone, the thread's main function says the most.
        tasks = [index for index in python if not _STARTS_TASKS.search(stack[index].file or "")]
        return tasks[-1] if tasks else python[0]
    if own := [index for index, frame in enumerate(stack) if frame.user and _is_named(frame)]:
        return own[0]
    own = [index for index, frame in enumerate(stack) if not is_plumbing(frame)]
    own = [index for index in own if _is_named(stack[index])] or own
    return next((index for index in own if stack[index].module == stack[own[-1]].module), None)
