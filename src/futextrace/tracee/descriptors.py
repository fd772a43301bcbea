"""The descriptors of a process that its threads can wait on."""

import contextlib
import ctypes
import os
import stat
from collections.abc import Iterable

from msgspec.structs import replace

from futextrace.model.state import OpenFile
from futextrace.tracee import pipes, procfs
from futextrace.tracee.process import Process
from futextrace.tracee.state import MAX_DESCRIPTORS, Inode

_MAX_MEASURED_PIPES = 200
# Each of a pool's workers inherits pipes for all the earlier ones, and uses none of them.
_FEW_PIPES = 32

_ANONYMOUS_KINDS = {
    "eventfd": "eventfd",
    "timerfd": "timerfd",
    "signalfd": "signalfd",
    "pidfd": "pidfd",
    "eventpoll": "epoll",
    "inotify": "inotify",
    "io_uring": "io_uring",
    "infinibandevent": "rdma",
}
_DEVICE_KINDS = (
    (("/dev/pts/", "/dev/tty", "/dev/ptmx", "/dev/console"), "terminal"),
    (("/dev/infiniband/", "/dev/hfi1", "/dev/cxi"), "rdma"),
    (("/dev/nvidia", "/dev/kfd", "/dev/dri/"), "gpu"),
)

_libc = ctypes.CDLL(None, use_errno=True)
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # the same on every architecture
_AT_FDCWD, _AT_STATX_DONT_SYNC, _STATX_TYPE_AND_INODE = -100, 0x4000, 0x101


def cached_inode(path: str) -> Inode:
    """Like stat, from the kernel's cache alone: a dead NFS server may be why the job hangs."""
    buffer = ctypes.create_string_buffer(256)
    if _libc.statx(
        _AT_FDCWD, os.fsencode(path), _AT_STATX_DONT_SYNC, _STATX_TYPE_AND_INODE, buffer
    ):
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error), path)

    def field(offset: int, size: int) -> int:
        return int.from_bytes(buffer.raw[offset : offset + size], "little")

    return Inode(field(28, 2), f"{field(136, 4):02x}:{field(140, 4):02x}", field(32, 8))


def task_folder(process: Process) -> str:
    return f"/proc/{process.pid}/task/{process.live_tid}"


