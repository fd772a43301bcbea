"""Narrows down who holds a native lock that records no holder.

A holder must be able to release the lock, so one of its live frames should refer to it. That makes
a thread a candidate, and never an owner: it may as well have released the lock already.
"""

import contextlib
import re
from collections import defaultdict

from msgspec.structs import replace

from futextrace.model.plumbing import is_runtime_module
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits.libc.pools import has_whole_stack
from futextrace.waits.references import Function, function_at, is_global, words_between
from futextrace.waits.sample import Sample, SampledThread

_READ = r"rwlock_\w*rdlock|RwLock>?::read_contended"
_TAKES_RWLOCK = re.compile(rf"{_READ}|rwlock_\w*wrlock|RwLock>?::write_contended")
# By the kind of wait, the functions that take such a lock.
_TAKES = {
    "openmp-lock": re.compile(r"omp_set_(nest_)?lock|critical"),
    "rust-mutex": re.compile(r"Mutex>?::lock_contended"),
    "rwlock-read": _TAKES_RWLOCK,
    "rwlock-write": _TAKES_RWLOCK,
}
_HEADER = 16  # an Arc or a shared_ptr points this far before its contents
_MAX_FRAMES = 48
_MAX_THREADS = 512
_MAX_LOCKS = 16


def narrow_holders(sample: Sample) -> None:
    """Set `reachers` on each such wait, and `strangers` where there is a deadlock to explain it."""
    locks = defaultdict(list)
    for thread in sample.threads if len(sample.threads) <= _MAX_THREADS else ():
        wait = thread.wait
        if wait and wait.kind in _TAKES and not wait.owners and wait.key.startswith("mem:"):
            locks[int(wait.key.rpartition(":")[2], 16)].append(thread)
    for address, waiters in list(locks.items())[:_MAX_LOCKS]:
        with contextlib.suppress(UnreadableMemory, OSError):
            _narrow(sample, address, waiters)


def _narrow(sample: Sample, address: int, waiters: list[SampledThread]) -> None:
    in_code = is_global(sample.process, address)
    others = [thread for thread in sample.threads if thread not in waiters]
    refers = {thread: _refers(thread, address, in_code=in_code) for thread in others}
    retakers = [thread for thread in waiters if in_code and _took_it_before(thread, address)]
    candidates = [*retakers, *(thread for thread in others if refers[thread])]
    # A reference can hide in a register or on the heap, so its absence alone rules nobody out.
    explained = any(thread.wait and thread.wait.nature == "lock" for thread in candidates)
    strangers = tuple(t.tid for t in others if explained and refers[t] is False)
    reachers = tuple(thread.tid for thread in candidates)
    for thread in waiters:
        if thread.wait:
            thread.wait = replace(thread.wait, reachers=reachers, strangers=strangers)


def _own_functions(thread: SampledThread) -> list[Function | None]:
    """The code of its frames outside the system's libraries."""
    return [
        function_at(thread.sample.process, frame.pc - 1)
        for frame in thread.native[:_MAX_FRAMES]
        if not is_runtime_module(frame.frame.module or "")
    ]


def _refers(thread: SampledThread, address: int, *, in_code: bool) -> bool | None:
    """None if not all of the thread could be searched."""
    if not thread.native:
        return None
    words = set(words_between(thread, thread.native[0], thread.native[-1]))
    if address in words or (not in_code and address - _HEADER in words):
        return True
    functions = _own_functions(thread) if in_code else []
    if any(function and function.refers_to(address) for function in functions):
        return True
    process = thread.sample.process
    # As in lock_table(); work(); unlock_table().
    callees = {callee for function in functions if function for callee in function.callees}
    helpers = filter(None, (function_at(process, callee) for callee in callees))
    if any(helper.refers_to(address) for helper in helpers):
        return True
    whole = has_whole_stack(thread) and len(thread.native) <= _MAX_FRAMES and all(functions)
    return False if whole and not any(frame.python for frame in thread.stack) else None


def _took_it_before(waiter: SampledThread, address: int) -> bool:
    """Whether its code takes the lock somewhere other than where it now waits."""
    kind = waiter.wait.kind if waiter.wait else ""
    users = [
        function
        for function in _own_functions(waiter)
        if function and function.refers_to(address) and _TAKES[kind].search(function.callee_names)
    ]
    upgrades = kind == "rwlock-write" and any(re.search(_READ, f.callee_names) for f in users)
    return upgrades or len(users) > 1
