"""The default lock of LLVM's and Intel's runtimes. Its waiters queue up and spin for ever.

Nothing here needs the runtime's symbols: the lock and the waiter's record are found by their
contents, among the words of the waiter's frames. Layouts: kmp_lock.h and kmp.h of LLVM 14 to 23.
"""

import contextlib
import struct
from collections.abc import Callable, Iterable
from itertools import pairwise

from futextrace.model.state import Owner, Wait
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.owners import tid_in_descriptor
from futextrace.waits.references import function_at, is_global, words_between
from futextrace.waits.sample import Sample, SampledThread

_LOCK = struct.Struct("Q8xii8xi")  # a pointer to itself, the queue's tail and head, the owner
_THREAD = struct.Struct("24xQ4xi")  # the pthread_t, and the runtime's own number for it
_SPIN_FLAG_WITHIN = 1024  # bytes of the thread's record
_ALIGNMENT = 64
_SAVED_REGISTERS = 56  # bytes at the top of a frame, with the return address


def decode(thread: SampledThread, frames: list[NativeFrame]) -> Wait | None:
    """`frames` are the runtime's, in a function that takes a lock."""
    sample, process = thread.sample, thread.sample.process
    memory, depth = process.memory, thread.native.index(frames[-1]) + 1
    if depth >= len(thread.native):
        return None
    caller = thread.native[depth]
    registers = (thread.native[0].registers or {}).values()
    words = [*words_between(thread, thread.native[0], caller), *registers]
    record = _record_among(thread, words)
    if record is None:
        return None
    number = _THREAD.unpack(memory.read(record, _THREAD.size))[1] + 1

    def is_awaited(word: int) -> bool:
        itself, tail, head, _ = _LOCK.unpack(memory.read(word, _LOCK.size))
        queued = head > 0 and tail > 0 and (head != tail or head == number)
        return bool(itself == word and queued)

    lock = _first(sample, (word for word in words if word % _ALIGNMENT == 0), is_awaited)
    if lock is None:
        return None
    # The releaser clears the next waiter's flag. Under contention each thread is nearly always
    # found here, so all flags must have been read while the queue stayed as it was.
    before = sample.once(_queues).setdefault(lock, memory.read(lock, _LOCK.size))
    flags = (w for w in words if record < w < record + _SPIN_FLAG_WITHIN and w % 4 == 0)
    if not any(memory.u32(flag) == 1 for flag in flags) or memory.read(lock, _LOCK.size) != before:
        return None
    address = _users_lock(thread, frames, caller) or lock
    name = lock_label(process, address)
    owners = _owners(sample, _LOCK.unpack(before)[3])
    return Wait("openmp-lock", "lock", process.memory_key(address), name, owners, restless=True)


def lock_label(process: Process, address: int) -> str:
    """Without the one opaque member of an omp_lock_t."""
    return label(process, "OpenMP lock", address).removesuffix("._x").removesuffix("._lk")


def _queues(_: Sample) -> dict[int, bytes]:
    return {}


def _first(sample: Sample, words: Iterable[int], fits: Callable[[int], bool]) -> int | None:
    for word in dict.fromkeys(words):
        mapping = sample.process.mapping_at(word)
        if mapping and mapping.permissions == "rw-p":
            with contextlib.suppress(UnreadableMemory):
                if fits(word):
                    return word
    return None


def _record_among(thread: SampledThread, words: Iterable[int]) -> int | None:
    """The thread's own kmp_info_t."""
    process = thread.sample.process

    def is_own(word: int) -> bool:
        descriptor, number = _THREAD.unpack(process.memory.read(word, _THREAD.size))
        tid = tid_in_descriptor(process, descriptor) if process.mapping_at(descriptor) else None
        return number >= 0 and process.outer_tids.get(tid or 0) == thread.tid

    return _first(thread.sample, (word for word in words if word % _ALIGNMENT == 0), is_own)


def _owners(sample: Sample, number: int) -> tuple[Owner, ...]:
    """Only a nestable lock records its owner, as the thread's number plus one."""
    for thread in sample.threads if number > 0 else ():
        words = words_between(thread, thread.native[0], thread.native[-1]) if thread.native else ()
        if record := _record_among(thread, words):
            data = sample.process.memory.read(record, _THREAD.size)
            if _THREAD.unpack(data)[1] + 1 == number:
                return (Owner(sample.process.pid, thread.tid),)
    return ()


def _users_lock(
    thread: SampledThread, frames: list[NativeFrame], caller: NativeFrame
) -> int | None:
    """The global that was passed in. The entry point keeps it in a register that callees save."""
    process = thread.sample.process
    code = function_at(process, caller.pc - 1)
    for inner, outer in pairwise(frames) if code else ():
        saved = list(words_between(thread, inner, outer))[-_SAVED_REGISTERS // 8 : -1]
        for word in saved:
            mapping = process.mapping_at(word)
            writable = mapping is not None and "w" in mapping.permissions
            if code and writable and code.refers_to(word) and is_global(process, word):
                return word
    return None
