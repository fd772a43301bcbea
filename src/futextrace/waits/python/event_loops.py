"""asyncio: a loop with nothing to do, and a loop whose thread blocks in a callback."""

from collections.abc import Iterator

from futextrace.model.state import Wait
from futextrace.target.cpython.frames import suspended_frame
from futextrace.target.cpython.interpreter import PythonThread
from futextrace.target.cpython.objects import Object
from futextrace.waits.python.holders import locks_taken
from futextrace.waits.python.waiter import Waiter

_BASE_EVENTS = "asyncio/base_events"
_MAX_TASKS = 1000
_MAX_DEPTH = 32
_THREAD_STATE_WORDS = 160


def _loop_in(thread: PythonThread) -> Object | None:
    frame = thread.find(_BASE_EVENTS, "run_forever")
    return frame.local("self") if frame else None


def own_loop(waiter: Waiter) -> Object | None:
    """The loop that this thread keeps from running, by waiting inside one of its callbacks."""
    return _loop_in(waiter.thread) if waiter.thread.find("asyncio/events", "_run") else None


def decode_idle(waiter: Waiter) -> Wait | None:
    """A loop that runs for ever on behalf of other threads, and has been given nothing."""
    below = waiter.subject.wait
    if not below or len(below.files) != 1 or below.timeout is not None:
        return None
    if waiter.inside(_BASE_EVENTS, "_run_once") and not waiter.inside(
        _BASE_EVENTS, "run_until_complete"
    ):
        return waiter.refine(nature="work", label="work for its event loop")
    return None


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
    for coroutine in _coroutines(waiter, loop) if loop else ():
        frame = suspended_frame(coroutine)
        if frame and any(each == lock for each, _, _ in locks_taken(frame)):
            running = any(each.address == frame.address for each in waiter.thread.frames)
            if not running:
                return frame.code.name
    return None


def _coroutines(waiter: Waiter, loop: Object) -> Iterator[Object]:
    """Those of the loop's tasks, and the ones that each of them awaits."""
    for task in _tasks(waiter):
        members = _struct(task)
        pending = [each for each in members if each.is_a("coroutine")] if loop in members else []
        for coroutine in pending:
            yield coroutine
            frame = suspended_frame(coroutine)
            if frame and len(pending) < _MAX_DEPTH:
                awaited = (each for each in frame.value_stack(12) if each.is_a("coroutine"))
                pending += [each for each in awaited if each not in pending]


def _tasks(waiter: Waiter) -> list[Object]:
    heap, module = waiter.interpreter.heap, waiter.interpreter.module("asyncio.tasks")
    if heap.layout.minor < 14:
        registry = module.attr("_scheduled_tasks") or module.attr("_all_tasks")
        return [each.unwrap() for each in registry.attr("data").items()[:_MAX_TASKS]]
    # The thread's state points to the running task, which is in a doubly linked ring of them all.
    state = (Object(heap, word) for word in heap.words(waiter.thread.state, _THREAD_STATE_WORDS))
    running = next((each for each in state if each.is_a("_asyncio.Task")), None)
    if running is None:
        return []
    nodes = range(running.address, running.address + min(running.type.size, 512), 8)
    start = next((node for node in nodes if heap.word(heap.word(node) + 8) == node), 0)
    tasks: list[Object] = []
    node = heap.word(start)
    while node not in (0, start) and len(tasks) < _MAX_TASKS:
        tasks.append(Object(heap, node - (start - running.address)))
        node = heap.word(node)
    return tasks


def _struct(found: Object) -> list[Object]:
    """Futures and tasks are private C structs, so take every word that is an object."""
    words = min((found.type.size - found.heap.layout.head) // 8, 24)
    return list(filter(None, map(found.field, range(words))))
