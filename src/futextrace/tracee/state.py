"""What the kernel keeps about processes, threads and files, wherever it was read from."""

from typing import NamedTuple

MAX_DESCRIPTORS = 1 << 16  # of one process; any more are not read


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    group: int
    terminal_group: int  # the foreground group of its terminal, or -1
    forked: bool
    kernel_thread: bool
    cpu: float
    system_cpu: float  # the part of it that was spent in the kernel
    threads: int
    started: int
    processor: int  # the CPU that it last ran on
    exit_code: int  # a wait status for a zombie, the signal for a stopped process
    resident: int = 0  # bytes
    reaped_faults: int = 0  # its reaped children's page faults, so it rises with each of them


class Status(NamedTuple):
    pid: int  # of the thread's process
    inner_tid: int  # in its own pid namespace
    sleeps: int  # voluntary context switches
    tracer: int
    caught_signals: int
    blocked_signals: int = 0


class Syscall(NamedTuple):
    """Where a thread that is off the CPU entered the kernel."""

    name: str | None  # None: not in a system call (a page fault, or stopped by a signal)
    args: tuple[int, ...]
    sp: int
    pc: int


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str  # "r-xp"
    offset: int
    device: str
    inode: int
    path: str  # in the process's own mount namespace
    deleted: bool


class Mount(NamedTuple):
    number: int
    device: str  # as a Mapping spells it
    point: str
    type: str
    source: str  # a device, or a server and its export


class Inode(NamedTuple):
    mode: int
    device: str  # as /proc/PID/maps and /proc/locks spell it
    number: int

    @property
    def pipe_key(self) -> str:
        """For a named pipe, whose inode number is unique only within its file system."""
        return f"pipe:{self.device}:{self.number}"
