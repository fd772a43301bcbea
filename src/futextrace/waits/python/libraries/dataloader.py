"""torch's DataLoader: a wait for a batch leads to the worker that was given its indices.

Checked against torch 2.13.
"""

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import changes_to
from futextrace.waits.python.libraries.versions import is_known
from futextrace.waits.python.processes import owner_of_worker
from futextrace.waits.python.waiter import Waiter, any_of, version_of

_LOADER = "data/dataloader"


def decode(waiter: Waiter) -> Wait | None:
    caller = waiter.caller
    if caller is None:
        return None
    if caller.is_in(_LOADER, "_try_get_data") and _awaits_item(waiter):
        return _batch(waiter, caller.local("self"))
    if caller.is_in("_utils/worker", "_worker_loop") and _awaits_item(waiter):
        return _idle_worker(waiter, caller)
    if caller.is_in("_utils/pin_memory", "do_one_step") and _awaits_item(waiter):
        return waiter.refine(kind="executor-idle", nature="work", label="a batch to pin")
    return None


def _awaits_item(waiter: Waiter) -> bool:
    """Not while it reads or unpickles one, which can block for other reasons."""
    polls = waiter.inside("multiprocessing/connection", "poll")
    gets = polls or (waiter.condition and waiter.inside("queue", "get"))
    return bool(gets) and is_known(waiter, "torch", (2, 0), 2)


def _batch(waiter: Waiter, loader: Object) -> Wait | None:
    number = loader.attr("_rcvd_idx").as_int()
    workers, queues = loader.attr("_workers").items(), loader.attr("_index_queues").items()
    # A batch's entry is (worker,) until it has arrived, and (worker, data) from then on.
    entries = ((key.as_int(), value.items()) for key, value in loader.attr("_task_info").entries())
    outstanding = {batch: entry[0].as_int() for batch, entry in entries if len(entry) == 1}
    in_order = loader.attr("_in_order").as_int() != 0
    given = {outstanding.get(number)} if in_order else set(outstanding.values())
    places = [place for place in range(min(len(workers), len(queues))) if place in given]
    if number is None or not places or len(places) < len(given):
        return None
    owners = [owner_of_worker(waiter, workers[place]) for place in places]
    label = f"batch {number} of its DataLoader" if in_order else "any batch of its DataLoader"
    if not all(owner.pid for owner in owners):
        # The loader raises when its poll next times out, so that timeout stays.
        gone = {"gone": "the worker that has it has ended"}
        return waiter.wait("loader-batch", "result", loader, label, owners=(Owner(),), facts=gone)
    carriers = [queues[place].attr("_thread") for place in places]
    carriers.append(loader.attr("_pin_memory_thread"))
    # Batch numbers recur in every epoch, but with new workers or after more indices were sent.
    sent = [changes_to(queue.attr("_buffer")) for queue in queues]
    return waiter.wait(
        "loader-batch",
        "result",
        loader,
        label,
        owners=any_of([*owners, *map(waiter.owner_of_thread, carriers)]),
        needs_all=False,
        timeout=loader.attr("_timeout").as_number() or None,
        version=version_of(number, owners, sent),
        restless=True,
    )


def _idle_worker(waiter: Waiter, loop: PythonFrame) -> Wait | None:
    """It has no task in hand only once its queue's feeder thread has sent the last batch."""
    results = loop.local("data_queue")
    if not results.attr("_buffer"):
        return None
    feeder = waiter.owner_of_thread(results.attr("_thread"))
    thread = waiter.interpreter.threads.get(feeder.tid or 0)
    resting = thread and thread.frames and thread.frames[0].is_in("threading", "wait")
    if thread and (not resting or results.attr("_buffer").length()):
        label = "its last batch to be sent"
        return waiter.wait("loader-send", "signal", results, label, owners=(feeder,))
    return waiter.refine(kind="executor-idle", nature="work", label="a task from its DataLoader")
