"""asyncio: a loop with nothing to do, and a loop whose thread blocks in a callback."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator

from futextrace.model.state import Wait
from futextrace.tracee.cpython.frames import PythonFrame, suspended_frame
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.tasks import all_tasks, task_fields
from futextrace.waits.python.holders import locks_taken
from futextrace.waits.python.names import is_library, name_of
from futextrace.waits.python.reach import who_reaches
from futextrace.waits.python.waiter import Waiter

_BASE_EVENTS = "asyncio/base_events"
_MAX_DEPTH = 32


def _loop_in(thread: PythonThread) -> Object | None:
    frame = thread.find(_BASE_EVENTS, "run_forever")
    return frame.local("self") if frame else None


def own_loop(waiter: Waiter) -> Object | None:
    """The loop that this thread keeps from running, by waiting inside one of its callbacks."""
    return _loop_in(waiter.thread) if waiter.thread.find("asyncio/events", "_run") else None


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


def loop_of(waiter: Waiter, future: Object) -> Object | None:
    """The running loop that run_coroutine_threadsafe gave this future's coroutine to."""
    loops = list(filter(None, map(_loop_in, waiter.interpreter.threads.values())))
    for callback in future.attr("_done_callbacks").items():
        for loop in loops:
            if loop in _closure(callback):
                return loop
    for loop in loops:  # the loop has not got round to it
        callbacks = (handle.attr("_callback") for handle in loop.attr("_ready").items())
        if any(future in _closure(each) for each in callbacks):
            return loop
    return None


def _closure(function: Object) -> list[Object]:
    if function.type.name != "function":
        return []
    cells = function.pointer(function.heap.layout.function_closure).items()
    return [cell.unwrap() for cell in cells]


def suspended_holder(waiter: Waiter, lock: Object) -> str | None:
    """The name of a coroutine of this thread's loop that awaits while it holds the lock."""
    loop = own_loop(waiter)
    running = {each.address for each in waiter.thread.frames}
    for frame in itertools.chain.from_iterable(_await_chains(waiter, loop) if loop else ()):
        if frame.address not in running and any(each == lock for each, _, _ in locks_taken(frame)):
            return frame.code.name
    return None


def _await_chains(waiter: Waiter, loop: Object) -> Iterator[list[PythonFrame]]:
    """For each of the loop's tasks, the frames of its coroutines, outermost first."""
    every = map(task_fields, all_tasks(waiter.interpreter))
    tasks = (members for members in every if loop in members)
    roots = [each for members in tasks for each in members if each.is_a("coroutine")]
    seen = set(roots)  # a stale slot may still hold the coroutine that a task was made from
    for root in roots:
        chain: list[PythonFrame] = []
        frame = suspended_frame(root)
        while frame and len(chain) < _MAX_DEPTH:
            chain.append(frame)
            awaited = [each for each in frame.value_stack(12) if each not in seen]
            awaited = [each for each in awaited if each.is_a("coroutine")]
            seen.update(awaited)
            frame = next(filter(None, map(suspended_frame, awaited)), None)
        yield chain
