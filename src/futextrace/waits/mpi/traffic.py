"""Whether a rank's messages are moving, by signs that need no library's layout.

A message passes through shared memory, a TCP socket or an RDMA port. Any change in those is
movement. No change is stillness only if the rank has no other way to send.
"""

import contextlib
import os
import re
from typing import NamedTuple

from futextrace.model.state import Socket
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping
from futextrace.waits.mpi.segments import Segments, TooLarge
from futextrace.waits.sample import Sample

_IN_MEMORY = ("tmpfs", "hugetlbfs", "ramfs")
_KERNELS_OWN = ("/SYSV", "/memfd:", "/anon_hugepage")  # on mounts that are never listed
_DEVICE = re.compile(r"/dev/(?!shm/|hugepages)")
# Memory that only a fork shares, semaphores, the launcher's table, the kernel's own rings, and
# GPUs, whose transfers begin and end with a message on the host.
_NO_TRANSPORT = re.compile(
    r"/dev/zero$|/dev/shm/sem\.|.*/pmix[^/]*(/[^/]*)?$|anon_inode:\[|/\[aio\]|"
    r"/dev/(nvidia|dri/|kfd|gdrdrv)"
)
_RDMA = re.compile(r"/dev/infiniband/|anon_inode:.*infiniband")
# Where Open MPI, MPICH, Intel MPI, UCX and PSM keep their queues.
_QUEUES = re.compile(r"/SYSV|.*/(vader_segment|sm_segment|mpich_sh|Intel_MPI|ucx_shm|psm\d_shm)")


class Traffic(NamedTuple):
    moves: int  # how many looks have found a change
    other_moves: int  # apart from these, in other shared memory, such as a window
    unmeasured: str | None  # a way to send that is not watched, if there is one


class _Watch:
    """One process's transports, from look to look."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._queues, self._other_memory = Segments(process), Segments(process)
        self._other_changed = False  # since the queues last did
        self._in_memory: dict[str, bool] = {}  # by device
        self._polled: set[int] = set()  # sockets' inodes
        self._counters: object = None
        self._moves = self._other_moves = 0
        self.queue_moves = 0  # those that a heartbeat's socket cannot cause

    def look(self, sample: Sample) -> Traffic:
        gaps: list[str] = []
        shared = [m for m in self._process.mappings if m.permissions[1::2] == "ws"]
        adapters = [f.path or "" for f in sample.files.values() if f.kind == "rdma"]
        gaps += [path for path in adapters if _DEVICE.match(path) and not _RDMA.match(path)]
        rdma = bool(adapters) or any(_RDMA.match(m.path) for m in shared)
        sockets = self._polled_sockets(sample)
        moved = self._network_moved(sample, sockets, gaps, rdma=rdma)
        try:
            mappings = [
                m for m in shared if not (_NO_TRANSPORT.match(m.path) or _RDMA.match(m.path))
            ]
            moved |= self._memory_moved(mappings, gaps)
        except TooLarge:
            gaps.append("more shared memory than is read")
        except (OSError, UnreadableMemory):
            gaps.append("shared memory that could not be read")
        if not (rdma or self._queues.in_use or self._other_memory.in_use or sockets):
            gaps.append("a transport that was not found")
        self._moves += moved
        return Traffic(self._moves, self._other_moves, gaps[0] if gaps else None)

    def look_at_queues(self) -> None:
        """For a rank that is outside MPI, and may be computing in its other shared memory."""
        queues = [m for m in _queues(self._process) if self._is_in_memory(m)]
        self._forget_other_memory()
        if self._queues.changed(queues):
            self._moves += 1
            self.queue_moves += 1

    def _forget_other_memory(self) -> None:
        self._other_memory, self._other_changed = Segments(self._process), False

    def _polled_sockets(self, sample: Sample) -> list[Socket]:
        """A library that polls cannot use a socket that blocks, as a plain heartbeat's does."""
        fds = {file.key: file.fd for file in sample.files.values()}
        sockets = [
            s
            for s in sample.sockets
            if s.protocol != "unix"
            and s.state != "listen"
            and (fd := fds.get(f"socket:{s.inode}")) is not None
            and (s.inode in self._polled or not self._blocks(fd))
        ]
        self._polled = {s.inode for s in sockets}
        return sockets

    def _blocks(self, fd: int) -> bool:
        try:
            info = dict(self._process.target.file_info(self._process.live_tid, fd))
            return not int(info["flags"], 8) & os.O_NONBLOCK
        except (OSError, KeyError):
            return False

    def _network_moved(
        self, sample: Sample, sockets: list[Socket], gaps: list[str], *, rdma: bool
    ) -> bool:
        packets = None
        if rdma:
            try:
                packets = sample.target.rdma_packets()
            except (OSError, ValueError):
                gaps.append("RDMA ports that count no packets")
        streams = {
            (s.inode, s.written, s.read, s.unacknowledged or 0, s.unread or 0)
            for s in sockets
            if s.protocol == "tcp"
        }
        if any(None in stream for stream in streams):
            gaps.append("TCP sockets that count no bytes")
        if any(s.protocol == "udp" for s in sockets):
            gaps.append("UDP sockets")
        before, self._counters = self._counters, (streams, packets)
        return before is not None and before != self._counters

    def _memory_moved(self, mappings: list[Mapping], gaps: list[str]) -> bool:
        process = self._process
        readable = []
        for mapping in mappings:
            if _DEVICE.match(mapping.path):
                gaps.append(mapping.path)
            elif self._is_in_memory(mapping):
                readable.append(mapping)
            elif 1 in process.target.shared_pages(process.live_tid, mapping):
                gaps.append("a shared file that is not in memory")
        queues = [m for m in readable if _QUEUES.match(m.path)]
        if self._queues.changed(queues or readable):
            self._forget_other_memory()
            self.queue_moves += 1
            return True
        # Beside the library's own queues, a change may as well be a heartbeat as a transfer.
        if queues and self._other_memory.changed(m for m in readable if not _QUEUES.match(m.path)):
            self._other_changed = True
            self._other_moves += 1
        if self._other_changed:
            gaps.append("shared memory that changes outside the library's queues")
        return False

    def _is_in_memory(self, mapping: Mapping) -> bool:
        if mapping.path.startswith(_KERNELS_OWN) and mapping.deleted:
            return True
        if mapping.device not in self._in_memory:
            mounts = self._process.target.mounts(self._process.live_tid)
            self._in_memory[mapping.device] = any(
                mount.device == mapping.device and mount.type in _IN_MEMORY for mount in mounts
            )
        return self._in_memory[mapping.device]


def read_traffic(sample: Sample) -> Traffic:
    return sample.process.part(_Watch).look(sample)


def count_queue_moves(sample: Sample) -> int | None:
    """None unless the library was started, with other ranks on the node. Many only link it."""
    if not _queues(sample.process):
        return None
    watch = sample.process.part(_Watch)
    if any(thread.wait and thread.wait.call for thread in sample.threads):
        sample.once(read_traffic)
    else:
        with contextlib.suppress(TooLarge, OSError, UnreadableMemory):
            watch.look_at_queues()
    return watch.queue_moves


def _queues(process: Process) -> list[Mapping]:
    return [m for m in process.mappings if m.permissions[1::2] == "ws" and _QUEUES.match(m.path)]
