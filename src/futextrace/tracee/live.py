"""The target that is this machine's running processes."""

import contextlib
import os
import re
import time
from typing import Literal

from futextrace.tracee import descriptors, mapped_files, procfs, shared_pages
from futextrace.tracee.live_memory import LiveMemory
from futextrace.tracee.memory import Memory
from futextrace.tracee.process import Process
from futextrace.tracee.ranks import read_rank_state
from futextrace.tracee.state import Inode, Mount
from futextrace.tracee.target import CLOCK_BOOTTIME, CLOCK_MONOTONIC, Descriptors, Target

_CLOCK_NAMES = {"monotonic": CLOCK_MONOTONIC, "boottime": CLOCK_BOOTTIME}
_REUSE_FOR = 100  # times the duration of the search for open files


class LiveTarget(Target):
    mappings = staticmethod(procfs.read_mappings)
    open_mapped = staticmethod(mapped_files.open_mapped)
    open_in_root = staticmethod(mapped_files.open_in_root)
    path_in_root = staticmethod(mapped_files.path_in_root)
    tids = staticmethod(procfs.list_tids)
    stat = staticmethod(procfs.read_stat)
    status = staticmethod(procfs.read_status)
    wait_channel = staticmethod(procfs.read_wait_channel)
    io_bytes = staticmethod(procfs.read_io_bytes)
    pids = staticmethod(procfs.list_pids)
    children = staticmethod(procfs.read_children)
    rank = staticmethod(read_rank_state)
    rdma_packets = staticmethod(shared_pages.read_rdma_packets)
    shared_pages = staticmethod(shared_pages.read_shared_pages)

    def __init__(self) -> None:
        self._open_files: Descriptors = {}
        self._stale_at = 0.0

    def memory(self, tid: int) -> Memory:
        return LiveMemory(tid)

    def executable(self, tid: int) -> str:
        return os.readlink(f"/proc/{tid}/exe").removesuffix(" (deleted)")

    def file_path(self, tid: int, fd: int) -> str:
        return os.readlink(f"/proc/{tid}/fd/{fd}")

    def file_inode(self, tid: int, fd: int) -> Inode:
        return descriptors.cached_inode(f"/proc/{tid}/fd/{fd}")

    def path_inode(self, tid: int, path: str) -> Inode:
        start = "root" if path.startswith("/") else "cwd"
        return descriptors.cached_inode(f"/proc/{tid}/{start}/{path}")

    def file_info(self, tid: int, fd: int) -> list[tuple[str, str]]:
        return descriptors.read_info(f"/proc/{tid}", fd)

    def working_folder(self, tid: int) -> str:
        return os.readlink(f"/proc/{tid}/cwd")

    def mounts(self, tid: int) -> list[Mount]:
        # psutil reads only our own mount namespace.
        found = []
        for line in filter(None, procfs.read_text(f"/proc/{tid}/mountinfo").split("\n")):
            head, _, tail = line.partition(" - ")
            number, _, device, _, point = head.split(" ")[:5]
            kind, source = tail.split(" ")[:2]
            device = ":".join(f"{int(part):02x}" for part in device.split(":"))
            found.append(Mount(int(number), device, _unescape(point), kind, _unescape(source)))
        return found

    def find_open_files(self) -> Descriptors:
        began, self._open_files = time.monotonic(), {}
        for pid in procfs.list_pids():
            for fd, link in descriptors.list_links(f"/proc/{pid}"):
                if link.startswith("/"):
                    with contextlib.suppress(OSError):
                        self._open_files.setdefault(self.file_inode(pid, fd), []).append((pid, fd))
        self._stale_at = began + _REUSE_FOR * (time.monotonic() - began)
        return self._open_files

    def recent_open_files(self) -> Descriptors:
        return self._open_files if time.monotonic() < self._stale_at else {}

    def has_ended(self, pid: int) -> bool:
        return not os.path.exists(f"/proc/{pid}")

    def children_of_thread(self, pid: int, tid: int) -> list[int]:
        try:
            return list(map(int, procfs.read_text(f"/proc/{pid}/task/{tid}/children").split()))
        except OSError:
            return []

    def nested_ids(self, pid: int, of: Literal["NSpid", "NSpgid"]) -> list[int]:
        try:
            status = procfs.read_text(f"/proc/{pid}/status")
        except OSError:
            return []
        return list(map(int, status.partition(f"\n{of}:")[2].partition("\n")[0].split()))

    def pid_namespace(self, pid: int | None = None) -> int:
        return os.stat(f"/proc/{pid or 'self'}/ns/pid").st_ino

    def time(self, clock: int) -> float:
        return time.clock_gettime(clock)

    def clock_offsets(self, pid: int) -> dict[int, float]:
        offsets: dict[int, float] = {}
        for who, sign in ((pid, 1), ("self", -1)):
            try:
                lines = procfs.read_text(f"/proc/{who}/timens_offsets").splitlines()
            except OSError:
                return {}
            for name, seconds, nanoseconds in map(str.split, lines):
                clock = _CLOCK_NAMES[name] if name in _CLOCK_NAMES else int(name)
                offset = int(seconds) + int(nanoseconds) / 1e9
                offsets[clock] = offsets.get(clock, 0) + sign * offset
        return offsets


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


_THIS_MACHINE = LiveTarget()  # one, so that all processes share a search for open files


def live_process(pid: int) -> Process:
    return Process(_THIS_MACHINE, pid)
