"""std::sync and thread parking, as they are since Rust 1.62. No lock records its holder."""

import re

from futextrace.model.state import Wait
from futextrace.waits.kernel.futex import FutexCall, futex_call
from futextrace.waits.libc.callers import frame_holds
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.once import find_runners, wait_for_initialiser
from futextrace.waits.sample import SampledThread

# The paths change between releases, and v0 mangling puts the type in angle brackets.
_PRIMITIVE = re.compile(
    r"std::[\w:]*(?:(?P<mutex>Mutex>?::lock_contended)|(?P<read>RwLock>?::read_contended)"
    r"|(?P<write>RwLock>?::write_contended)|(?P<once>Once>?::(?:call|wait))"
    r"|(?P<condvar>Condvar>?::wait)|(?P<barrier>Barrier>?::wait)|(?P<park>>?::park|::scope))"
)
_CHANNEL = re.compile(r"(?:mpmc|mpsc|crossbeam_channel)::\S*.*?::(recv|send)")
_RUNS_ONCE = re.compile(r"std::[\w:]*Once>?::call")
_READERS = (1 << 30) - 1  # all ones for a writer
_WRITERS_FUTEX = 4  # from the start of an RwLock
_PARKED = 0xFFFFFFFF
_WAIT = 0x89  # FUTEX_WAIT_BITSET, private


def rust_call(thread: SampledThread) -> FutexCall | None:
    """Its futex call, if that was made as Rust's libraries make theirs."""
    call = futex_call(thread)
    direct = len(thread.native) > 1 and thread.native[0].frame.function == "syscall"
    return call if call and call.private and direct else None


def functions(thread: SampledThread, start: int = 0, end: int | None = None) -> str:
    frames = (f for each in thread.native[start:end] for f in (*each.inlined, each.frame))
    return "\n".join(frame.function for frame in frames)


def decode(thread: SampledThread) -> Wait | None:
    call = rust_call(thread)
    if call is None or call.op != _WAIT:
        return None
    process, address = thread.sample.process, call.address
    key, callers = process.memory_key(address), functions(thread, 1, 3)
    found = [match.lastgroup for match in _PRIMITIVE.finditer(callers)]
    # Inlining can put a park straight into Once::call, whose own word never has this value.
    parks = found[0] in ("park", "once") if found else _CHANNEL.search(callers)
    if call.value == _PARKED and parks:
        return _parked(thread, call)
    match "barrier" if "barrier" in found and found[0] == "condvar" else next(iter(found), None):
        case "mutex":
            return Wait("rust-mutex", "lock", key, label(process, "Mutex", address))
        case "read":
            return _rwlock(thread, "rwlock-read", address)
        case "write":
            return _rwlock(thread, "rwlock-write", address - _WRITERS_FUTEX)
        case "once":
            return _once(thread, address)
        case "barrier":
            name = label(process, "Barrier", address)
            return Wait("barrier", "result", key, name, version=call.value)
        case "condvar":
            name = label(process, "Condvar", address)  # its word counts notifications
            return Wait(
                "rust-condvar", "signal", key, name, timeout=call.timeout, version=call.value
            )
    return None


def _rwlock(thread: SampledThread, kind: str, start: int) -> Wait:
    process = thread.sample.process
    readers = process.memory.u32(start) & _READERS
    facts: dict[str, int | str] = {}
    if readers == _READERS:
        facts["detail"] = "A writer holds it."
    elif readers:
        held = "1 reader holds it" if readers == 1 else f"{readers} readers hold it"
        facts |= {"readers": readers, "detail": f"{held}, and new readers queue behind a writer."}
    name = label(process, "RwLock", start)
    return Wait(kind, "lock", process.memory_key(start), name, facts=facts)


def _once(thread: SampledThread, address: int) -> Wait:
    def runs(other: SampledThread, index: int) -> bool:
        """The guard that will complete it is a local of the same function that waiters are in."""
        waits = "futex_wait" in functions(other, index - 1, index) or index == 1
        calls = _RUNS_ONCE.search(other.native[index].frame.function)
        if not calls or waits:
            return False
        # A register may hold it, saved by any callee. A waiter's callees have it in any case.
        awaited = futex_call(other)
        first = index if awaited and awaited.address == address else 0
        return frame_holds(other, first, address, index + 1 - first)

    sample = thread.sample
    name = label(sample.process, "Once", address)
    return wait_for_initialiser(thread, "once", name, address, find_runners(sample, address, runs))


def _parked(thread: SampledThread, call: FutexCall) -> Wait:
    """The futex is the thread's own. Channels park too, and inlining can hide that one does."""
    key, timeout = thread.sample.process.memory_key(call.address), call.timeout
    channel = _CHANNEL.search(functions(thread, 1, 6))
    if channel is None:
        return Wait("rust-park", "signal", key, "unpark() or a channel", timeout=timeout)
    if channel[1] == "send":
        return Wait("rust-send", "result", key, "room in a channel", timeout=timeout)
    return Wait("rust-receive", "signal", key, "a message on a channel", timeout=timeout)
