"""What was found out about a wait while its ways out were drawn. Classifiers label by these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.connections import End
from futextrace.analysis.parallel.launches import Launch
from futextrace.model.events import Exited
from futextrace.model.gpu import Collective, Gpu
from futextrace.model.state import Stack, TaskSample


@dataclass(frozen=True, eq=False)
class Fact:
    pass


@dataclass(frozen=True, eq=False)
class OutOfSight(Fact):
    what: Literal["owner", "peer"]


@dataclass(frozen=True, eq=False)
class Usually(Fact):
    """The named threads did it `count` times out of `total`."""

    count: int
    total: int
    act: Literal["wake-ups", "sends", "reads"]


@dataclass(frozen=True, eq=False)
class Gone(Fact):
    """Nobody is left to end the wait."""

    tid: int | None = None
    exit: Exited | None = None
    process: Process | None = None  # the one that ended
    at_fork: Thread | None = None  # the parent's thread that held it
    forked: bool = False
    unclaimed: bool = False  # every live process that shares the lock says that it does not hold it


@dataclass(frozen=True, eq=False)
class Restarted(Fact):
    """Every worker has been replaced, time and again, during this one wait."""

    workers: int


@dataclass(frozen=True, eq=False)
class TaskDied(Fact):
    task: TaskSample
    stack: Stack  # its traceback


@dataclass(frozen=True, eq=False)
class InNetwork(Fact):
    end: End


@dataclass(frozen=True, eq=False)
class NotTaken(Fact):
    """The peer has not accepted the connection, or has not read the request."""

    end: End
    receiver: Thread
    accepted: bool
    missed: bool  # the receiver sleeps in a wait that includes this socket


@dataclass(frozen=True, eq=False)
class Dropped(Fact):
    """A message was read, after which nobody was woken and nothing was sent."""

    ends: Sequence[End]
    reader: Thread | None  # None if it has exited
    reader_tid: int
    read_at: float


@dataclass(frozen=True, eq=False)
class Unsent(Fact):
    """The peer waits for a request whose sender needs the GIL."""

    end: End


@dataclass(frozen=True, eq=False)
class Leak(Fact):
    keeper: Thread  # the main thread of a process that has the pipe's write end
    fd: int
    departed: Process | None  # the reader's child, presumably the true writer


@dataclass(frozen=True, eq=False)
class RanksNeeded(Fact):
    unseen: Sequence[int] = ()
    joined: bool = False  # it has all that it needs, as far as can be seen


@dataclass(frozen=True, eq=False)
class RanksGone(Fact):
    launch: Launch
    numbers: Sequence[int]


@dataclass(frozen=True, eq=False)
class Behind(Fact):
    """These have not yet enqueued a collective that the waiter has."""

    number: int
    processes: Sequence[Process]


@dataclass(frozen=True, eq=False)
class Differs(Fact):
    """The first NCCL collective that is not the same on every rank."""

    odd: Collective
    few: Sequence[Process]
    usual: Collective
    many: Sequence[Process]


@dataclass(frozen=True, eq=False)
class Deserted(Fact):
    """A member of a communicator left without enqueueing what the others wait behind."""

    process: Process
    state: str
    count: int
    ahead: Sequence[Process]
    their_count: int


@dataclass(frozen=True, eq=False)
class OnDevice(Fact):
    """Why a driver call will not return, if more than time says so."""

    reason: Literal["fault", "abort", "departure"] | None
    devices: Sequence[Gpu]
    notable: Gpu | None  # faulty, or fully busy
    gone: RanksGone | None
