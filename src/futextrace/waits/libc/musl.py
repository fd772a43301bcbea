"""Waits in musl, whose shared library has no names inside it. The layouts are those of 1.2.

Only joins and the mutexes that record a holder can be checked against memory. Any other futex is
marked as unread, so that a job which waits on one is not taken for idle.
"""

import struct

from msgspec.structs import replace

from futextrace.model.state import Owner, Wait
from futextrace.tracee.frames import is_glibc, is_musl
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.symbols import Symbols
from futextrace.waits.kernel import futex
from futextrace.waits.libc import layouts
from futextrace.waits.libc.callers import reentry
from futextrace.waits.libc.labels import label
from futextrace.waits.sample import SampledThread

_WAITERS, _TID_MASK = 0x80000000, 0x3FFFFFFF
_KINDS = (1, 2)  # recursive and error-checking, when private and not robust
_TID, _JOIN_STATE, _JOINABLE = 48, 56, 2  # in x86-64's struct pthread


def decode(thread: SampledThread) -> Wait | None:
    call = futex.futex_call(thread)
    if not (call and thread.wait and thread.native and _is_in_musl(thread)):
        return None
    try:
        if call.op == futex.WAIT | futex.PRIVATE and (
            wait := _join(thread, call) or _mutex(thread, call)
        ):
            return wait
    except UnreadableMemory:
        pass
    return replace(thread.wait, facts={"unread": 1})


def _is_in_musl(thread: SampledThread) -> bool:
    """A static musl that was built with unwind tables is not told apart from its program."""
    process, innermost = thread.sample.process, thread.native[0]
    if is_glibc(innermost.frame):
        return False
    mapping = process.mapping_at(innermost.pc)
    module = process.part(Symbols).module(mapping) if mapping else None
    return is_musl(innermost.frame) or bool(module and module.binary().static_libc.is_musl)


def _join(thread: SampledThread, call: futex.FutexCall) -> Wait | None:
    sample, start = thread.sample, call.address - _JOIN_STATE
    memory = sample.process.memory
    if call.value != _JOINABLE or not layouts.has_self_pointer() or memory.u64(start) != start:
        return None
    owner = sample.owner(memory.i32(start + _TID))
    if owner.pid is None:
        return None
    key, name = sample.process.memory_key(call.address), f"the end of thread {owner.tid}"
    return Wait("thread-join", "end", key, name, (owner,), timeout=call.timeout)


def _mutex(thread: SampledThread, call: futex.FutexCall) -> Wait | None:
    process, start = thread.sample.process, call.address - 4
    if not call.value & _WAITERS or start % 8:
        return None
    kind, word, waiters = struct.unpack("III", process.memory.read(start, 12))
    # No name confirms that this is a mutex, so only a live holder is believed.
    owner = thread.sample.owner(word & _TID_MASK)
    if kind not in _KINDS or word != call.value or owner.pid is None:
        return None
    if not 0 < waiters <= len(thread.sample.threads):
        return None
    return Wait(
        "mutex",
        "lock",
        process.memory_key(start),
        label(process, "mutex", start),
        (owner,),
        timeout=call.timeout,
        facts=reentry(thread) if owner == Owner(process.pid, thread.tid) else {},
    )
