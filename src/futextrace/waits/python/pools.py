"""multiprocessing's queues and pools, and the helpers that serve them."""

import contextlib
from collections.abc import Iterator

from futextrace.model.state import Claim, Owner, Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.gone import Facts, ended_or_lost_in_fork
from futextrace.waits.python.futures import manager_state, task_key
from futextrace.waits.python.processes import owner_of_worker
from futextrace.waits.python.reach import Reach, who_reaches
from futextrace.waits.python.semlocks import is_pool_worker
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter, any_of, version_of
from futextrace.waits.sample import Sample

_POOL, _QUEUES = "multiprocessing/pool", "multiprocessing/queues"
_CONNECTION = "multiprocessing/connection"
# Loops that read descriptors for as long as the program runs.
_SERVICES = (
    (_POOL, "_handle_results", "a result for its Pool"),
    (_POOL, "_wait_for_updates", "a change in its Pool's workers"),
    ("futures/process", "wait_result_broken_or_wakeup", "a result for its ProcessPoolExecutor"),
    ("futures/process", "_queue_management_worker", "a result for its ProcessPoolExecutor"),
    ("multiprocessing/resource_tracker", "main", "a resource to track"),
    ("multiprocessing/forkserver", "main", "a request to fork"),
    ("multiprocessing/managers", "serve_client", "a request to its manager"),
)


def decode_result(waiter: Waiter) -> Wait | None:
    result = waiter.receiver(_POOL, "wait", "next") if waiter.condition else waiter.nothing
    return wait_for(waiter, result) if result else None


def wait_for(waiter: Waiter, result: Object) -> Wait:
    pool = result.attr("_pool")
    label = "a result from " + waiter.label(pool.type.name or "Pool", pool or result)
    workers, handlers = workers_of(waiter, pool), handlers_of(waiter, pool)
    if not workers:
        return waiter.wait("mp-pool-result", "result", result, label, facts=_turnover(pool))
    facts: Facts = {}
    if not any(each.pid for each in handlers):
        workers = []
        facts = ended_or_lost_in_fork(waiter.sample, "the pool's threads have ended", plural=True)
    elif not handlers[-1].pid:
        workers = handlers = []
        facts = {"gone": "the thread that reads the pool's results has died", "lost": "results"}
    elif _has_replaced_a_worker(waiter, pool, workers):
        facts["detail"] = "a worker has died and been replaced, and a Pool never reruns its task"
    if result.type.name in ("ApplyResult", "IMapIterator"):  # the others await several tasks
        facts["task"] = task_key(result.attr("_job"), result.attr("_index"))
    progress = result.attr("_number_left").as_int() or result.attr("_index").as_int()
    return waiter.wait(
        "mp-pool-result",
        "result",
        result,
        label,
        owners=any_of(workers + handlers),
        needs_all=False,
        version=version_of(result.attr("_job").as_int(), progress),
        facts=facts | _turnover(pool),
    )


def read_tasks(sample: Sample) -> Iterator[Claim]:
    """The task that a worker has in hand. Its parent knows only that some worker has it."""
    interpreter = interpreter_of(sample)
    thread = interpreter.threads.get(sample.process.pid) if interpreter else None
    # The innermost loop is its own: a forked child has its parent's frames too.
    for frame in thread.frames if thread else ():
        if frame.is_in(_POOL, "worker"):
            numbers = [frame.local("job"), frame.local("i")]
        elif frame.is_in("futures/process", "_process_worker"):
            numbers = [frame.local("call_item").attr("work_id")]
        else:
            continue
        if all(numbers):
            yield Claim(task_key(*numbers), True, sample.process.pid)
        return


def workers_of(waiter: Waiter, pool: Object) -> list[Owner]:
    return [owner_of_worker(waiter, each) for each in pool.attr("_pool").items()]


def handlers_of(waiter: Waiter, pool: Object) -> list[Owner]:
    """The thread that runs the caller's generator of tasks, and the one that reads results."""
    return [waiter.owner_of_thread(pool.attr(n)) for n in ("_task_handler", "_result_handler")]


