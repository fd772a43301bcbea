"""pthread mutexes of every kind, which std::mutex and the loader's locks are too."""

import struct

from msgspec import Struct

from futextrace.model.state import Owner, Wait
from futextrace.tracee.process import Process
from futextrace.waits.kernel import futex
from futextrace.waits.kernel.futex import FutexCall
from futextrace.waits.libc import layouts
from futextrace.waits.libc.callers import glibc_wait, reentry
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.owners import owner_of
from futextrace.waits.sample import SampledThread

_CONTENDED = 2
_WAITERS, _TID_MASK = 0x80000000, 0x3FFFFFFF
_ROBUST, _PRIORITY_PROTECT, _SHARED = 0x10, 0x40, 0x80
_KNOWN_KIND_BITS = 0x3F3
_CEILING_SHIFT = 19
_NAMES = ("mutex_lock", "mutex_timedlock", "mutex_clocklock", "mutex_cond_lock")


class _Mutex(Struct, frozen=True):
    lock: int
    count: int
    owner: int
    nusers: int
    kind: int

    @classmethod
    def at(cls, process: Process, address: int) -> "_Mutex":
        data = process.memory.read(address, 20)
        return cls(*(struct.unpack_from("I", data, offset)[0] for offset in layouts.MUTEX.values()))

    def holder(self, call: FutexCall) -> int | None:
        """The tid that holds it, if its words agree with each other and with the waiter's call."""
        if self.kind & ~_KNOWN_KIND_BITS or self.nusers > layouts.MAX_TID:
            return None
        if self.kind & _ROBUST:
            tid = self.lock & _TID_MASK if call.value & _WAITERS else 0
        else:
            word = self.lock
            if self.kind & _PRIORITY_PROTECT:
                word &= (1 << _CEILING_SHIFT) - 1
            consistent = word in (1, _CONTENDED) and call.private != bool(self.kind & _SHARED)
            tid = self.owner if consistent and self.nusers else 0
        return tid if 0 < tid <= layouts.MAX_TID else None


def decode(thread: SampledThread) -> Wait | None:
    process = thread.sample.process
    call = futex.futex_call(thread)
    if call is None:
        return None
    if call.command in (futex.LOCK_PI, futex.LOCK_PI2):
        # The kernel itself reads the owner from this word, whatever the runtime.
        tid = process.memory.u32(call.address) & _TID_MASK
        return _wait(thread, call, tid if 0 < tid <= layouts.MAX_TID else None)
    inside = glibc_wait(thread)
    if inside and inside.through(*_NAMES):
        return _wait(thread, call, _Mutex.at(process, call.address).holder(call))
    if call.value != _CONTENDED and not call.value & _WAITERS and not call.value >> _CEILING_SHIFT:
        return None
    holder = _Mutex.at(process, call.address).holder(call)
    if holder is None:
        return None
    if inside is None:
        # With no names at all (stripped and static), only a live holder is believed.
        nameless = not thread.native or thread.native[0].frame.function.startswith("0x")
        believed = nameless and call.value == _CONTENDED and holder in process.outer_tids
    elif call.command == futex.WAIT and call.value == _CONTENDED:
        # A bare lock of glibc's own waits in the same way, and what follows it can be anything.
        believed = inside.through("cond_wait", "cond_timedwait", "cond_clockwait")
    else:
        # The timed, robust and priority variants are reached by a jump.
        believed = not inside.through("cond_", "rwlock", "barrier", "sem_", "join")
    return _wait(thread, call, holder) if believed else None


def _wait(thread: SampledThread, call: FutexCall, holder: int | None) -> Wait:
    process = thread.sample.process
    owners = () if holder is None else (owner_of(thread, call.address, holder),)
    mapping = process.mapping_at(call.address)
    loader = mapping is not None and mapping.path.rpartition("/")[2].startswith(
        ("ld-linux", "ld-2.")
    )
    return Wait(
        "loader-lock" if loader else "mutex",
        "lock",
        process.memory_key(call.address),
        "the dynamic loader's lock" if loader else label(process, "mutex", call.address),
        owners,
        timeout=call.timeout,
        facts=reentry(thread) if owners == (Owner(process.pid, thread.tid),) else {},
    )
