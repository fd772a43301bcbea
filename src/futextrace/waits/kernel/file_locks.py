"""flock, POSIX and open-file-description locks.

/proc/locks names whoever took a lock, who may be dead while a child keeps it, and reading it stalls
every locker on the host. The `lock:` lines of fdinfo show who holds it now.
"""

import fcntl
import os
import struct
import sys
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from futextrace.model.state import FileWait, Owner, Wait
from futextrace.tracee.state import Inode
from futextrace.tracee.target import Descriptors, Target
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.sample import Sample, SampledThread

_FCNTL_STYLES = {fcntl.F_SETLKW: "POSIX", fcntl.F_OFD_SETLKW: "OFDLCK"}
_END = sys.maxsize


class FileLock(Struct, frozen=True):
    style: str  # as the kernel prints it
    exclusive: bool
    first: int = 0
    last: int = _END
    taker: str = ""

    def blocks(self, other: "FileLock") -> bool:
        return (
            (self.style == "FLOCK") == (other.style == "FLOCK")
            and (self.exclusive or other.exclusive)
            and self.first <= other.last
            and other.first <= self.last
        )


WHOLE_FILE = FileLock("FLOCK", exclusive=True)


def decode(thread: SampledThread) -> Wait | None:
    sample = thread.sample
    call = blocked_in(thread, "flock", "fcntl")
    if call is None:
        return None
    target, tid, fd = sample.target, sample.process.live_tid, as_int(call.args[0])
    command = as_int(call.args[1])
    inode = target.file_inode(tid, fd)
    if call.name == "flock":
        wanted = FileLock("FLOCK", bool(command & fcntl.LOCK_EX))
    elif command in _FCNTL_STYLES:
        request = sample.process.memory.read(call.args[2], 24)
        wanted = _requested(_FCNTL_STYLES[command], request, sample, fd)
    else:
        return None

    def is_own(pid: int, other_fd: int, lock: FileLock) -> bool:
        """A POSIX lock belongs to the process, and the others to the open file."""
        same = pid == sample.process.pid and lock.style == wanted.style
        return same and (lock.style == "POSIX" or other_fd == fd)

    found = _holders(target, inode, wanted, target.recent_open_files(), is_own)
    found = found or _holders(target, inode, wanted, sample.once(_search_now), is_own)
    wait = _wait(target.file_path(tid, fd), inode, found)
    return _any_thread(sample, wait) if found else replace(wait, files=(FileWait(fd, "read"),))


def polled(sample: Sample, path: str, inode: Inode, wanted: FileLock) -> Wait:
    """The wait of a thread that tries for a lock without blocking, and sleeps between tries."""
    found = holders(sample, inode, wanted)
    # Its own share may be the part that it has won already, or one that came through a fork.
    others = {(pid, lock) for pid, lock in found if pid != sample.process.pid}
    return _any_thread(sample, replace(_wait(path, inode, others or found), restless=True))


def _any_thread(sample: Sample, wait: Wait) -> Wait:
    if wait.owners == (Owner(sample.process.pid),) and len(sample.threads) > 1:
        detail = "This process holds the lock, and the kernel does not say in which thread."
        return replace(wait, owners=(), facts={"detail": detail})
    return wait


def holders(sample: Sample, inode: Inode, wanted: FileLock) -> set[tuple[int, FileLock]]:
    """The pids and locks that stand in the way, this process's among them."""
    return _holders(sample.target, inode, wanted, open_files(sample))


def open_files(sample: Sample) -> Descriptors:
    return sample.target.recent_open_files() or sample.once(_search_now)


def _wait(path: str, inode: Inode, found: set[tuple[int, FileLock]]) -> Wait:
    facts: dict[str, int | str] = {}
    if not found:
        facts["detail"] = "No visible process holds the lock: it may be another host's or user's."
    return Wait(
        "file-lock",
        "lock",
        f"file:{inode.device}:{inode.number}",
        f"the lock on {path}",
        tuple(Owner(pid) for pid in sorted({pid for pid, _ in found})),
        # Processes that share one lock through a fork can each release it.
        needs_all=len({lock for _, lock in found}) == len(found),
        evidence="kernel",
        facts=facts,
    )


def _requested(style: str, request: bytes, sample: Sample, fd: int) -> FileLock:
    kind, whence, start, length = struct.unpack("hhqq", request)
    exclusive = kind == fcntl.F_WRLCK
    if whence == os.SEEK_END:  # asking for the size could block on the file system
        return FileLock(style, exclusive)
    if whence == os.SEEK_CUR:
        start += int(dict(sample.target.file_info(sample.process.live_tid, fd)).get("pos", 0))
    if length < 0:
        return FileLock(style, exclusive, start + length, start - 1)
    return FileLock(style, exclusive, start, start + length - 1 if length else _END)


def _holders(
    target: Target,
    inode: Inode,
    wanted: FileLock,
    files: Descriptors,
    is_own: Callable[[int, int, FileLock], bool] = lambda *_: False,
) -> set[tuple[int, FileLock]]:
    return {
        (pid, lock)
        for pid, fd in files.get(inode, ())
        for lock in _held(target, pid, fd, inode)
        if lock.blocks(wanted) and not is_own(pid, fd, lock)
    }


def _search_now(sample: Sample) -> Descriptors:
    return sample.target.find_open_files()


def _held(target: Target, pid: int, fd: int, inode: Inode) -> Iterator[FileLock]:
    try:
        if target.file_inode(pid, fd) != inode:
            return
        info = target.file_info(pid, fd)
    except OSError:
        return
    for fields in (value.split() for name, value in info if name == "lock"):
        if len(fields) == 8 and fields[1] in ("FLOCK", "POSIX", "OFDLCK"):
            _, style, _, mode, taker, _, first, last = fields
            yield FileLock(
                style, mode == "WRITE", int(first), _END if last == "EOF" else int(last), taker
            )
