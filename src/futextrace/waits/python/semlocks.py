"""multiprocessing's locks, semaphores, conditions, events and barriers.

All are named POSIX semaphores, which record no owner. But each process counts what it has taken.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from futextrace.model.state import Claim, Nature, Wait
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.process import Process
from futextrace.waits.python.holders import reentry
from futextrace.waits.python.names import nearby
from futextrace.waits.python.reach import Reach, who_reaches
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import SEMLOCK, Waiter
from futextrace.waits.sample import Sample

_SYNCHRONIZE, _QUEUES = "multiprocessing/synchronize", "multiprocessing/queues"


class _SemLock(Struct, frozen=True):
    handle: int
    last_ident: int
    count: int
    limit: int

    @classmethod
    def of(cls, found: Object) -> "_SemLock":
        counts = found.address + found.heap.layout.head + 16
        return cls(
            found.word(0), found.word(1), found.heap.integer(counts), found.heap.integer(counts + 4)
        )


def decode(waiter: Waiter) -> Wait | None:
    semlock = waiter.primitive
    if not semlock.is_a(SEMLOCK):
        return None
    state = _SemLock.of(semlock)
    kind, nature, label = _classify(waiter, semlock, state)
    below = waiter.os_thread.wait
    key, timeout = waiter.sample.process.memory_key(state.handle), below.timeout if below else None
    holder = waiter.owner(state.last_ident)
    if kind != "mp-lock" or state.count <= 0 or not holder.pid:
        reached = who_reaches(waiter, semlock) if nature != "work" else Reach()
        return Wait(kind, nature, key, label, timeout=timeout, **reached)
    facts: dict[str, int | str] = {}
    if holder == waiter.itself:
        entered = (
            f for f, each in waiter.thread.context_managers if each.attr("_semlock") == semlock
        )
        frame = next(entered, None)
        if frame is None:  # taken by hand, perhaps for another process to release
            return Wait(kind, nature, key, label, timeout=timeout, **who_reaches(waiter, semlock))
        facts["reentered"] = reentry(waiter.thread, frame)
    return Wait(kind, nature, key, label, (holder,), timeout=timeout, facts=facts)


def _classify(waiter: Waiter, semlock: Object, state: _SemLock) -> tuple[str, Nature, str]:
    if queue := waiter.receiver(_QUEUES, "get", "put", "join"):
        reads = queue.attr("_rlock", "_semlock") == semlock
        if reads and is_pool_worker(waiter):
            return "mp-queue-get", "work", "its turn to take a task from its pool"
        name = waiter.label("multiprocessing " + queue.type.name, queue)
        if queue.attr("_sem", "_semlock") == semlock:
            return "mp-queue-put", "result", f"room in {name}"
        if queue.attr("_cond", "_wait_semaphore", "_semlock") == semlock:
            return "py-queue-join", "result", f"the last task_done() on {name}"
        if reads:
            return "mp-lock", "lock", f"the readers' lock of {name}"
        return "mp-lock", "lock", f"the writers' lock of {name}"
    if waiter.inside(_QUEUES, "_feed"):
        return "mp-lock", "lock", "the writers' lock of a multiprocessing Queue"
    if waiter.inside("multiprocessing/pool", "_help_stuff_finish"):
        return "mp-lock", "lock", "the readers' lock of its Pool's task queue"
    frames = [each for each in waiter.library_frames if each.is_in(_SYNCHRONIZE)]
    outer = frames[-1].local("self") if frames else _wrapper(waiter, semlock)
    outer = waiter.receiver("threading", "wait") or outer  # its Barrier is threading's
    name = waiter.label("multiprocessing " + (outer.type.name or "Lock"), outer or semlock)
    if state.limit == 1 and not outer.is_a("Semaphore"):
        return "mp-lock", "lock", name if outer.is_a("SemLock") else f"the lock of {name}"
    if waiter.inside(_SYNCHRONIZE, "notify"):
        return "py-condition", "result", f"a sleeper on {name} to say that it has woken"
    if outer.is_a("Barrier"):
        return "py-barrier", "result", name
    kinds = {"Event": "py-event", "Condition": "py-condition"}
    return kinds.get(outer.type.name, "py-semaphore"), "signal", name


def _wrapper(waiter: Waiter, semlock: Object) -> Object:
    """`lock.acquire` is the C object's own method, so no frame has the wrapper as `self`."""
    wrappers = nearby(waiter.thread.frames[:1], "SemLock")
    return next((each for each in wrappers if each.attr("_semlock") == semlock), waiter.nothing)


def is_pool_worker(waiter: Waiter) -> bool:
    return bool(
        waiter.inside("multiprocessing/pool", "worker")
        or waiter.inside("futures/process", "_process_worker")
    )


@dataclass
class _Known:
    process: Process
    handles: set[int] = field(default_factory=set)
    wrappers: list[int] = field(default_factory=list)  # the addresses of the Python objects
    attempts: int = 0


def read_claims(sample: Sample) -> Iterator[Claim]:
    process = sample.process
    handles = {each.start for each in process.mappings if "/sem." in each.path}
    interpreter = interpreter_of(sample) if handles else None
    if interpreter is None:
        return
    known = process.part(_Known)
    if handles != known.handles:
        known.handles, known.attempts = handles, 0
    wrappers = _by_handle(Object(interpreter.heap, address) for address in known.wrappers)
    if handles - wrappers.keys():
        # Not every named semaphore is Python's, so look less and less often.
        known.attempts += 1
        if known.attempts.bit_count() == 1:
            wrappers |= _find(interpreter, handles)
    known.wrappers = [each.address for each in wrappers.values()]
    for handle in sorted(handles & wrappers.keys()):
        if wrappers[handle].is_a("Lock", "RLock"):
            state = _SemLock.of(wrappers[handle].attr("_semlock"))
            # A holder that has exited, or one from before a fork, can never release it.
            tid = interpreter.tid_of_ident(state.last_ident) if state.count > 0 else None
            yield Claim(process.memory_key(handle), tid is not None, tid)


def _by_handle(objects: Iterable[Object]) -> dict[int, Object]:
    wrappers = (each for each in objects if each.attr("_semlock").is_a(SEMLOCK))
    return {each.attr("_semlock").word(0): each for each in wrappers}


def _find(interpreter: Interpreter, handles: set[int]) -> dict[int, Object]:
    registry = interpreter.module("multiprocessing.util").attr("_afterfork_registry", "data")
    found = _by_handle(reference.field(0) for _, reference in registry.entries())
    # Those that were unpickled in a spawned child are not registered.
    for thread in list(interpreter.threads.values())[-16:]:
        if handles - found.keys():
            found |= _by_handle(nearby(thread.frames, "SemLock"))
    return found