def list_links(task: str) -> list[tuple[int, str]]:
    """Each descriptor under a /proc folder and what it points to; none if that is unreadable."""
    try:
        folder = os.open(f"{task}/fd", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    except OSError:
        return []
    links = []
    with contextlib.suppress(OSError):
        for name in os.listdir(folder)[:MAX_DESCRIPTORS]:
            try:
                links.append((int(name), os.readlink(name, dir_fd=folder)))
            except OSError:
                continue
    os.close(folder)
    return links


def read_info(task: str, fd: int) -> list[tuple[str, str]]:
    """The lines of a descriptor's fdinfo, as names and values. Names may repeat."""
    lines = (line.partition(":") for line in procfs.read_text(f"{task}/fdinfo/{fd}").split("\n"))
    return [(name, value.strip()) for name, _, value in lines]


def pipe_key(task: str, fd: int, link: str) -> str | None:
    """The identity of a pipe or FIFO; None for anything else."""
    if link.startswith("pipe:["):
        return f"pipe:{link[6:-1]}"
    if link.startswith("/") and stat.S_ISFIFO((inode := cached_inode(f"{task}/fd/{fd}")).mode):
        return inode.pipe_key
    return None


def open_for(task: str, fd: int) -> tuple[bool, bool]:
    """Whether the descriptor is open for reading, and for writing."""
    mode = os.lstat(f"{task}/fd/{fd}").st_mode
    return bool(mode & stat.S_IRUSR), bool(mode & stat.S_IWUSR)


# By descriptor and link. Forked workers inherit the same ones, and asking each for their direction
# would double the cost. A process's first few are asked: there, either end may have been put.
_inherited: dict[tuple[int, str], OpenFile] = {}


def read_files(process: Process) -> dict[int, OpenFile]:
    """By descriptor. Ordinary files are left out, and so is all that may not be read.

    Pipes are measured only if they are few. Otherwise ask `measure_pipes` for those that matter.
    """
    task, files = task_folder(process), dict[int, OpenFile]()
    if len(_inherited) > MAX_DESCRIPTORS // 4:
        _inherited.clear()
    for fd, link in list_links(task):
        if fd < _FEW_PIPES or (file := _inherited.get((fd, link))) is None:
            try:
                file = _describe(process.pid, task, fd, link)
            except (OSError, KeyError, ValueError):  # closed or replaced meanwhile
                continue
            if file and fd >= _FEW_PIPES and link.startswith("pipe:["):
                _inherited[fd, link] = file
        if file:
            files[fd] = file
    if len(fds := [fd for fd, file in files.items() if file.kind == "pipe"]) <= _FEW_PIPES:
        measure_pipes(process.pid, files, fds)
    return files


def _describe(pid: int, task: str, fd: int, link: str) -> OpenFile | None:
    if link.startswith("socket:["):
        return OpenFile(fd, "socket", f"socket:{link[8:-1]}")
    if link.startswith(("anon_inode:", "pidfd:")):
        name = "pidfd" if link.startswith("pidfd:") else link[11:].strip("[]")
        return _describe_anonymous(pid, task, fd, name)
    path = link if link.startswith("/") else None
    if key := pipe_key(task, fd, link):
        return OpenFile(fd, "pipe", key, *open_for(task, fd), path=path)
    if link.startswith("/dev/") and not link.startswith(("/dev/shm/", "/dev/null")):
        kind = next((kind for paths, kind in _DEVICE_KINDS if link.startswith(paths)), "other")
        return OpenFile(fd, kind, f"{kind}:{link}", *open_for(task, fd), path=path)
    return None


def _describe_anonymous(pid: int, task: str, fd: int, name: str) -> OpenFile:
    kind = _ANONYMOUS_KINDS.get(name, "other")
    # These all share one inode, so most have no identity beyond the descriptor.
    file = OpenFile(fd, kind, f"{kind}:{pid}.{fd}", path=name if kind == "other" else None)
    if kind not in ("eventfd", "timerfd", "pidfd"):
        return file
    info = dict(read_info(task, fd))
    if kind == "eventfd":
        key = f"eventfd:{info['eventfd-id']}" if "eventfd-id" in info else file.key
        return replace(file, key=key, queued=int(info["eventfd-count"], 16))
    if kind == "pidfd":
        other = int(info["Pid"])  # -1 once reaped, 0 outside our namespace
        return replace(file, pid=other if other > 0 else None)
    # A periodic timer is rearmed only when it is read, so it may show no time left.
    return replace(file, timer=_seconds(info["it_value"]) or _seconds(info["it_interval"]) or None)


def _seconds(pair: str) -> float:
    seconds, nanoseconds = pair.strip("()").split(",")
    return int(seconds) + int(nanoseconds) / 1e9


def measure_pipes(pid: int, files: dict[int, OpenFile], fds: Iterable[int]) -> None:
    """Fill in how much these pipes hold, through a copy of the target's own descriptor.

    Opening /proc/PID/fd/N instead would add a reader or a writer, and that can wake the target.
    """
    named = filter(None, map(files.get, dict.fromkeys(fds)))
    wanted = [file for file in named if file.kind == "pipe"][:_MAX_MEASURED_PIPES]
    if not wanted or (pidfd := _libc.syscall(_PIDFD_OPEN, pid, 0)) < 0:
        return
    try:
        for pipe in wanted:
            if (copy := _libc.syscall(_PIDFD_GETFD, pidfd, pipe.fd, 0)) < 0:
                continue
            try:
                if pipe_key("/proc/self", copy, os.readlink(f"/proc/self/fd/{copy}")) == pipe.key:
                    if (count := pipes.queued_bytes(copy)) is None:
                        return
                    files[pipe.fd] = replace(pipe, queued=count)
            finally:
                os.close(copy)
    finally:
        os.close(pidfd)
