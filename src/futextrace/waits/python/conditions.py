"""threading.Condition, and the Event, Semaphore and Barrier that are built on it."""

from futextrace.model.state import Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python import reach
from futextrace.waits.python.names import name_of
from futextrace.waits.python.waiter import Waiter


def decode(waiter: Waiter) -> Wait | None:
    condition = waiter.condition
    if not condition:
        return None
    callers = waiter.library_frames[1:3]
    built_on = (frame.local("self") for frame in callers if frame.is_in("threading"))
    outer = next((each for each in built_on if each.attr("_cond") == condition), condition)
    if outer.is_a("Event"):
        return _event(waiter, outer)
    if outer.is_a("Barrier"):
        arrived, needed = outer.attr("_count").as_int(), outer.attr("_parties").as_int()
        facts = {"detail": f"{arrived} of {needed} threads have arrived"}
        label = waiter.label("Barrier", outer)
        return reach.ownerless(waiter, "py-barrier", "result", outer, label, facts=facts)
    kind, noun = ("py-semaphore", "Semaphore")
    if not outer.is_a("Semaphore"):
        kind, noun, outer = "py-condition", "Condition", condition
    return reach.ownerless(waiter, kind, "signal", outer, waiter.label(noun, outer))


def _event(waiter: Waiter, event: Object) -> Wait:
    if waiter.receiver("threading", "run").attr("finished") == event:
        return waiter.wait("py-event", "sleep", event, "a Timer")
    if waiter.inside("threading", "start"):
        return waiter.wait("py-event", "result", event, "the start of a new thread")
    # Before 3.11 the caller's value stack keeps a reference as well as the callee's `self`.
    unshared = event.references <= (1 if waiter.interpreter.layout.minor >= 11 else 2)
    if unshared and not name_of(event, waiter.thread.frames):
        return waiter.wait("py-event", "sleep", event, "an Event that nothing can set")
    label = waiter.label("Event", event)
    if reach.signal_handler_reaches(waiter, event):
        return waiter.wait("py-event", "sleep", event, label, handler_reaches=True)
    return reach.ownerless(waiter, "py-event", "signal", event, label)
