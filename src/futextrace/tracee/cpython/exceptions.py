"""An exception's traceback and context. Its arguments, which hold the message, are never read."""

from collections.abc import Iterator

from futextrace.model.state import Stack
from futextrace.tracee.cpython.frames import PythonFrame, read_frame
from futextrace.tracee.cpython.objects import Object

_MAX_ENTRIES = 2200  # beyond the default recursion limit
_KEPT_ENDS = 64  # frames at each end of a longer traceback


def _field(exception: Object, index: int) -> Object:
    """From 3.11 the notes come between the arguments and these."""
    return exception.field(index + (exception.heap.layout.minor >= 11))


def traceback_of(exception: Object) -> Object:
    return _field(exception, 2)


def context_of(exception: Object) -> Object:
    """The exception that was being handled when this one was raised."""
    return _field(exception, 3)


def frame_of(entry: Object) -> PythonFrame | None:
    """The frame of one entry of a traceback, at the instruction that the exception left."""
    heap, holder = entry.heap, entry.field(1)
    if entry.type.name != "traceback" or holder.type.name != "frame":
        return None
    frame = read_frame(heap, holder.word(1) if heap.layout.minor >= 11 else holder.address)
    if frame:
        frame.offset = heap.integer(entry.address + heap.layout.head + 16)
    return frame


def had_caller(entry: Object) -> bool:
    """Whether Python code called the entry's frame, which must have finished."""
    return bool(entry.field(1).word(0 if entry.heap.layout.minor >= 11 else 1))


def read_traceback(entry: Object) -> Stack:
    """Innermost first."""
    frames = [frame.frame for frame in _frames(entry)][::-1]
    del frames[_KEPT_ENDS:-_KEPT_ENDS]
    return tuple(frames)


def _frames(entry: Object) -> Iterator[PythonFrame]:
    for _ in range(_MAX_ENTRIES):
        if (frame := frame_of(entry)) is None:
            return
        yield frame
        entry = entry.field(0)
