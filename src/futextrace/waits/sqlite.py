"""SQLite's busy handler, which sleeps and tries again while another connection has a lock.

Checked against SQLite 3.40.1 and 3.54.1. The bytes that it locks are part of its file format.
"""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from futextrace.model.state import Owner, Wait
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Inode
from futextrace.tracee.target import CLOCK_MONOTONIC
from futextrace.waits.kernel import file_locks
from futextrace.waits.kernel.file_locks import FileLock
from futextrace.waits.libc.callers import beyond_glibc
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import Sample, SampledThread

_PENDING = 1 << 30  # then the RESERVED byte, and 510 that readers share
_BEHIND_WRITER = FileLock("POSIX", False, _PENDING, _PENDING + 1)
_BEHIND_READERS = FileLock("POSIX", True, _PENDING + 2, _PENDING + 511)
_COMMITTING = FileLock("POSIX", False, _PENDING, _PENDING)
_BEHIND_WAL_WRITER = FileLock("POSIX", False, 120, 120)  # in the -shm file

_STACK, _CONNECTION_SIZE = 2048, 1024
# From busyHandler.pBusyArg in struct sqlite3: nBusy, the names of aDbStatic[0] and [1], and two
# ints. busyTimeout is the second in releases that have nAnalysisLimit, and otherwise the first.
_HANDLER = struct.Struct("<8xi4xQ24xQ24x8xii")
_LONGEST_SLEEP = 0.1


class _Busy(Struct, frozen=True):
    tries: int
    timeout: float
    seen_at: float
    version: int


@dataclass
class _Waits:
    process: Process
    latest: dict[int, _Busy] = field(default_factory=dict)  # by tid


def decode(thread: SampledThread) -> Wait | None:
    if not (thread.wait and thread.wait.kind == "sleep" and _is_in_sqlite(thread)):
        return None
    busy = _read_busy(thread)
    wait = locked_database(thread.sample) if busy else None
    if busy is None or wait is None:
        return None
    version = zlib.crc32(repr((busy.version, wait.owners)).encode())
    return replace(wait, timeout=busy.timeout, version=version)


def locked_database(sample: Sample) -> Wait | None:
    """The wait of a thread that SQLite has refused a lock."""
    contended = list(_contended(sample))
    if not contended:
        return None
    # Which file a connection has open is not read: it is the one that is locked against us.
    itself = (Owner(sample.process.pid),)
    wait = next((each for each in contended if each.owners not in ((), itself)), contended[0])
    if len(contended) > 1:
        wait = replace(wait, evidence="stack")
    return replace(wait, kind="sqlite-lock")


def _is_in_sqlite(thread: SampledThread) -> bool:
    frames = (each.frame for each in beyond_glibc(thread)[:7])
    return any("sqlite" in (frame.module or "") or "sqlite3" in frame.function for frame in frames)


def _read_busy(thread: SampledThread) -> _Busy | None:
    sample, sp = thread.sample, thread.call.sp if thread.call else 0
    memory = sample.process.memory
    words = dict.fromkeys(_words(memory.read_some(sp & ~7, _STACK)))
    pointers = (word for word in words if 0xFFFF < word < 1 << 56 and not word & 7)
    found = next(filter(None, (_default_handler(memory, each) for each in pointers)), None)
    if found is None:
        return None
    tries, timeout = found
    now, waits = sample.target.time(CLOCK_MONOTONIC), sample.process.part(_Waits)
    version, last = int(now * 1000), waits.latest.get(thread.tid)
    # It is the same wait only if it has been trying since before the last look.
    if last and tries >= last.tries and tries * _LONGEST_SLEEP >= now - last.seen_at:
        version = last.version
    alive = set(sample.process.outer_tids.values())
    waits.latest = {tid: each for tid, each in waits.latest.items() if tid in alive}
    waits.latest[thread.tid] = busy = _Busy(tries, timeout, now, version)
    return busy


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(data) // 8}Q", data)


def _default_handler(memory: Memory, connection: int) -> tuple[int, float] | None:
    """Its tries and the seconds that it has left. That handler's argument is the connection."""
    with contextlib.suppress(UnreadableMemory):
        data = memory.read_some(connection, _CONNECTION_SIZE)
        for index, word in enumerate(_words(data[: -_HANDLER.size])):
            if word == connection:
                tries, main, temp, *timeouts = _HANDLER.unpack_from(data, 8 * index)
                if tries > 0 and _is_text(memory, main, "main") and _is_text(memory, temp, "temp"):
                    # The first dozen sleeps are shorter.
                    slept = max(tries - 12, 0) * _LONGEST_SLEEP
                    return tries, max(max(timeouts) / 1000 - slept, 0.0)
    return None


def _is_text(memory: Memory, address: int, text: str) -> bool:
    try:
        return 0 < address < 1 << 56 and memory.c_string(address, 8) == text
    except UnreadableMemory:
        return False


def _contended(sample: Sample) -> Iterator[Wait]:
    """A wait for each of the process's databases that some connection has locked."""
    pid, tid = sample.process.pid, sample.process.live_tid
    for inode, users in file_locks.open_files(sample).items():
        fd = next((fd for user, fd in users if user == pid), None)
        if fd is not None:
            path = sample.target.file_path(tid, fd)
            wanted = _wanted(sample, path, inode)
            if file_locks.holders(sample, inode, wanted):
                wait = file_locks.polled(sample, path.removesuffix("-shm"), inode, wanted)
                # A connection that commits is a reader too, so that proves nothing.
                unknown = wanted is _BEHIND_READERS and wait.owners == (Owner(pid),)
                yield replace(wait, owners=()) if unknown else wait


def _wanted(sample: Sample, path: str, inode: Inode) -> FileLock:
    if path.endswith("-shm"):
        return _BEHIND_WAL_WRITER
    committing = any(
        pid == sample.process.pid for pid, _ in file_locks.holders(sample, inode, _COMMITTING)
    )
    return _BEHIND_READERS if committing else _BEHIND_WRITER


RUNTIME = Runtime("SQLite", Level.NATIVE, (decode,))
