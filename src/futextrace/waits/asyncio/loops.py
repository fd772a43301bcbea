"""A loop as threads meet it: with nothing to do, blocked in a callback, or owing them a result."""

import os
from collections import Counter

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython import tasks
from futextrace.tracee.cpython.coroutines import closure_of
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.asyncio.census import Census, standard_loop_in
from futextrace.waits.gone import is_forked
from futextrace.waits.python.holders import locks_taken
from futextrace.waits.python.names import is_library, name_of, nearby
from futextrace.waits.python.reach import who_reaches
from futextrace.waits.python.waiter import Waiter

_BASE_EVENTS = "asyncio/base_events"


def own_loop(waiter: Waiter) -> Object | None:
    """The loop that this thread keeps from running, by waiting inside one of its callbacks."""
    if waiter.thread.find("asyncio/events", "_run"):
        return standard_loop_in(waiter.thread)
    loops = (place.loop for place in waiter.sample.once(Census).places if not place.sites)
    return next((each.object for each in loops if each.waiter.thread is waiter.thread), None)


def decode_idle(waiter: Waiter) -> Wait | None:
    """A loop with no timers and no descriptors but the one through which threads wake it."""
    below, loop = waiter.os_thread.wait, waiter.receiver(_BASE_EVENTS, "_run_once")
    if not (below and loop) or len(below.files) != 1 or below.timeout is not None:
        return None
    if (
        not waiter.inside(_BASE_EVENTS, "run_until_complete")
        or loop.attr("_signal_handlers").length()
    ):
        return waiter.refine(nature="work", label="work for its event loop")
    chains = [chain for chain in _await_chains(waiter, loop) if chain]
    if len(chains) == 1 and _is_park(chains[0]):
        return waiter.refine(nature="sleep", label="an Event or Future that nothing can set")
    places = Counter(_place(chain) for chain in chains)
    detail = "its tasks await in " + ", ".join(place for place, _ in places.most_common(6))
    return waiter.refine(
        label="a wake-up for its event loop, which has no timers and no connections",
        facts={"detail": detail} if places else {},
        **who_reaches(waiter, loop),
    )


def _place(chain: list[PythonFrame]) -> str:
    frame = next((each for each in reversed(chain) if not is_library(each)), chain[-1]).frame
    return f"{frame.function} ({os.path.basename(frame.file or '')}:{frame.line})"


def _is_park(chain: list[PythonFrame]) -> bool:
    """`await asyncio.Event().wait()` or `await asyncio.Future()`."""
    last = chain[-1]
    if last.is_in("asyncio/locks", "wait"):
        return last.local("self").references == 1 and not name_of(last.local("self"), chain)
    iterators = (each for each in last.value_stack(12) if each.type.name == "_asyncio.FutureIter")
    future = next((each.field(0) for each in iterators), None)
    # One reference is the iterator's, and one the task's.
    return future is not None and future.type.name == "_asyncio.Future" and future.references == 2


def runner_of(waiter: Waiter, future: Object) -> Owner | None:
    """The task behind a future of run_coroutine_threadsafe, or else the thread of its loop."""
    census = waiter.sample.once(Census)
    chained = (c for each in future.attr("_done_callbacks").items() for c in closure_of(each))
    for source in chained:
        if source.is_a(tasks.FUTURE) and (loop := census.loop_at(tasks.loop_of(source))):
            task = census.read.get(source.address)
            return task.owner if task and not loop.in_callback else loop.waiter.itself
    for thread in waiter.interpreter.threads.values():
        if (running := standard_loop_in(thread)) and _has_queued(running, future):
            return Owner(waiter.sample.process.pid, thread.tid)
    # A loop that lost its thread in a fork still believes that it is running.
    forked = waiter.sample.once(is_forked)
    for each in nearby(waiter.thread.frames, "BaseEventLoop") if forked else ():
        if each.attr("_thread_id") and _has_queued(each, future) and not census.loop_at(each):
            return Owner()
    return None


def _has_queued(loop: Object, future: Object) -> bool:
    callbacks = (handle.attr("_callback") for handle in loop.attr("_ready").items())
    return any(future in closure_of(each) for each in callbacks)


def suspended_holder(waiter: Waiter, lock: Object) -> str | None:
    """The name of a coroutine of this thread's loop that awaits while it holds the lock."""
    loop = own_loop(waiter)
    for chain in _await_chains(waiter, loop) if loop else ():
        for frame in chain:
            if any(each == lock for each, _, _ in locks_taken(frame)):
                return frame.code.name
    return None


def _await_chains(waiter: Waiter, loop: Object) -> list[list[PythonFrame]]:
    """For each of the loop's suspended tasks, the frames of its coroutines, outermost first."""
    read = waiter.sample.once(Census).by_loop.get(loop, ())
    return [task.frames[::-1] for task in read if not task.running]
