"""joblib's Parallel, which polls for its results, and the idle threads of loky, its process pool.

Checked against joblib 1.4.2 and 1.6.0.
"""

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python import pools
from futextrace.waits.python.libraries.versions import is_known
from futextrace.waits.python.processes import owner_of_worker
from futextrace.waits.python.waiter import Waiter, any_of, version_of

_EXECUTOR = "loky/process_executor"


def decode(waiter: Waiter) -> Wait | None:
    caller = waiter.caller
    if caller is None:
        return None
    if caller.is_in("joblib/parallel", "_retrieve") and waiter.sleeps_in(caller):
        return _results(waiter, caller.local("self")) if _is_known(waiter) else None
    polls = waiter.inside("multiprocessing/connection", "wait")
    awaits_turn = waiter.primitive and waiter.inside("multiprocessing/queues", "get")
    if caller.is_in(_EXECUTOR, "_process_worker") and (polls or awaits_turn):
        label = "a task from its pool"
    elif caller.is_in(_EXECUTOR, "wait_result_broken_or_wakeup") and polls:
        label = "a result for its pool"
    elif caller.is_in("backend/queues", "_feed") and waiter.condition:
        label = "an item to send"
    elif caller.is_in("backend/resource_tracker", "main"):
        label = "a resource to track"
    else:
        return None
    if not _is_known(waiter):
        return None
    return waiter.refine(kind="executor-idle", nature="work", label=label)


def _is_known(waiter: Waiter) -> bool:
    return is_known(waiter, "joblib", (1, 3), 1)


def _results(waiter: Waiter, parallel: Object) -> Wait | None:
    done = parallel.attr("n_completed_tasks").as_int()
    owners = _runners(waiter, parallel.attr("_backend"))
    if done is None or not any(owner.pid for owner in owners):
        return None
    return waiter.wait(
        "joblib-result",
        "result",
        parallel,
        "the results of joblib's Parallel",
        owners=any_of(owners),
        needs_all=False,
        timeout=parallel.attr("timeout").as_number(),
        version=version_of(parallel.attr("_call_id").as_str(), done),
        restless=True,
    )


def _runners(waiter: Waiter, backend: Object) -> list[Owner]:
    """None for a backend that runs its tasks elsewhere, such as Dask's."""
    if (pool := backend.attr("_pool")).is_a("Pool"):
        return [*pools.workers_of(waiter, pool), *pools.handlers_of(waiter, pool)]
    executor = backend.attr("_workers")
    workers = [each for _, each in executor.attr("_processes").entries()]
    threads = executor.attr("_executor_manager_thread"), executor.attr("_call_queue", "_thread")
    return [owner_of_worker(waiter, each) for each in (*workers, *threads)] if workers else []
