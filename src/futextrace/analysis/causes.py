"""What kinds of thing a root can be. `render/explain` makes every sentence from these."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import ClassVar, Literal

from msgspec import Struct

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Grade
from futextrace.analysis.connections import End
from futextrace.analysis.graph import Link, Node
from futextrace.analysis.parallel.driver import Stall
from futextrace.model.events import CondvarUse
from futextrace.model.snapshot import Confidence, FindingKind


class Root(Struct, frozen=True, eq=False):
    """Threads that would be stuck even if all others moved."""

    grade: Grade
    nodes: set[Node]
    threads: Sequence[Thread]  # main threads first
    links: Sequence[Link]  # of those that wait for other actors
    chain: Sequence[Link]  # from a thread that is owed something, up to the root
    stalled_for: float
    owed: bool  # so that elapsed time counts against it


class Cause(Struct, frozen=True, eq=False, kw_only=True):
    is_cycle: ClassVar[bool] = False  # then the links are the cycle, in order

    culprits: Sequence[Thread]  # the most telling first
    links: Sequence[Link] = ()
    victims: Sequence[Thread] = ()  # besides those that the graph shows behind the culprits
    ends: Sequence[End] = ()  # connections to account for, besides those of the links
    kind: FindingKind = "abandoned-wait"
    stage: str | None = None
    shared: Hashable = None  # equal in roots that are parts of one event

    def identity(self, confidence: Confidence) -> Hashable:
        """Equal for one bug that has struck in several processes."""
        if self.shared is not None:
            return precedence(self), self.shared
        stacks = frozenset(thread.stack for thread in self.culprits)
        return (precedence(self), self.stage, confidence, stacks) if all(stacks) else self


class OwnerGone(Cause, frozen=True, kw_only=True):
    fact: facts.Gone


class Stopped(Cause, frozen=True, kw_only=True):
    """By a signal, a debugger or a freezer."""


class InNetwork(Cause, frozen=True, kw_only=True):
    pass


class DeadTask(Cause, frozen=True, kw_only=True):
    fact: facts.TaskDied


class Exhausted(Cause, frozen=True, kw_only=True):
    """The first link is a holder's own wait, and the last is a wait for what it holds."""

    is_cycle = True


class LoopBlocked(Cause, frozen=True, kw_only=True):
    """The first link is a task's wait for its turn."""


class LockCycle(Cause, frozen=True, kw_only=True):
    """The first link is a holder's own wait, and the last is a wait for its lock."""

    is_cycle = True


class CollectivesDiffer(Cause, frozen=True, kw_only=True):
    fact: facts.Differs | facts.Deserted


class RankLeft(Cause, frozen=True, kw_only=True):
    fact: facts.RanksGone


class RankCycle(Cause, frozen=True, kw_only=True):
    is_cycle = True
    sets: Sequence[Sequence[Thread]]  # of callers in the same call, the odd ones first
    pairwise: bool  # sends and receives, rather than collectives


class Absent(Cause, frozen=True, kw_only=True):
    """Ranks known from dumps that wait for no other rank, while others wait for them."""


class Unfinished(Cause, frozen=True, kw_only=True):
    """Ranks known from dumps, in an operation that all who were read have got to."""

    fact: facts.Arrived


class GpuStall(Cause, frozen=True, kw_only=True):
    stalls: Sequence[Stall]
    fact: facts.OnDevice


class NotTaken(Cause, frozen=True, kw_only=True):
    fact: facts.NotTaken


class PeerLeft(Cause, frozen=True, kw_only=True):
    peer: Process | None


class Dropped(Cause, frozen=True, kw_only=True):
    fact: facts.Dropped
    early: CondvarUse | None


class LostTask(Cause, frozen=True, kw_only=True):
    """Every worker is idle, or dies as soon as it starts."""


class LostWakeup(Cause, frozen=True, kw_only=True):
    """The first link awaits a result, and the rest are the sleepers that used to give it."""

    early: tuple[Link, CondvarUse] | None


class LeakedPipe(Cause, frozen=True, kw_only=True):
    fact: facts.Leak


class WaitCycle(Cause, frozen=True, kw_only=True):
    """Joins, futures, pipes and sockets, each of which names its other party."""

    is_cycle = True


class GuessedCycle(Cause, frozen=True, kw_only=True):
    """No wait names its other party, but that is more likely blocked than gone."""

    is_cycle = True
    referred: bool = False  # each thread's stack refers to the lock that the one before it wants
    passed: bool = False  # the one thread has got beyond the line at which others wait for the lock


class Unended(Cause, frozen=True, kw_only=True):
    """A wait that names no owner, and that no live thread is going to end."""

    why: Literal["forked", "alone", "all-waiting", "bystanders"]
    waiters: Sequence[Thread]
    at_exit: bool
    departed: Sequence[int | Process]
    sleepers: Sequence[Link]  # workers that may have missed their wake-up


class Straggler(Cause, frozen=True, kw_only=True):
    """The first link is another rank's wait for it."""

    late: Thread  # whose wait may lead on to the culprit


class Unmet(Cause, frozen=True, kw_only=True):
    """Ranks or launchers in a rendezvous that the others have not reached, or cannot."""

    fact: facts.Attendance


class Stranded(Cause, frozen=True, kw_only=True):
    """Ranks in a call whose other parties have all joined in, or are out of sight."""


class ChainEnd(Cause, frozen=True, kw_only=True):
    """A thread that sleeps, spins, or waits for what is out of sight or idle."""

    needed_by: Link | None
    holds: bool  # a lock that `needed_by` waits for


# Where several fit one root, the first of these is its cause.
_PRECEDENCE = {
    kind: position
    for position, kind in enumerate(
        (
            *(OwnerGone, Stopped, InNetwork, DeadTask, Exhausted, LockCycle),
            *(CollectivesDiffer, RankLeft, RankCycle, Absent, Unfinished),
            *(GpuStall, NotTaken, PeerLeft, Dropped, LostTask, LostWakeup, LeakedPipe, WaitCycle),
            *(GuessedCycle, Unended, Straggler, Unmet, Stranded, LoopBlocked, ChainEnd),
        )
    )
}


def precedence(cause: Cause) -> int:
    return _PRECEDENCE[type(cause)]
