"""The diagnosis of a job at one moment: all that the report and the UI show."""

from typing import Literal

from msgspec import Struct

from futextrace.model.gpu import Gpu
from futextrace.model.ranks import Operation
from futextrace.model.state import Evidence, Stack, Wait

Verdict = Literal["hung", "stalled", "busy", "idle", "unknown", "running"]
Confidence = Literal["proven", "likely", "possible"]
FindingKind = Literal[
    "deadlock",
    "abandoned-wait",
    "lost-message",
    "collective-mismatch",
    "gpu-stall",
    "blocked-holder",
    "busy",
]
Motion = Literal[
    "moving",  # progress was seen, or it has not been watched for long enough to say
    "busy",  # on a CPU throughout, with no sign of progress
    "blocked",  # in one wait throughout
    "ticking",  # wakes on a timer and goes back to the same wait: a heartbeat or a poller
    "stopped",  # by a signal or a debugger
]


class View(Struct, frozen=True, gc=False):
    """The base of everything in a snapshot."""


class ThreadView(View, frozen=True):
    id: str  # "host/pid/tid", "host/pid/tid/task-N", or "rank-N"
    host: str
    pid: int
    tid: int
    name: str
    process_name: str
    rank: int | None
    motion: Motion
    stack: Stack
    wait: Wait | None = None
    still_for: float | None = None  # seconds without progress, at least
    cpu_share: float | None = None  # of one core, lately
    idle: bool = False  # it rests in the background, and no finding involves it
    task: str | None = None  # an asyncio task's name; then `tid` is the thread that runs its loop
    unread: int = 0  # tasks with this same stack that were only counted

    @property
    def from_dump(self) -> bool:
        """A whole rank, known only from what its library wrote. Its pid and tid mean nothing."""
        return self.pid < 0


class ProcessView(View, frozen=True):
    host: str
    pid: int
    parent: int | None
    name: str
    rank: int | None = None
    in_job: bool = True
    python: str | None = None
    ended: str | None = None  # "exited with status 1", "was killed by SIGKILL"
    memory: int | None = None  # resident bytes
    io_rate: float | None = None  # bytes read and written per second, lately

    @property
    def from_dump(self) -> bool:
        return self.pid < 0


class Resource(View, frozen=True):
    kind: str
    label: str


class Edge(View, frozen=True):
    """One thread's wait, and who can end it."""

    waiter: str
    resource: Resource
    holders: tuple[str, ...]  # thread ids; empty if nobody in sight can
    evidence: Evidence
    detail: str = ""
    needs_all: bool = True


class HotFunction(View, frozen=True):
    function: str
    share: float  # of the samples, 0 to 1
    module: str | None = None
    file: str | None = None
    line: int | None = None


class PastEvent(View, frozen=True):
    at: float  # seconds since the start of the job's recording
    text: str


class AssumptionView(View, frozen=True):
    """Something that a finding rests on: if it is false, the wait may yet end."""

    name: str
    grade: Literal["read", "inferred", "guessed"]
    text: str


class Finding(View, frozen=True):
    kind: FindingKind
    confidence: Confidence
    summary: str
    advice: str
    culprits: tuple[str, ...]  # thread ids, the most telling first
    victims: tuple[str, ...] = ()
    edges: tuple[Edge, ...] = ()
    cycle_length: int = 0  # the first so many edges form a cycle, in order
    still_for: float | None = None
    details: tuple[str, ...] = ()  # further evidence, a sentence each
    messages: str | None = None  # what the byte ledger says of the connections involved
    stage: str | None = None  # for lost-message: where the bytes stopped
    hot_functions: tuple[HotFunction, ...] = ()
    last_events: tuple[PastEvent, ...] = ()
    assumptions: tuple[AssumptionView, ...] = ()  # the weakest first
    culprit_ranks: tuple[
        int, ...
    ] = ()  # sorted; a rank that has gone, or whose helper is stuck, too


class Uncaught(View, frozen=True):
    """An exception's type and place: the innermost frame of the user's code, if there is one."""

    type: str
    function: str | None = None
    file: str | None = None
    line: int | None = None


class Death(View, frozen=True):
    """A process that failed. One with only an exception may still linger in its shutdown."""

    host: str
    pid: int
    rank: int | None
    name: str
    at: float  # seconds since the start of the job's recording; at the latest, if it was not seen
    signal: int | None = None
    status: int | None = None
    exception: Uncaught | None = None


class Note(View, frozen=True):
    kind: str
    summary: str


class Suspect(View, frozen=True):
    """A node that should have been seen and was not. It may be what the others wait for."""

    node: str
    reason: str  # "timeout", "unreachable", "not-installed", "failed", "silent" or "stopped"
    text: str  # a sentence, without the node's name that it begins with


class Flow(View, frozen=True):
    """One direction of a connection, in bytes."""

    written: int | None = None
    unsent: int | None = None
    in_flight: int | None = None
    unread: int | None = None
    read: int | None = None
    datagrams_sent: int | None = None
    datagrams_read: int | None = None
    drops: int | None = None
    last_writer: str | None = None  # a thread id
    last_written_at: float | None = None
    last_reader: str | None = None
    last_read_at: float | None = None


class Connection(View, frozen=True):
    """The byte ledger of a socket pair or a pipe."""

    protocol: str  # "tcp", "unix", "udp" or "pipe"
    label: str
    near: tuple[str, ...]  # the processes at each end, as "host/pid"
    far: tuple[str, ...]
    outbound: Flow  # near to far
    inbound: Flow | None = None  # None for a pipe


class GpuView(View, frozen=True):
    host: str
    device: Gpu


class DriverCallView(View, frozen=True):
    thread: str
    function: str
    duration: float
    under_way: bool
    stream: int | None = None
    result: int | None = None


class GroupView(View, frozen=True):
    """Where one rank stands in one group's collectives."""

    group: str
    label: str
    library: str
    launch: int  # tells apart equal names of independent jobs
    rank: int | None
    enqueued: int
    completed: int | None
    recent: tuple[Operation, ...]  # oldest first
    thread: str | None = None  # the id of the one that acts for the rank
    divergence: int | None = None  # the first collective in which the members do not stand alike
    awaited: bool = False  # it is in this group that the rank waits


class Snapshot(View, frozen=True):
    at: float  # seconds since the start of the job's recording
    verdict: Verdict
    summary: str  # one sentence
    backend: str
    findings: tuple[Finding, ...] = ()  # root causes first
    notes: tuple[Note, ...] = ()
    blind_spots: tuple[str, ...] = ()
    dropped_events: int | None = None
    processes: tuple[ProcessView, ...] = ()
    threads: dict[str, ThreadView] = {}
    edges: dict[str, Edge] = {}  # by waiter: the whole wait-for graph
    connections: tuple[Connection, ...] = ()
    gpus: tuple[GpuView, ...] = ()
    driver_calls: tuple[DriverCallView, ...] = ()
    ending: str | None = None  # how the job was ended, if it is shown as it was before that
    standstill: float = 0.0  # seconds for which the job as a whole was measured to stand still
    job: str = ""  # its name, for a heading
    foreground: tuple[str, ...] = ()  # thread ids: those in the user's code first, launchers last
    deaths: tuple[Death, ...] = ()  # earliest first
    sources: dict[str, dict[int, str]] = {}  # lines of the user's code, by file and number
    denied: bool = False  # there was no right to read any process of the job
    unmeasured: tuple[str, ...] = ()  # ids of threads that matter, and spin or loop with no counter
    suspects: tuple[Suspect, ...] = ()
    collectives: tuple[GroupView, ...] = ()
