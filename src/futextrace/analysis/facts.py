"""What was found out about a wait while its ways out were drawn. Classifiers label by these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.connections import End
from futextrace.analysis.parallel.launches import Launch
from futextrace.model.events import Exited
from futextrace.model.gpu import Gpu
from futextrace.model.ranks import Group, Meeting, Operation
from futextrace.model.state import Stack, TaskSample


class Fact(Struct, frozen=True, eq=False):
    pass


class OutOfSight(Fact, frozen=True):
    what: Literal["owner", "peer"]


class Usually(Fact, frozen=True):
    """The named threads did it `count` times out of `total`."""

    count: int
    total: int
    act: Literal["wake-ups", "sends", "reads"]


class Gone(Fact, frozen=True):
    """Nobody is left to end the wait."""

    tid: int | None = None
    exit: Exited | None = None
    process: Process | None = None  # the one that ended
    at_fork: Thread | None = None  # the parent's thread that held it
    forked: bool = False
    unclaimed: bool = False  # every live process that shares the lock says that it does not hold it


class Restarted(Fact, frozen=True):
    """Every worker has been replaced, time and again, during this one wait."""

    workers: int


class TaskDied(Fact, frozen=True):
    task: TaskSample
    stack: Stack  # its traceback


class InNetwork(Fact, frozen=True):
    end: End


class NotTaken(Fact, frozen=True):
    """The peer has not accepted the connection, or has not read the request."""

    end: End
    receiver: Thread
    accepted: bool
    missed: bool  # the receiver sleeps in a wait that includes this socket


class Dropped(Fact, frozen=True):
    """A message was read, after which nobody was woken and nothing was sent."""

    ends: Sequence[End]
    reader: Thread | None  # None if it has exited
    reader_tid: int
    read_at: float


class Unsent(Fact, frozen=True):
    """The peer waits for a request whose sender needs the GIL."""

    end: End


class Leak(Fact, frozen=True):
    keeper: Thread  # the main thread of a process that has the pipe's write end
    fd: int
    departed: Process | None  # the reader's child, presumably the true writer


class RanksNeeded(Fact, frozen=True):
    unseen: Sequence[int] = ()
    joined: bool = False  # it has all that it needs, as far as can be seen


class RanksGone(Fact, frozen=True):
    launch: Launch
    numbers: Sequence[int]


class Flaw(Fact, frozen=True):
    """Why a rendezvous cannot end: they go to different places, differ in size or share a rank."""

    what: Literal["apart", "size", "twice"]
    odd: Sequence[Thread]
    usual: Sequence[Thread]
    sure: bool


class Attendance(Fact, frozen=True):
    """How a rendezvous at one address stands."""

    meeting: Meeting
    joined: int
    is_exact: bool  # the store counted them, or all the ranks are in sight
    present: set[int] | None  # their ranks, if all are known
    server: Thread | None
    flaw: Flaw | None


class Behind(Fact, frozen=True):
    """These have not yet got to an operation that the waiter has enqueued."""

    group: Group
    operation: Operation
    processes: Sequence[Process]
    queued: bool = False  # they have enqueued it, but behind another
    by_elimination: bool = False  # the members are unknown, and these are the ranks that may be


class Arrived(Fact, frozen=True):
    """Every member that was read has got to the operation."""

    group: Group
    operation: Operation
    processes: Sequence[Process]  # those that are still in it
    finished: int  # how many others have finished it
    missing: Sequence[int]  # ranks that have gone or were not seen
    whole: bool = True  # False: the group may have members that nothing tells of

    @property
    def is_overtaken(self) -> bool:
        return self.finished > 0 and not self.missing


class Differs(Fact, frozen=True):
    """The first operation that is not the same on every rank."""

    group: Group
    what: Literal["operation", "size", "type", "counts"]
    odd: Operation  # of counts: one that they have made more of, and how many
    few: Sequence[Process]
    usual: Operation
    many: Sequence[Process]
    blamed: Sequence[Process]  # all but a majority


class Deserted(Fact, frozen=True):
    """A member of a communicator left without enqueueing what the others wait behind."""

    process: Process
    state: str
    count: int
    ahead: Sequence[Process]
    their_count: int


class OnDevice(Fact, frozen=True):
    """Why a driver call will not return, if more than time says so."""

    reason: Literal["fault", "abort", "departure"] | None
    devices: Sequence[Gpu]
    notable: Gpu | None  # faulty, or fully busy
    gone: RanksGone | None
