"""Loops such as `while not future.done(): sleep(0.1)`, which are waits written by hand."""

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python import futures, joins, pools, processes
from futextrace.waits.python.waiter import Waiter

# The method that is polled -> the types that have it, each with its kind of wait.
_POLLED = {
    "done": (("Future", futures.wait_for),),
    "ready": (("ApplyResult", pools.wait_for),),
    "is_alive": (("Thread", joins.wait_for), ("BaseProcess", processes.wait_for)),
    "poll": (("Popen", processes.wait_for),),
}
_IDLING = frozenset(("self", "time", "monotonic", "sleep", "print", "warnings", "warn"))


def decode(waiter: Waiter) -> Wait | None:
    below, frames = waiter.os_thread.wait, waiter.thread.frames
    if not (below and below.kind == "sleep" and frames):
        return None
    frame = frames[0]
    flow = None if names_used(frame.heap, frame.code).isdisjoint(_POLLED) else flow_of(frame)
    loop = flow.loop_around(frame.offset) if flow else None
    if loop is None or len(loop.test) < 2:
        return None
    # A loop that does anything else may be doing the very thing that is needed.
    if not all(is_inert(frame, name) for name in loop.body):
        return None
    polled = frame.resolve(loop.test[:-1])
    for type_name, wait_for in _POLLED.get(loop.test[-1], ()):
        wait = wait_for(waiter, polled) if polled.is_a(type_name) else None
        # With no live owner, the thing has probably just happened, and the next look will see it.
        if wait and wait.owners and wait.owners[0].pid and not _is_finished(polled):
            return replace(wait, timeout=None, restless=True)
    return None


def decode_bare_loop(waiter: Waiter) -> Wait | None:
    """A sleep in a loop that only tests and counts, so that any progress would show in `steps`."""
    below, frames = waiter.os_thread.wait, waiter.thread.frames
    flow = flow_of(frames[0]) if below and below.kind == "sleep" and frames else None
    if flow is None:
        return None
    frame = frames[0]
    loop = flow.loop_around(frame.offset)
    names = loop.body if loop else flow.retried_around(frame.offset)
    bare = (loop or names) and all(is_inert(frame, name) for name in names)
    return waiter.refine(counted=True) if bare else None


def _is_finished(polled: Object) -> bool:
    return bool(polled.attr("_event", "_flag").as_int())


def value_of(frame: PythonFrame, name: str) -> Object:
    """A variable, or else an attribute of `self`."""
    found = frame.locals().get(name, frame.globals.get(name))
    return found if found.address else frame.local("self").attr(name)


def is_inert(frame: PythonFrame, name: str) -> bool:
    """Whether a loop that uses this name can still be doing nothing but wait."""
    return name in _IDLING or value_of(frame, name).is_a("int", "float", "str", "NoneType")
