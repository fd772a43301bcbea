"""C++20's atomic::wait, and the latch, barrier and semaphores that are built on it.

They are header code. Without debug information they may leave no name, and stay plain futexes.
"""

import re

from futextrace.model.state import Nature, Wait
from futextrace.tracee.symbols import Symbols
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.libc.labels import label
from futextrace.waits.sample import SampledThread

_WAITING = re.compile(r"__platform_wait|__atomic_wait|__waiter\b|__wait_impl|__libcpp_atomic_wait")
_TYPES: tuple[tuple[re.Pattern[str], str, Nature, str], ...] = (
    (re.compile(r"\blatch\b"), "std-latch", "result", "std::latch"),
    (re.compile(r"\b(__tree_)?barrier\b"), "barrier", "result", "std::barrier"),
    (re.compile(r"semaphore"), "semaphore", "signal", "std::counting_semaphore"),
)
_STANDARD = re.compile(r"/include/c\+\+/.*?([^/]+)$")


def decode(thread: SampledThread) -> Wait | None:
    call = futex_call(thread)
    if call is None or not thread.native or thread.native[0].frame.function != "syscall":
        return None
    process, found = thread.sample.process, []
    for frame in (f for each in thread.native[1:6] for f in (*each.inlined, each.frame)):
        header = _STANDARD.search(frame.file or "")
        if not header and "std::" not in frame.function:
            break
        found += [frame.function, header[1] if header else ""]
    names = " ".join(found)
    if not _WAITING.search(names):
        return None
    other: tuple[str, Nature, str] = ("std-atomic", "signal", "std::atomic")
    kind, nature, noun = next((row[1:] for row in _TYPES if row[0].search(names)), other)
    # What is not 32 bits wide waits on a word of the library's, which several objects may share.
    shared = "__waiter_pool" in (process.part(Symbols).variable_at(call.address) or "")
    name = f"a {noun}" if shared else label(process, noun, call.address)
    key = process.memory_key(call.address)
    # A latch wakes its waiters only at zero, so its count is read afresh.
    version = process.memory.u32(call.address) if kind == "std-latch" else call.value
    return Wait(kind, nature, key, name, timeout=call.timeout, version=version)
