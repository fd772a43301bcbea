"""concurrent.futures: a future leads to whoever runs it."""

from msgspec import Struct
from msgspec.structs import replace

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import simple_queue_items
from futextrace.waits.asyncio import loops
from futextrace.waits.gone import Facts, ended_or_lost_in_fork
from futextrace.waits.python import reach
from futextrace.waits.python.names import nearby
from futextrace.waits.python.processes import owner_of_worker
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter, any_of
from futextrace.waits.sample import Sample

_MAX_FUTURES = 512
_MAX_SEARCHES = 4


class _Runners(Struct, frozen=True):
    """Who can complete a future."""

    owners: tuple[Owner, ...]
    started: bool = False  # the one owner has taken it on
    detail: str = ""
    task: str = ""  # what the worker process that has it will claim
    ended: str = "the executor's workers have ended"
    plural: bool = True


def decode(waiter: Waiter) -> Wait | None:
    if not waiter.condition:
        return None
    if future := waiter.receiver("futures/_base", "result", "exception"):
        return wait_for(waiter, future)
    frame = waiter.inside("futures/_base", "wait", "as_completed")
    if frame is None:
        return None
    futures = (frame.local("pending") or frame.local("not_done")).items()[:_MAX_FUTURES]
    futures = [each for each in futures if each.attr("_state").as_str() in ("PENDING", "RUNNING")]
    wants_all = frame.local("return_when").as_str() == "ALL_COMPLETED"
    label = f"{'all' if wants_all else 'any'} of {len(futures)} futures"
    # Unlike the call's own objects, the futures are the same in each retry.
    first = min(futures, key=lambda each: each.address, default=frame.local("waiter"))
    return _wait(waiter, first, futures, label, wants_all=wants_all)


def wait_for(waiter: Waiter, future: Object) -> Wait:
    return _wait(waiter, future, [future], "the result of " + waiter.label("Future", future))


def _wait(
    waiter: Waiter, resource: Object, futures: list[Object], label: str, *, wants_all: bool = True
) -> Wait:
    known = [_runners(waiter, future) for future in futures]
    found = [each for each in known if each]
    if not found or (len(found) < len(known) and not wants_all):
        reached = reach.who_reaches(waiter, *futures) if futures else reach.Reach()
        return waiter.wait("py-future", "result", resource, label, **reached)
    started = [each for each in found if each.started]
    needs_all = bool(started) and (wants_all or len(found) == 1)
    owners = any_of([owner for each in (started if needs_all else found) for owner in each.owners])
    facts: Facts = {"detail": found[0].detail} if len(found) == 1 and found[0].detail else {}
    if len(known) == 1 and found[0].task:
        facts["task"] = found[0].task
    if not owners[0].pid:
        facts = ended_or_lost_in_fork(waiter.sample, found[0].ended, plural=found[0].plural)
    on_own_loop = waiter.itself in owners and loops.own_loop(waiter)
    kind = "asyncio-loop" if on_own_loop else "py-future"
    return waiter.wait(
        kind, "result", resource, label, owners=owners, needs_all=needs_all, facts=facts
    )


def _runners(waiter: Waiter, future: Object) -> _Runners | None:
    executors = waiter.sample.once(_Executors)
    executors.look_at_threads(waiter)
    if found := executors.futures.get(future.address):
        return found
    if owner := loops.runner_of(waiter, future):
        ended = "the thread of its event loop has ended"
        return _Runners(
            (owner,), True, "an event loop runs its coroutine", ended=ended, plural=False
        )
    executors.look_at_variables(waiter)
    return executors.futures.get(future.address)


class _Executors:
    """The futures of every executor that has been come across, by address."""

    def __init__(self, sample: Sample) -> None:
        self.futures: dict[int, _Runners] = {}
        self._seen: set[int] = set()
        self._searched: set[Waiter] = set()
        interpreter = interpreter_of(sample)
        self._threads = list(interpreter.threads.values()) if interpreter else []

    def look_at_threads(self, waiter: Waiter) -> None:
        threads, self._threads = self._threads, []
        queues: dict[Object, list[Owner]] = {}
        for thread in threads:
            owner = Owner(waiter.sample.process.pid, thread.tid)
            if worker := thread.find("futures/thread", "_worker"):
                queues.setdefault(worker.local("work_queue"), []).append(owner)
                future = worker.local("work_item").attr("future")
                if thread.find("futures/thread", "run"):
                    self.futures[future.address] = _Runners((owner,), started=True)
            elif state := manager_state(thread):
                self._add_process_pool(waiter, state, owner)
        for queue, owners in queues.items():
            self._add_thread_pool(queue, owners)

    def look_at_variables(self, waiter: Waiter) -> None:
        """Nothing else leads to an executor whose threads did not survive a fork."""
        if waiter in self._searched or len(self._searched) >= _MAX_SEARCHES:
            return
        self._searched.add(waiter)
        for executor in nearby(waiter.thread.frames, "ThreadPoolExecutor", "ProcessPoolExecutor"):
            if queue := executor.attr("_work_queue"):
                workers = executor.attr("_threads").items()
                self._add_thread_pool(queue, [waiter.owner_of_thread(each) for each in workers])
            else:
                manager_thread = _manager_thread(executor)
                if manager_thread and not waiter.owner_of_thread(manager_thread).pid:
                    self._add(_pending(executor.attr("_pending_work_items")), _Runners((Owner(),)))

    def _add(self, work_items: list[Object], runners: _Runners) -> None:
        for item in work_items:
            self.futures.setdefault(item.attr("future").address, runners)

    def _add_thread_pool(self, queue: Object, workers: list[Owner]) -> None:
        if queue.address not in self._seen:
            self._seen.add(queue.address)
            detail = (
                f"it is queued until a thread of its executor is free; there are {len(workers)}"
            )
            self._add(simple_queue_items(queue), _Runners(any_of(workers), detail=detail))

    def _add_process_pool(self, waiter: Waiter, state: dict[str, Object], manager: Owner) -> None:
        nothing = waiter.nothing
        workers = [each for _, each in state.get("processes", nothing).entries()]
        feeder = state.get("call_queue", nothing).attr("_thread")
        owners = [manager, *(owner_of_worker(waiter, each) for each in (feeder, *workers))]
        runners = _Runners(any_of(owners))
        for number, item in state.get("pending_work_items", nothing).entries():
            self._add([item], replace(runners, task=task_key(number)))


def task_key(*numbers: Object) -> str:
    """Unique only within one pool."""
    return ":".join(("task", *(str(each.as_int() or 0) for each in numbers)))


def _pending(work_items: Object) -> list[Object]:
    return [item for _, item in work_items.entries()]


def _manager_thread(executor: Object) -> Object:
    return executor.attr("_executor_manager_thread") or executor.attr("_queue_management_thread")


def manager_state(thread: PythonThread) -> dict[str, Object]:
    """The variables of a ProcessPoolExecutor's own thread: attributes, or before 3.9 arguments."""
    frame = thread.find("futures/process", "run", "_queue_management_worker")
    if frame is None:
        return {}
    manager = frame.local("self")
    return frame.locals() | {name: manager.attr(name) for name in manager.attributes()}
