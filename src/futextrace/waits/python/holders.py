"""Who holds the locks that record no owner, from the marks that taking them leaves in frames."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from futextrace.model.state import Evidence
from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.frames import PythonFrame, suspended_frame
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python.names import is_library
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import LOCK
from futextrace.waits.sample import Sample


class Mark(Struct, frozen=True):
    thread: PythonThread
    frame: PythonFrame  # the frame on the thread's stack that took the lock
    evidence: Evidence  # "memory" for a `with` block, "stack" for what is inferred from code
    paired: bool = True  # False if the code that took it never releases it


def read_marks(sample: Sample) -> dict[int, list[Mark]]:
    """A lock's address -> the signs that a thread holds it."""
    marks: defaultdict[int, list[Mark]] = defaultdict(list)
    interpreter = interpreter_of(sample)
    for thread in interpreter.threads.values() if interpreter else ():
        # Condition.wait has let go of the lock that the frames around it took.
        waits = (frame for frame in thread.frames if frame.is_in("threading", "wait"))
        released = {frame.local("self").attr("_lock").address for frame in waits}
        for frame in thread.frames:
            for lock, evidence, paired in locks_taken(frame):
                if lock.address not in released:
                    marks[lock.address].append(Mark(thread, frame, evidence, paired))
    return marks


def locks_taken(frame: PythonFrame, depth: int = 0) -> Iterator[tuple[Object, Evidence, bool]]:
    for manager in frame.context_managers():
        if lock := _lock_in(manager):
            yield lock, "memory", True
        elif inner := suspended_frame(manager.attr("gen")):  # contextlib.contextmanager
            yield from locks_taken(inner, depth + 1) if depth < 4 else ()
        elif manager.type.is_python:  # it may be a wrapper whose __enter__ takes its lock
            members = (Object(frame.heap, each) for each in manager.attributes().values())
            yield from ((each, "stack", True) for each in members if each.is_a(LOCK))
    if is_library(frame) or "acquire" not in names_used(frame.heap, frame.code):
        return
    if flow := flow_of(frame):
        released = {path for path, _ in flow.releases}
        several = len({path for path, _ in flow.acquires}) > 1
        for path in flow.acquired(frame.offset):
            # A lone acquire() with no release() is a lock used as a signal, for another to release.
            if (lock := _lock_in(frame.resolve(path))) and (path in released or several):
                yield lock, "stack", path in released


def _lock_in(found: Object) -> Object:
    if found.is_a("Condition"):
        found = found.attr("_lock")
    return found if found.is_a(LOCK) else Object(found.heap, 0)


def reentry(thread: PythonThread, holder: PythonFrame | None) -> str:
    """How a thread came to ask again for what one of its outer frames holds."""
    for frame in thread.frames:
        if frame is holder:
            break
        arguments = list(frame.locals().values())[:3]
        arguments += [item for each in arguments if each.is_a("tuple") for item in each.items()[:2]]
        pairs = pairwise(arguments)
        if any(second.is_a("frame") and first.as_int() is not None for first, second in pairs):
            return "signal handler"
        dead_reference = any(_is_dead_reference(each) for each in arguments[:2])
        if frame.code.function == "__del__" or dead_reference:
            return "finaliser"
    return "recursion"


def _is_dead_reference(found: Object) -> bool:
    """What a weak reference's callback is given."""
    return found.is_a("weakref", "weakref.ReferenceType") and not found.field(0)
