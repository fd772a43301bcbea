"""pthread_join, and so std::thread::join."""

from futextrace.model.state import Wait
from futextrace.waits.libc import layouts
from futextrace.waits.libc.callers import glibc_wait
from futextrace.waits.libc.owners import tid_in_descriptor
from futextrace.waits.sample import SampledThread

_DESCRIPTOR_SIZE = 2560  # at most
_DESCRIPTOR_ALIGNMENT = 64


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    # The kernel wakes this futex when the thread exits, and it does so as if it were shared.
    if inside is None or inside.call.private or not inside.call.value:
        return None
    sample, call = thread.sample, inside.call
    if inside.through("cond_", "rwlock", "barrier", "mutex_"):
        return None
    tid = _joined_tid(thread, call.address, call.value)
    if tid is None or tid <= 0:
        return None
    owner = sample.owner(tid)
    key, name = sample.process.memory_key(call.address), f"the end of thread {owner.tid}"
    return Wait("thread-join", "end", key, name, (owner,), timeout=call.timeout)


def _joined_tid(thread: SampledThread, address: int, value: int) -> int | None:
    process = thread.sample.process
    if not layouts.has_self_pointer():
        private = process.memory_key(address).startswith("mem:")
        return value if private and value in process.outer_tids else None
    # The futex is a field of the thread's descriptor: its tid, or in newer releases its state.
    nearest = address - address % _DESCRIPTOR_ALIGNMENT
    for start in range(nearest, address - _DESCRIPTOR_SIZE, -_DESCRIPTOR_ALIGNMENT):
        if (tid := tid_in_descriptor(process, start)) is not None:
            return tid
    return None
