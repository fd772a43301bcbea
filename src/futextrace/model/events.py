"""Everything that futextrace knows is one of these events.

Counters are totals since the attach, so the newest event for a key replaces the older ones.
"""

from typing import Literal

from futextrace.model.ranks import Group
from futextrace.model.state import Claim, Fact, OpenFile, Socket, Stack, TaskGroup, ThreadSample


class Event(Fact, frozen=True, tag=True):
    """Something observed. A subclass's name is its tag in the trace format: never rename one."""

    t: float


class Started(Event, frozen=True):
    """The first event of every recording."""

    host: str
    boot_id: str
    pid_namespace: int
    wall_time: float  # the wall clock at `t`
    backend: Literal["ebpf", "ptrace", "dump"]
    version: str
    job: str  # as the user named it
    hang_after: float | None = None
    traffic_source: str | None = None  # "tracepoints", "fexit" or "kprobes"; None: no Traffic
    code: tuple[str, ...] = ()  # --code: absolute folders, or names of packages


class Stopped(Event, frozen=True):
    """The last event of a recording that ended in good order."""

    reason: str  # "duration", "interrupted", "job ended", "hang", "disk full"


class Resumed(Event, frozen=True):
    """The recorder itself has been suspended, and so probably has the job."""


class ProcessInfo(Event, frozen=True):
    """What rarely changes about a process. Emitted again when it does."""

    pid: int
    started: int  # clock ticks since boot
    parent: int
    name: str  # the script for an interpreter, else the program; never the arguments
    executable: str | None = None
    in_job: bool = True  # False: read only because a wait leads to it
    forked: bool = False  # it has not called exec since it was forked
    python: str | None = None  # "3.11.7", or "3.14.0t" with no GIL
    rank: int | None = None
    world_size: int | None = None
    libraries: tuple[str, ...] = ()  # the paths of mapped executable files
    shared_memory: tuple[str, ...] = ()  # "shared:DEVICE:INODE" of each writable shared mapping
    caught_signals: int = 0  # bit N-1 is set if signal N has a handler
    has_timers: bool = False  # POSIX timers, whose signals can end a wait
    # One that schedules its own waits, which cannot be read: "jvm", "go", "node", "dotnet", "beam".
    runtime: str | None = None

    def catches(self, signal_number: int) -> bool:
        return bool(self.caught_signals >> (signal_number - 1) & 1)


class ProcessSample(Event, frozen=True):
    """Every thread of a process, and what they can wait on. One round shares one `t`."""

    pid: int
    threads: tuple[ThreadSample, ...]
    files: tuple[OpenFile, ...] = ()
    sockets: tuple[Socket, ...] = ()  # its own, and their far ends in the same network namespace
    claims: tuple[Claim, ...] = ()
    stop_signal: int | None = None
    tracer: int | None = None  # the pid of a debugger
    frozen: bool = False  # by its cgroup's freezer, as under `docker pause`
    memory: int | None = None  # resident bytes
    denied: bool = False  # there is no right to read its stacks and waits
    tasks: tuple[TaskGroup, ...] = ()
    dumped: bool = False  # from a core file: the only look, but taken with every thread stopped


class Dumped(Event, frozen=True):
    """The core file that a process was read from."""

    pid: int
    file: str  # its base name
    signal: int | None = None  # the one that ended the process; None if a debugger took the core
    tid: int | None = None  # the thread that took the signal


class RankDump(Event, frozen=True):
    """What a library wrote about one rank: in a Flight Recorder dump, RAS output or a log."""

    source: Literal["flight-recorder", "ras", "log"]
    file: str  # its base name
    rank: int
    size: int | None = None  # of the world
    groups: tuple[Group, ...] = ()
    host: str | None = None
    # "timeout": its watchdog gave up on a collective. "silent" and "dead" are its peers' word.
    trouble: Literal["timeout", "silent", "dead", "error"] | None = None
    raised: str | None = None  # the type of the exception that ended it, never its message


class ProgressSample(Event, frozen=True):
    """The file named by --progress, once a round. Both are None if it could not be read."""

    path: str
    size: int | None = None
    modified: int | None = None  # nanoseconds, on the file system's clock


class RunningStack(Event, frozen=True):
    """One profile sample of a thread that is on a CPU."""

    pid: int
    tid: int
    stack: Stack


class Spawned(Event, frozen=True):
    """A new thread, or a new process if `tid == pid`."""

    pid: int
    tid: int
    parent_pid: int
    parent_tid: int


class Executed(Event, frozen=True):
    """A process called exec: its memory and its other threads are gone."""

    pid: int
    name: str


class Exited(Event, frozen=True):
    """A thread ended, or the whole process if `tid` is None."""

    pid: int
    tid: int | None = None
    name: str | None = None
    status: int | None = None
    signal: int | None = None
    parent: int | None = None  # of a whole process
    remembered: bool = False  # read from its parent's memory, so it may have ended long before `t`


class Raised(Event, frozen=True):
    """An uncaught Python exception that ends a process or a thread. Never its message."""

    pid: int
    tid: int | None  # None: it ends the whole process
    exception: str  # the name of its type
    stack: Stack = ()  # its traceback, innermost first

    def key(self) -> tuple[int, int | None]:
        return self.pid, self.tid


class SourceText(Event, frozen=True):
    """Lines of one of the user's files. A trace has these only if a flag asked for them."""

    file: str
    first: int  # the number of the first line
    lines: tuple[str, ...]

    def key(self) -> tuple[str, int]:
        return self.file, self.first


class PastWait(Fact, frozen=True, array_like=True):
    """A blocking system call that has ended."""

    began: float
    ended: float
    syscall: str
    target: int | None = None  # the futex address, or the descriptor
    futex_op: int | None = None
    timed: bool = False
    waker: int | None = None  # a tid; None for a timeout, an interrupt or an unseen thread
    stack_pointer: int | None = None


class LongWait(Event, frozen=True):
    """A wait long enough to be stored by itself."""

    pid: int
    tid: int
    wait: PastWait


class Activity(Event, frozen=True):
    """A thread's totals, from the probes."""

    pid: int
    tid: int
    waits: int
    woken: int  # waits that another thread ended
    wakes: int  # waits of other threads that it ended
    blocked: float  # seconds
    waiting_since: float | None = None  # the attach, for a wait that began before it
    last_wake: float | None = None  # when it last ended another thread's wait
    recent: tuple[PastWait, ...] = ()  # oldest first


class Wakeups(Event, frozen=True):
    """How often one thread has ended another's futex waits at one call site."""

    pid: int
    tid: int
    stack_pointer: int
    waker: int
    count: int
    last: float
    address: int  # the futex of the latest
    timed: bool = False  # counted apart, since a wait for the GIL can have a lock's stack pointer


class Traffic(Event, frozen=True):
    """What one thread has sent and received on one socket."""

    pid: int
    tid: int
    inode: int
    sent: int = 0
    sends: int = 0
    last_sent: float | None = None
    received: int = 0
    receives: int = 0
    last_received: float | None = None


class CondvarUse(Event, frozen=True):
    """The latest notify and the latest wait on a condition variable, from uprobes."""

    pid: int
    address: int
    notifier: int | None = None
    notified: float | None = None
    waiter: int | None = None
    waited: float | None = None


class Dropped(Event, frozen=True):
    """How many records the probes have had no room for."""

    count: int


class BlindSpot(Event, frozen=True):
    """Something that could not be read, and how to mend that."""

    text: str
    pid: int | None = None
