"""threading.Lock and RLock, and the lock inside a buffered file."""

from typing import Any

from futextrace.model.state import Nature, Owner, Wait
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.asyncio import loops
from futextrace.waits.gone import ended_or_lost_in_fork
from futextrace.waits.python import gil, reach
from futextrace.waits.python.holders import Mark, read_marks, reentry
from futextrace.waits.python.waiter import LOCK, RLOCK, Waiter

_BUFFERED = ("_io.BufferedWriter", "_io.BufferedReader", "_io.BufferedRandom")


def decode(waiter: Waiter) -> Wait | None:
    lock = waiter.primitive
    if lock.is_a(RLOCK):
        ident = lock.word(1)
        held = held_by(waiter, ident) if ident else {}
        return waiter.wait("py-rlock", "lock", lock, _label(waiter, "RLock", lock), **held)
    if not lock.is_a(LOCK):
        return None
    label = _label(waiter, "Lock", lock)
    if mark := _holder(waiter, lock):
        facts: dict[str, int | str] = {}
        if mark.thread is waiter.thread:
            facts["reentered"] = reentry(waiter.thread, mark.frame)
        owners = (Owner(waiter.sample.process.pid, mark.thread.tid),)
        return waiter.wait(
            "py-lock", "lock", lock, label, owners=owners, evidence=mark.evidence, facts=facts
        )
    if coroutine := loops.suspended_holder(waiter, lock):
        detail = (
            f"the coroutine {coroutine} holds it across an await, and this thread runs its loop"
        )
        owners = (waiter.itself,)
        return waiter.wait(
            "asyncio-loop", "lock", lock, label, owners=owners, facts={"detail": detail}
        )
    nature: Nature = "sleep" if _is_park(waiter, lock) else "lock"
    return reach.ownerless(waiter, "py-lock", nature, lock, label)


def held_by(waiter: Waiter, ident: int) -> dict[str, Any]:
    """The owners and facts of a lock that records its holder's ident."""
    owner = waiter.owner(ident)
    gone = ended_or_lost_in_fork(waiter.sample, "the thread that holds it has exited")
    if owner == waiter.itself:
        return {"owners": (owner,), "facts": {"reentered": reentry(waiter.thread, None)}}
    if waiter.interpreter.finalizer:
        holder = next((each for each in waiter.sample.threads if each.tid == owner.tid), None)
        if holder is None or gil.is_parked(holder, waiter.interpreter):
            owner, gone = Owner(), {"gone": f"its holder is {gil.PARKED}"}
    return {"owners": (owner,), "facts": {} if owner.pid else gone}


def _holder(waiter: Waiter, lock: Object) -> Mark | None:
    marks = waiter.sample.once(read_marks).get(lock.address, [])
    marks = [each for each in marks if not _is_signalling(waiter, each)]
    for evidence in ("memory", "stack"):
        chosen = {each.thread: each for each in marks if each.evidence == evidence}
        if len(chosen) > 1:  # some have released it inside their blocks
            chosen.pop(waiter.thread, None)
        if chosen:
            return next(iter(chosen.values())) if len(chosen) == 1 else None
    return None


def _is_signalling(waiter: Waiter, mark: Mark) -> bool:
    """Taking a lock twice by hand is a way to wait until another thread releases it."""
    if mark.thread is not waiter.thread or mark.evidence == "memory":
        return False
    return not mark.paired or mark.frame is waiter.thread.frames[0]


def _is_park(waiter: Waiter, lock: Object) -> bool:
    """Whether it has just taken the lock itself, and nobody else has any way to release it."""
    frame = waiter.thread.frames[0] if waiter.thread.frames else None
    flow = frame and flow_of(frame)
    if not (frame and flow) or lock.references > (2 if waiter.interpreter.layout.minor < 14 else 1):
        return False
    paths = flow.acquired(frame.offset)
    is_local = any(len(path) == 1 and frame.local(path[0]) == lock for path in paths)
    return is_local and not flow.releases and len(flow.acquires) == 2


def _label(waiter: Waiter, noun: str, lock: Object) -> str:
    for frame in waiter.thread.frames[:2]:
        owner = frame.local("self")
        if frame.code.module.startswith("/logging/"):
            if frame.globals.get("_lock") == lock:
                return "logging's module lock"
            if owner.attr("lock") == lock:
                return f"the lock of a logging {owner.type.name}"
    for frame in reversed(waiter.library_frames):
        owner = frame.local("self")
        inner = (Object(lock.heap, each) for each in owner.attributes().values())
        if any(lock in (each, each.attr("_lock")) for each in inner):
            return "the lock inside " + waiter.label(owner.type.name, owner)
    return waiter.label(noun, lock)


def decode_buffered_file(waiter: Waiter) -> Wait | None:
    """Its struct is private, but has always had the owner's ident right after the lock."""
    if waiter.futex is None or waiter.primitive:
        return None
    for file in waiter.objects_in_use():
        if file.is_a(*_BUFFERED):
            for index in range(20):
                if file.word(index) in (waiter.futex, waiter.parked_on or -1):
                    ident = file.word(index + 1)
                    label = f"the lock of the buffered file on fd {_descriptor(file)}"
                    held = held_by(waiter, ident) if ident else {}
                    return waiter.wait("py-lock", "lock", file, label, **held)
    return None


def _descriptor(file: Object) -> int | str:
    raw = file.attr("raw")
    return raw.word(0) & 0x7FFFFFFF if raw.is_a("_io.FileIO") else "?"
