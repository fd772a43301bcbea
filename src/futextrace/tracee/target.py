"""The one interface through which decoders see the job, and the machine around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from futextrace.model.ranks import RankState
from futextrace.tracee.memory import Memory
from futextrace.tracee.state import Inode, Mapping, Mount, Stat, Status

if TYPE_CHECKING:
    from futextrace.tracee.process import Process

# Linux's numbers, as system calls take them.
CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI = 0, 1, 7, 11
# A core has no clock. From this time every deadline has passed, so none is taken for distant.
END_OF_TIME = 1e12

Descriptors = dict[
    Inode, list[tuple[int, int]]
]  # the pids and descriptors that each file is open as


class Target(Protocol):
    """Some processes, at the time when they are read. Ids are as futextrace sees them.

    A method raises OSError for what has gone, may not be read or was never kept, unless it says
    otherwise. What a process's threads share is asked for by any `tid` that is still alive.
    """

    # Memory and binaries

    def memory(self, tid: int) -> Memory: ...

    def mappings(self, pid: int, tid: int) -> list[Mapping]: ...

    def executable(self, tid: int) -> str:
        """The program's path, as its mappings spell it."""

    def open_mapped(self, process: Process, mapping: Mapping) -> int:
        """A descriptor, which the caller closes, on the very file that is mapped."""

    def open_in_root(self, process: Process, path: str) -> int:
        """The same for a regular file, by the path that the process would use."""

    def path_in_root(self, process: Process, mapping: Mapping) -> str:
        """The path that the process would use for a mapped file."""

    def shared_pages(self, tid: int, mapping: Mapping) -> bytes:
        """For each page, 1 if it is resident and another process has it mapped too, else 0."""
        raise OSError("the page tables were not kept")

    # Threads

    def tids(self, pid: int) -> list[int]: ...

    def stat(self, pid: int, tid: int | None = None) -> Stat: ...

    def status(self, pid: int, tid: int) -> Status: ...

    def wait_channel(self, pid: int, tid: int) -> str | None:
        """The kernel function that the thread sleeps in. None if unknown."""

    def io_bytes(self, pid: int, tid: int) -> int | None:
        """Read and written, ever. None if unknown."""

    # Files

    def file_path(self, tid: int, fd: int) -> str: ...

    def file_inode(self, tid: int, fd: int) -> Inode: ...

    def path_inode(self, tid: int, path: str) -> Inode:
        """What the thread would find at a path. Ask only for one that it has just used itself."""

    def file_info(self, tid: int, fd: int) -> list[tuple[str, str]]:
        """Names and values, as in the kernel's fdinfo. Names may repeat."""

    def working_folder(self, tid: int) -> str:
        raise OSError("the working folder was not kept")

    def mounts(self, tid: int) -> list[Mount]:
        """Oldest first. Reading them touches none."""
        return []

    def find_open_files(self) -> Descriptors:
        """Every process's open files that have a path. Costly, and never raises."""

    def recent_open_files(self) -> Descriptors:
        """What `find_open_files` last found, or nothing if that is too old."""

    # Other processes

    def pids(self) -> list[int]: ...

    def has_ended(self, pid: int) -> bool:
        """True only if there is known to be no such process, not even a zombie."""

    def children(self, pid: int) -> list[int]:
        """Of all its threads; none if unknown."""

    def children_of_thread(self, pid: int, tid: int) -> list[int]:
        """Oldest first; none if unknown."""

    def nested_ids(self, pid: int, of: Literal["NSpid", "NSpgid"]) -> Sequence[int]:
        """Its pid, or its group's, in each pid namespace from ours inwards; none if unknown."""

    def pid_namespace(self, pid: int | None = None) -> int:
        """With no pid, the one whose ids these are."""

    def rank(self, pid: int) -> RankState | None:
        """What a launcher of parallel jobs gave it. Never raises."""

    def rdma_packets(self) -> int:
        """Sent and received through the machine's InfiniBand and RoCE ports, by anybody."""
        raise OSError("the ports' counters were not kept")

    # The time

    def time(self, clock: int) -> float: ...

    def clock_offsets(self, pid: int) -> dict[int, float]:
        """How far a time namespace puts the process's clocks ahead of `time`. Never raises."""