def _turnover(pool: Object) -> Facts:
    """Workers that fail as they start are too short-lived to be seen, but each gets a number."""
    identities = (worker.attr("_identity").items() for worker in pool.attr("_pool").items())
    numbers = [each[-1].as_int() or 0 for each in identities if each]
    found = {
        "newest_worker": max(numbers, default=None),
        "pool_size": pool.attr("_processes").as_int(),
        "max_tasks": pool.attr("_maxtasksperchild").as_int(),
        "unfinished": pool.attr("_cache").length(),
    }
    return {name: value for name, value in found.items() if value and 0 < value < 1 << 62}


def _has_replaced_a_worker(waiter: Waiter, pool: Object, workers: list[Owner]) -> bool:
    """The first workers are all started before the handler threads are."""
    handler = waiter.owner_of_thread(pool.attr("_worker_handler"))
    if pool.attr("_maxtasksperchild") or not handler.pid:
        return False
    try:
        stat = waiter.sample.target.stat
        began = stat(handler.pid, handler.tid).started
        return any(stat(w.pid, w.tid).started > began for w in workers if w.pid)
    except OSError:
        return False


def _dead_executor_worker(waiter: Waiter) -> int | None:
    """A worker that has failed. Its manager would break the pool, if it could stop reading."""
    for _, worker in manager_state(waiter.thread).get("processes", waiter.nothing).entries():
        pid = owner_of_worker(waiter, worker).pid
        with contextlib.suppress(OSError):
            if pid and (stat := waiter.sample.target.stat(pid)).state == "Z" and stat.exit_code:
                return pid
    return None


def decode_helper(waiter: Waiter) -> Wait | None:
    """A queue's feeder thread, and a manager's main thread."""
    if waiter.condition and waiter.inside(_QUEUES, "_feed"):
        return waiter.wait("executor-idle", "work", waiter.condition, "an item to send")
    if waiter.condition and waiter.inside("multiprocessing/managers", "serve_forever"):
        return waiter.wait("executor-idle", "work", waiter.condition, "its manager's shutdown")
    return None


def decode_pipe(waiter: Waiter) -> Wait | None:
    below = waiter.os_thread.wait
    if below is None or not below.files:
        return None
    queue = waiter.receiver(_QUEUES, "get", "put")
    name = waiter.label("multiprocessing " + queue.type.name, queue) if queue else None
    if waiter.inside(_CONNECTION, "_send"):
        feeder = waiter.inside(_QUEUES, "_feed")
        if not (queue or feeder):
            return None
        # A feeder is given only the queue's parts. Whoever can reach the queue can reach those.
        reached = who_reaches(waiter, feeder.local("buffer") if feeder else queue)
        label = f"room in the pipe of {name or 'a multiprocessing Queue'}"
        return waiter.refine(kind="mp-queue-put", nature="result", label=label, **reached)
    reading = waiter.inside(_CONNECTION, "_recv_bytes")
    if reading and (size := reading.local("size").as_int()) is not None:
        label = f"the rest of a message of {size} bytes"
        if dead := _dead_executor_worker(waiter):
            gone = f"worker process {dead} died before it had written all of it"
            ended = {"owners": (Owner(),), "files": (), "facts": {"gone": gone}}
            return waiter.refine(kind="mp-queue-get", nature="result", label=label, **ended)
        in_pool = waiter.inside(_POOL) or waiter.inside("futures/process")
        kind = "mp-queue-get" if name or in_pool else below.kind
        source = queue or reading.local("self")
        reached = who_reaches(waiter, source) if kind == "mp-queue-get" else Reach()
        facts = {"detail": "only its start has been written, as when the writer is killed midway"}
        return waiter.refine(kind=kind, nature="result", label=label, facts=facts, **reached)
    if queue and is_pool_worker(waiter):
        return waiter.refine(kind="mp-queue-get", nature="work", label="a task from its pool")
    if queue:
        reached = who_reaches(waiter, queue)
        return waiter.refine(kind="mp-queue-get", label=f"an item from {name}", **reached)
    for module, function, label in _SERVICES:
        if waiter.inside(module, function):
            return waiter.refine(kind="executor-idle", nature="work", label=label)
    return None
