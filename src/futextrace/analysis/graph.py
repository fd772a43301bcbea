"""The wait-for graph: every way out of each wait, and what would set it aside."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from futextrace.analysis import reduction
from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.connections import Connections, End
from futextrace.analysis.facts import Fact
from futextrace.analysis.job import Job
from futextrace.analysis.progress import WATCHED
from futextrace.model.state import Evidence, Wait


class Demand(IntEnum):
    """How much it matters that a wait does not end."""

    IDLE = 0  # it waits for work: a chain that ends here is no fault
    OPEN = 1  # it could be for work or for a result, so it depends on who waits for this thread
    EXPECTED = 2  # the main thread waits for its input: worth a report, but time proves nothing
    OWED = 3


class Way(NamedTuple):
    """A way out of a wait."""

    target: Node | None  # None: a timeout, a signal, or someone out of sight
    unless: Assumption | None = None

    def stands(self, grade: Grade) -> bool:
        return self.unless is None or self.unless.grade > grade

    def doubted(self, assumption: Assumption) -> Way:
        """This way, set aside by that assumption too."""
        return Way(self.target, assumption) if self.stands(assumption.grade) else self


@dataclass(eq=False, slots=True)
class Group:
    """Any one (or all) of many. Waiters share groups, so the graph grows only linearly."""

    ways: Sequence[Way]
    needs_all: bool = False


Node = Thread | Group


def all_of(nodes: Sequence[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else Group([Way(node) for node in nodes], needs_all=True)


def any_of(ways: Sequence[Way]) -> Node:
    if len(ways) == 1 and ways[0].target and not ways[0].unless:
        return ways[0].target
    return Group(ways)


def threads_in(ways: Iterable[Way], grade: Grade = Grade.GUESSED) -> Iterator[Thread]:
    """The threads to which these ways lead, once that grade's assumptions are made."""
    for way in ways:
        if way.target and way.stands(grade):
            if isinstance(way.target, Group):
                yield from threads_in(way.target.ways, grade)
            else:
                yield way.target


@dataclass(eq=False, slots=True)
class Link:
    """One thread's wait. Any one of its ways out ends it."""

    waiter: Thread
    wait: Wait
    evidence: Evidence
    ways: list[Way] = field(default_factory=list)
    named: Sequence[Thread] = ()  # those that the evidence points at, if it points
    likeliest: Sequence[Thread] = ()  # those whose code can reach the resource
    needs_all: bool = False  # of its holders
    exact: bool = False  # `named` is who it waits for, not an inference
    ends: Sequence[End] = ()  # the connections that it waits on
    fact: Fact | None = None

    def doubt(self, assumption: Assumption) -> None:
        self.ways = [way.doubted(assumption) for way in self.ways] or [Way(None, assumption)]


def stuck_under(
    grade: Grade, nodes: Mapping[Node, Group], counts: Callable[[Node], bool] = lambda _: True
) -> set[Node]:
    """What cannot move, once every assumption up to that grade is made."""
    needs = {}
    for node, exits in nodes.items():
        left = [way.target for way in exits.ways if way.stands(grade)]
        targets = [target for target in left if target is not None]
        if counts(node) and (len(targets) == len(left) or (exits.needs_all and targets)):
            needs[node] = exits.needs_all and bool(targets), targets
    return reduction.stuck(needs)


@dataclass(eq=False)
class WaitGraph:
    job: Job
    connections: Connections
    demands: dict[Thread, Demand]
    lock_waiters: dict[Thread, list[Thread]]  # by the holder that they wait for
    links: dict[Thread, Link] = field(default_factory=dict)
    # For threads that wait for no other actor: they sleep, spin, are stopped or cannot be read.
    ends: dict[Thread, Assumption] = field(default_factory=dict)
    ages: dict[Thread, float] = field(default_factory=dict)  # where probes know better than samples
    # Threads that keep others from a lock or a collective. They are named even while they advance.
    laggards: set[Thread] = field(default_factory=set)

    def age(self, thread: Thread) -> float:
        return self.ages.get(thread, thread.movement.stalled_for)

    def is_settled(self, thread: Thread) -> bool:
        """Whether it has been as it is for long enough to infer anything from that."""
        if thread.movement.dumped or (thread in self.laggards and thread in self.ends):
            return True
        waits = thread.motion in ("blocked", "ticking")
        starved = 0.0 if thread in self.ages else thread.movement.starved_for
        return (self.age(thread) + starved if waits else thread.still_for) >= WATCHED

    @cached_property
    def nodes(self) -> dict[Node, Group]:
        """The ways out of every node that is not advancing."""
        nodes: dict[Node, Group] = {t: Group([Way(None, why)]) for t, why in self.ends.items()}
        nodes.update((thread, Group(link.ways)) for thread, link in self.links.items())
        pending = list(nodes.values())
        while pending:
            for way in pending.pop().ways:
                if isinstance(way.target, Group) and way.target not in nodes:
                    nodes[way.target] = way.target
                    pending.append(way.target)
        return nodes

    @cached_property
    def waiters(self) -> dict[Node, list[Node]]:
        """What is held up by each node, however briefly so far."""
        stuck, table = stuck_under(Grade.GUESSED, self.nodes), defaultdict(list)
        for node, exits in self.nodes.items():
            for way in exits.ways if node in stuck else ():
                if way.target and way.stands(Grade.GUESSED):
                    table[way.target].append(node)
        return dict(table)

    @cached_property
    def job_advances(self) -> bool:
        return any(t.process.info.in_job and t.makes_progress for t in self.job.threads)

    @cached_property
    def by_resource(self) -> dict[tuple[str, str], list[Link]]:
        table = defaultdict(list)
        for link in self.links.values():
            table[link.waiter.process.host, link.wait.key].append(link)
        return table

    def waiters_of(self, thread: Thread) -> list[Thread]:
        """Those that name it, or wait for nothing else."""
        return [node for node in self.waiters.get(thread, ()) if isinstance(node, Thread)]

    def on_same_resource(self, link: Link) -> list[Link]:
        return self.by_resource[link.waiter.process.host, link.wait.key]
