"""flock, POSIX and open-file-description locks.

/proc/locks names whoever took a lock, who may be dead while a child keeps it, and reading it stalls
every locker on the host. The `lock:` lines of fdinfo show who holds it now.
"""

import fcntl
import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from futextrace.model.state import FileWait, Owner, Wait
from futextrace.tracee.state import Inode
from futextrace.tracee.target import Descriptors, Target
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.sample import Sample, SampledThread

_FCNTL_STYLES = {fcntl.F_SETLKW: "POSIX", fcntl.F_OFD_SETLKW: "OFDLCK"}
_END = sys.maxsize


@dataclass(frozen=True)
class _Lock:
    style: str  # as the kernel prints it
    exclusive: bool
    first: int = 0
    last: int = _END
    taker: str = ""

    def blocks(self, other: "_Lock") -> bool:
        return (
            (self.style == "FLOCK") == (other.style == "FLOCK")
            and (self.exclusive or other.exclusive)
            and self.first <= other.last
            and other.first <= self.last
        )


def decode(thread: SampledThread) -> Wait | None:
    sample = thread.sample
    call = blocked_in(thread, "flock", "fcntl")
    if call is None:
        return None
    target, tid, fd = sample.target, sample.process.live_tid, as_int(call.args[0])
    command = as_int(call.args[1])
    inode = target.file_inode(tid, fd)
    if call.name == "flock":
        wanted = _Lock("FLOCK", bool(command & fcntl.LOCK_EX))
    elif command in _FCNTL_STYLES:
        request = sample.process.memory.read(call.args[2], 24)
        wanted = _requested(_FCNTL_STYLES[command], request, sample, fd)
    else:
        return None
    holders = _holders(sample, fd, inode, wanted, target.recent_open_files())
    holders = holders or _holders(sample, fd, inode, wanted, sample.once(_search_now))
    owners = tuple(Owner(pid) for pid in sorted({pid for pid, _ in holders}))
    facts: dict[str, int | str] = {}
    if not owners:
        facts["detail"] = "No visible process holds the lock: it may be another host's or user's."
    return Wait(
        "file-lock",
        "lock",
        f"file:{inode.device}:{inode.number}",
        f"the lock on {target.file_path(tid, fd)}",
        owners,
        # Processes that share one lock through a fork can each release it.
        needs_all=len({lock for _, lock in holders}) == len(holders),
        evidence="kernel",
        files=() if owners else (FileWait(fd, "read"),),
        facts=facts,
    )


def _requested(style: str, request: bytes, sample: Sample, fd: int) -> _Lock:
    kind, whence, start, length = struct.unpack("hhqq", request)
    exclusive = kind == fcntl.F_WRLCK
    if whence == os.SEEK_END:  # asking for the size could block on the file system
        return _Lock(style, exclusive)
    if whence == os.SEEK_CUR:
        start += int(dict(sample.target.file_info(sample.process.live_tid, fd)).get("pos", 0))
    if length < 0:
        return _Lock(style, exclusive, start + length, start - 1)
    return _Lock(style, exclusive, start, start + length - 1 if length else _END)


def _holders(
    sample: Sample, fd: int, inode: Inode, wanted: _Lock, open_files: Descriptors
) -> set[tuple[int, _Lock]]:
    def is_own(pid: int, other_fd: int, lock: _Lock) -> bool:
        """A POSIX lock belongs to the process, and the others to the open file."""
        same = pid == sample.process.pid and lock.style == wanted.style
        return same and (lock.style == "POSIX" or other_fd == fd)

    return {
        (pid, lock)
        for pid, other_fd in open_files.get(inode, ())
        for lock in _held(sample.target, pid, other_fd, inode)
        if lock.blocks(wanted) and not is_own(pid, other_fd, lock)
    }


def _search_now(sample: Sample) -> Descriptors:
    return sample.target.find_open_files()


def _held(target: Target, pid: int, fd: int, inode: Inode) -> Iterator[_Lock]:
    try:
        if target.file_inode(pid, fd) != inode:
            return
        info = target.file_info(pid, fd)
    except OSError:
        return
    for fields in (value.split() for name, value in info if name == "lock"):
        if len(fields) == 8 and fields[1] in ("FLOCK", "POSIX", "OFDLCK"):
            _, style, _, mode, taker, _, first, last = fields
            yield _Lock(
                style, mode == "WRITE", int(first), _END if last == "EOF" else int(last), taker
            )
