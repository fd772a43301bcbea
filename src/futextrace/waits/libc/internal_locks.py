"""The locks inside glibc: those of stdio streams, and bare words such as malloc's and exit's."""

import re
import struct
from collections.abc import Iterator
from itertools import groupby

from futextrace.model.state import SIGNAL_FRAME, Owner, Wait
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.kernel import futex
from futextrace.waits.libc import layouts
from futextrace.waits.libc.callers import GlibcWait, glibc_wait, in_glibc, names, reentry
from futextrace.waits.libc.owners import tid_in_descriptor
from futextrace.waits.sample import Sample, SampledThread

_CONTENDED = 2
_MAX_RECURSION = 1 << 16
# Entry points that take none of these locks, or hold none while they block or call back.
_LOCK_FREE = re.compile(
    r"sleep|pause|poll|select|wait|join|once|pthread_(mutex|rwlock|spin)|yield|syscall|sigsuspend"
    r"|accept|connect|flock|fcntl|ioctl|raise|kill"
    r"|\b_*(libc_)?(p?(read|write)(v|64)?$|recv|send|mem(?!align)|str[^fe])"
)
_PURPOSES = (
    (("alloc", "free", "memalign"), "the allocator's lock"),
    (("exit",), "the C library's lock on exit handlers"),
    (("localtime", "gmtime", "mktime", "tzset", "tz_convert", "ctime"), "the time zone lock"),
    (("syslog",), "syslog's lock"),
    (("setenv", "putenv"), "the environment's lock"),
    (("fork",), "the C library's lock on fork handlers"),
)


def _bare_lock_wait(thread: SampledThread) -> GlibcWait | None:
    inside = glibc_wait(thread)
    if inside and inside.call.op == futex.WAIT | futex.PRIVATE and inside.call.value == _CONTENDED:
        return None if inside.through("cond_", "barrier") else inside
    return None


def decode_stdio(thread: SampledThread) -> Wait | None:
    inside = _bare_lock_wait(thread)
    if inside is None:
        return None
    process, address = thread.sample.process, inside.call.address
    depth, descriptor = struct.unpack("4xIQ", process.memory.read(address, 16))
    tid = tid_in_descriptor(process, descriptor) if depth < _MAX_RECURSION else None
    if tid is None:
        return None
    owner = thread.sample.owner(tid) if tid > 0 else Owner()
    name = f"the lock of {_stream_name(process, address)}"
    facts = reentry(thread) if owner == Owner(process.pid, thread.tid) else {}
    return Wait("stdio-lock", "lock", process.memory_key(address), name, (owner,), facts=facts)


def _stream_name(process: Process, lock: int) -> str:
    for name in ("stdout", "stderr", "stdin"):
        stream = process.part(Symbols).address_of(f"_IO_2_1_{name}_")
        try:
            if stream and process.memory.u64(stream + layouts.FILE_LOCK) == lock:
                return name
        except UnreadableMemory:
            continue
    return f"a stdio stream ({lock:#x})"


def decode_bare(thread: SampledThread) -> Wait | None:
    inside = _bare_lock_wait(thread)
    if inside is None:
        return None
    sample, address = thread.sample, inside.call.address
    known = (name for parts, name in _PURPOSES if inside.through(*parts))
    name = next(known, f"a lock inside the C library ({address:#x})")
    suspects = _suspects(sample, address)
    owners = tuple(Owner(sample.process.pid, other.tid) for other in suspects or ())
    facts = reentry(thread) if suspects == [thread] else {}
    if suspects == [] and sample.once(is_forked):
        owners = (Owner(),)
        facts |= lost_in_fork("the thread that held it")
    key = sample.process.memory_key(address)
    return Wait("libc-lock", "lock", key, name, owners, len(owners) == 1, "stack", facts=facts)


def _suspects(sample: Sample, address: int) -> list[SampledThread] | None:
    """Who could hold a lock that is held only inside glibc. None if some stack cannot tell."""
    known = sample.once(_suspects_by_lock)
    if address not in known:
        readable = all(
            t.state != "R" and len(t.native) > 1 and in_glibc(t.native[0]) for t in sample.threads
        )
        known[address] = (
            [t for t in sample.threads if any(_unfinished_calls(t, address))] if readable else None
        )
    return known[address]


def _suspects_by_lock(_: Sample) -> dict[int, list[SampledThread] | None]:
    return {}


def _unfinished_calls(thread: SampledThread, address: int) -> Iterator[str]:
    """Its calls into glibc that might hold the lock: interrupted, blocked or calling back."""
    frames = thread.native
    runs = [list(run) for _, run in groupby(range(len(frames)), lambda i: in_glibc(frames[i]))]
    waiting = glibc_wait(thread)
    for run in runs:
        first, last = run[0], run[-1]
        entry = names(frames[last : last + 1])
        outermost = last == len(frames) - 1 or "start_main" in entry
        if not in_glibc(frames[first]) or outermost or _LOCK_FREE.search(entry):
            continue
        interrupted = first > 0 and frames[first - 1].frame.function == SIGNAL_FRAME
        if first == 0 and waiting:
            # An unnamed futex wait is a join or a semaphore; a named one may hold an outer lock.
            if waiting.call.address == address or (
                entry.startswith("0x") and not _bare_lock_wait(thread)
            ):
                continue
        elif not interrupted and first > 0 and entry == "exit":  # it unlocks around each handler
            continue
        yield entry
