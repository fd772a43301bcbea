"""queue.Queue and SimpleQueue."""

from futextrace.model.state import Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import SIMPLE_QUEUE, changes_to
from futextrace.waits.python import reach
from futextrace.waits.python.waiter import Waiter

# The ways to add an item, its condition variable included.
_PUTS = frozenset(("put", "put_nowait", "shutdown", "not_empty"))


def decode(waiter: Waiter) -> Wait | None:
    if waiter.primitive.is_a(SIMPLE_QUEUE):
        return _get(waiter, waiter.primitive)
    frame = waiter.inside("queue", "get", "put", "join") if waiter.condition else None
    if frame is None:
        return None
    queue = frame.local("self")
    if frame.code.function == "get":
        return _get(waiter, queue)
    label, version = waiter.label(queue.type.name, queue), _version(queue)
    if frame.code.function == "put":
        kind, label = "py-queue-put", f"room in {label}"
        detail = f"it is full (maxsize={queue.attr('maxsize').as_int()})"
    else:
        kind, label = "py-queue-join", f"the last task_done() on {label}"
        unfinished, queued = queue.attr("unfinished_tasks").as_int(), queue.attr("queue").length()
        detail = f"unfinished tasks: {unfinished}"
        detail += "" if queued is None else f", of which still queued: {queued}"
    return reach.ownerless(
        waiter, kind, "result", queue, label, version=version, facts={"detail": detail}
    )


def _get(waiter: Waiter, queue: Object) -> Wait:
    if waiter.inside("futures/thread", "_worker") and not waiter.inside("futures/thread", "run"):
        return waiter.wait("executor-idle", "work", queue, "a task for its ThreadPoolExecutor")
    if waiter.inside("multiprocessing/pool"):
        return waiter.wait("executor-idle", "work", queue, "work for its pool")
    if any(frame.is_in("logging/handlers", "dequeue") for frame in waiter.thread.frames[:3]):
        return waiter.wait("py-queue-get", "work", queue, "a log record")
    label = "an item from " + waiter.label(queue.type.name.rpartition(".")[2], queue)
    return reach.ownerless(
        waiter, "py-queue-get", "signal", queue, label, methods=_PUTS, version=_version(queue)
    )


def _version(queue: Object) -> int | None:
    return changes_to(queue.attr("queue"))
