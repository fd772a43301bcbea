"""What one look at a live process shows: decoded facts, never conclusions.

Pids and tids are as the recorder saw them. Times are seconds on its monotonic clock.
An unknown value is None, never 0.
"""

from typing import Literal

from msgspec import Struct

from futextrace.model.ranks import RankCall, RankState

Evidence = Literal["memory", "kernel", "history", "stack", "elimination"]

Nature = Literal[
    "lock",  # somebody holds it and must release it
    "end",  # a thread or process must finish
    "result",  # something particular is owed: a future, a barrier, room in a full queue or pipe
    "work",  # the next job, as an idle worker or listener waits
    "signal",  # could be a result or work: a condition variable, a semaphore, a read
    "sleep",  # only time or a signal
    "disk",  # the kernel, uninterruptibly
    "device",  # a GPU driver
    "ranks",  # other ranks, in a collective or a point-to-point call
]


class Fact(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of everything stored in a trace. Fields may be added only with a default."""


class Frame(Fact, frozen=True, array_like=True):
    """One stack frame. Stacks are innermost first."""

    function: str  # demangled, without parameters; "0x1a2b" (the module offset) with no symbol
    module: str | None = None  # the binary's base name; None for Python frames
    file: str | None = None
    line: int | None = None
    python: bool = False
    user: bool = False  # the user's own code; set in a snapshot, never in a trace
    inlined: bool = False  # the compiler put this function's code into the next frame's
    libc: bool = False  # the C library's code, in a statically linked program


Stack = tuple[Frame, ...]

SIGNAL_FRAME = "<signal handler>"  # the function name of the kernel's signal trampoline


class Owner(Fact, frozen=True):
    """Whom a resource names as able to end a wait.

    With only a pid it is a whole process. With no pid it has gone: the resource names a thread
    that does not exist where it should, and `tid` is the raw value if there was one.
    """

    pid: int | None = None
    tid: int | None = None
    task: int | None = None  # the number of an asyncio task, on the loop of that thread


class FileWait(Fact, frozen=True):
    """One descriptor that a thread waits on."""

    fd: int
    direction: Literal["read", "write"]


class ClusterTasks(Fact, frozen=True):
    """Tasks that were given to a scheduler, such as Ray's.

    A worker's thread claims the keys of the tasks that cannot end before it gets on, and the
    cluster's name if it has any task. A claim of that name that is not held is a free slot.
    """

    cluster: str
    keys: tuple[str, ...] = ()  # empty if they could not all be read

    @property
    def roster(self) -> str:
        """Each worker that reports its slots claims this. The scheduler adds an unheld claim for
        each worker that it has, so that it shows whether all of them were read."""
        return f"{self.cluster}:workers"


class Wait(Fact, frozen=True):
    """What a thread is waiting on."""

    kind: str  # the mechanism: "mutex", "gil", "socket", "py-queue-put"
    nature: Nature
    # Equal for all waiters on one resource: "mem:PID:ADDRESS" in private memory,
    # "shared:DEVICE:INODE:OFFSET" in shared memory, "file:DEVICE:INODE" for a file lock.
    key: str
    label: str  # a noun phrase for people: "mutex accounts_lock", "the GIL of 8731"
    owners: tuple[Owner, ...] = ()
    needs_all: bool = True  # every owner must act; False if any one of them is enough
    evidence: Evidence = "memory"  # how the owners are known
    files: tuple[FileWait, ...] = ()  # any one of them ends the wait
    timeout: float | None = None  # seconds until it gives up, at most
    version: int | None = None  # changes whenever the resource is used, if it has such a counter
    # It wakes or spins by design while it waits (the GIL, MPI, CUDA, a spinlock), so neither
    # wake-ups nor CPU time are progress. `timeout` is then the caller's, not that of one retry.
    restless: bool = False
    strangers: tuple[int, ...] = ()  # tids whose code was searched and cannot reach the resource
    # The only descriptors that this thread's code can get at, if it was searched.
    files_in_reach: tuple[int, ...] | None = None
    facts: dict[str, int | str] = {}  # particular to the kind: {"readers": 2}
    call: RankCall | None = None  # for a wait on other ranks
    reachers: tuple[int, ...] = ()  # tids whose code was searched and does reach the resource
    handler_reaches: bool | None = None  # whether a signal handler's code does; None: not searched
    cluster_tasks: ClusterTasks | None = None
    # A loop of short calls to ranks or a device can look like one call, so there an unchanged
    # `version` measures stillness only if it covers a counter that any progress would move.
    # For a sleep, it says the same of the thread's `steps`.
    counted: bool = False


class Claim(Fact, frozen=True):
    """What a process's own state says about a lock that records no owner."""

    key: str  # the lock's Wait.key
    held: bool  # False: this process has the lock, and provably does not hold it
    tid: int | None = None  # None: the process as a whole
    evidence: Evidence = "memory"
    rank: RankState | None = None  # under the key "rank": the process's part in a parallel job


class ThreadSample(Fact, frozen=True):
    """One thread at one moment."""

    tid: int
    started: int  # clock ticks since boot, which tells a reused tid apart
    name: str  # the Python thread name if there is one, else the kernel's
    state: str  # the kernel's letter: R, S, D, T, t or Z
    cpu: float  # seconds on a CPU, ever
    sleeps: int  # voluntary context switches, ever, less those that futextrace caused
    io_bytes: int | None = None  # read and written, ever; the send and recv families are not in it
    syscall: str | None = None
    stack_pointer: int | None = None  # in the system call; with the tid, it names a call site
    stack: Stack = ()
    wait: Wait | None = None
    inner_tid: int | None = None  # the tid in the process's own pid namespace, if that differs
    asleep_for: float | None = None  # seconds since it last ran, at least, by the scheduler's clock
    run_delay: float | None = None  # seconds spent runnable but waiting for a CPU, ever
    handling: int | None = None  # the signal whose native handler it is in
    interrupted: int | None = None  # a checksum of the registers that this signal interrupted
    steps: int | None = None  # how often its Python variables were found changed between timers


class TaskSample(Fact, frozen=True):
    """One asyncio task at one moment."""

    number: int  # given by the recorder, and unique in its process
    name: str
    # None if it is about to run. Its `version` changes whenever the task is seen to have run, and
    # its `timeout` is that of whatever would cancel the task.
    wait: Wait | None = None
    holds: tuple[str, ...] = ()  # the keys of locks, semaphores and pools that tasks wait for
    main: bool = False  # its loop runs until it is done
    running: bool = False  # so its frames and its wait are its thread's
    raised: str | None = None  # the type of the exception that ended it


class TaskGroup(Fact, frozen=True):
    """The tasks of one loop that have equal stacks."""

    tid: int  # the thread that runs the loop
    stack: Stack  # the coroutines; for a task that raised, its traceback
    tasks: tuple[TaskSample, ...]
    unread: int = 0  # how many more there are, which were only counted


class OpenFile(Fact, frozen=True):
    """A descriptor that threads can wait on."""

    fd: int
    # "pipe" (FIFOs too), "socket", "eventfd", "timerfd", "signalfd", "pidfd", "epoll",
    # "terminal", "inotify", "io_uring", "rdma", "gpu" or "other"
    kind: str
    key: str  # equal wherever the object is open: "pipe:INODE", "socket:INODE", "eventfd:ID"
    readable: bool = True
    writable: bool = True
    path: str | None = None
    queued: int | None = None  # bytes in a pipe; an eventfd's count
    pid: int | None = None  # the process behind a pidfd
    timer: float | None = None  # seconds until an armed timerfd fires


class Socket(Fact, frozen=True):
    """One end of a connection, as the kernel counts it. SYN and FIN are not counted as bytes."""

    inode: int  # 0 if no process has it: not yet accepted, or closed
    protocol: Literal["tcp", "udp", "unix"]
    state: str  # "established", "listen", "close-wait", "syn-sent", ...
    local: str  # "127.0.0.1:80", "[::1]:80" or a path; IPv4-mapped addresses are given as IPv4
    remote: str
    network: int = 0  # the network namespace's inode
    peer_inode: int | None = None  # Unix sockets; 0 if the peer is not accepted or has closed
    written: int | None = None  # by the program, ever
    read: int | None = None
    unsent: int | None = None
    unacknowledged: int | None = None
    unread: int | None = None  # for a listener: connections waiting to be accepted
    retransmits: int | None = None  # in a row, of the oldest unacknowledged segment
    window_closed: bool = False  # the peer has no room, so nothing can be sent
    peer_closed: bool = False
    drops: int | None = None
    since_sent: float | None = None  # seconds since data last left
    since_received: float | None = None
