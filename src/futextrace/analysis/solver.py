"""Finds what is stuck, how sure that is, and whether it is a fault. This is the whole policy.

Every thread is advancing, still, or not measured (`progress.py`). One that does not advance has
ways out: other threads, a timeout, a signal, or someone out of sight (`links/`). A way is set aside
only by a named assumption, and each assumption is read, inferred or guessed (`assumptions.py`).
An asyncio task is an actor in the same way, and what is said here of threads holds for it too.

The graph is reduced once for each grade, making every assumption up to it. What is left cannot
move. A root is a part of that which would be stuck even if all the rest moved: a cycle, a closed
set, or the thread at the end of a chain. Whatever leads to a root is its victim. A root that read
assumptions leave stuck is proven, one that takes inferred ones is likely, and one that takes
guesses is possible. Reads of a live job are not atomic, so a wait counts once it has been read
twice, and for anything short of proof once it has lasted `WATCHED`. Only a core is judged from one
look, since all its threads were stopped for it. Whatever lies outside it takes a guess.

Stuck is a fault only if something is owed to the foreground: main threads, and threads with the
user's code on their stacks. All else matters only when their waits lead to it. Whether something
is owed is decided for each wait (`links/demands.py`). Where nothing short of a guess closes a
chain, one that ends at a wait for work is idle, unless a request went unanswered on the way. Then
the thread that made the request is the root.

`--hang-after` is one more guess: that so long without progress is too long. It is measured along
the chain, from the thread that is owed to the root, so threads off the chain cannot defeat it, and
any that advances on it does. If there is a `--progress` file, its clock replaces the chain's.

Classifiers then say what kind of thing each root is. They cannot change the graph or the
confidence, and their order does not matter.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from futextrace.analysis.actors import Task, Thread
from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.causes import Cause, Root, precedence
from futextrace.analysis.classifiers import CLASSIFIERS, Classifier
from futextrace.analysis.facts import Dropped, Leak, NotTaken
from futextrace.analysis.graph import Demand, Group, Link, Node, WaitGraph, threads_in
from futextrace.analysis.stuck import Stuck
from futextrace.analysis.traits import traits
from futextrace.model.snapshot import Confidence


class Limit(Struct, frozen=True):
    """What the user has said about how long is too long."""

    hang_after: float | None = None
    file_still_for: float | None = None  # the --progress file, if one could be read

    @property
    def file_is_overdue(self) -> bool:
        return self.hang_after is not None and (self.file_still_for or 0) >= self.hang_after

    def still_for(self, root: Root) -> float:
        """While the --progress file changes, no elapsed time counts against the job."""
        timed = self.file_still_for is not None and root.grade is Grade.GUESSED
        return self.file_still_for or 0.0 if timed else root.stalled_for

    def overrun_by(self, root: Root) -> Assumption | None:
        if self.hang_after is None or root.grade < Grade.GUESSED:
            return None
        if self.file_still_for is not None:
            return Assumption.PROGRESS_STOPPED if self.file_is_overdue else None
        return Assumption.OVERDUE if root.owed and root.stalled_for >= self.hang_after else None


@dataclass(eq=False)
class Conclusion:
    """One cause, wherever it has struck."""

    cause: Cause
    root: Root
    confidence: Confidence
    assumptions: dict[Assumption, list[Thread]]  # with the threads that each is about
    culprits: dict[Thread, None] = field(default_factory=dict)
    victims: dict[Thread, None] = field(default_factory=dict)
    times: int = 0


def confidence(grade: Grade, overdue: bool) -> Confidence:
    if grade is Grade.READ:
        return "proven"
    return "likely" if grade is Grade.INFERRED or overdue else "possible"


def is_foreground(thread: Thread) -> bool:
    return thread.process.info.in_job and not thread.is_library


class Solver:
    def __init__(
        self, graph: WaitGraph, limit: Limit, classifiers: Sequence[Classifier] = CLASSIFIERS
    ) -> None:
        self._graph, self._limit, self._classifiers = graph, limit, classifiers
        self._conclusions: dict[Hashable, Conclusion] = {}
        self._claimed: set[Thread] = set()
        self._explained: set[Node] = set()
        self._owed_by: dict[Node, Node | None] = {}

        proven = Stuck(graph, Grade.READ)

        def counts(node: Node) -> bool:
            return isinstance(node, Group) or node in proven.nodes or graph.is_settled(node)

        self.stuck = proven
        for grade in Grade:
            self.stuck = proven if grade is Grade.READ else Stuck(graph, grade, counts)
            self._owed_by = self._follow_debts()
            for root in self._roots():
                self._conclude(root)
        if limit.file_is_overdue and not self._conclusions:
            for root in self._chain_ends():
                self._conclude(root)

    def conclusions(self) -> list[Conclusion]:
        """The surest first, and of equally sure ones those that hold up a main thread."""
        found = list(self._conclusions.values())
        for each in found:
            behind = self._behind([*each.culprits, *each.victims], set(), self._is_held_up)
            threads = (*each.victims, *(node for node in behind if isinstance(node, Thread)))
            each.victims = dict.fromkeys(t for t in threads if t not in each.culprits)
        strength = ("proven", "likely", "possible")
        return sorted(
            found,
            key=lambda each: (
                strength.index(each.confidence),
                not holds_up_main(each),
                precedence(each.cause),
                -len(each.victims),
            ),
        )

    def _follow_debts(self) -> dict[Node, Node | None]:
        """All that a foreground thread's debt leads to, each with the node that leads to it."""
        graph, stuck = self._graph, self.stuck
        guessing = stuck.grade is Grade.GUESSED

        def is_owed(thread: Thread) -> bool:
            link = graph.links.get(thread)
            ahead = guessing and link and traits(link.wait).backpressure and not thread.is_main
            expects = link is not None and graph.demands[thread] >= Demand.EXPECTED
            return expects and is_foreground(thread) and not ahead

        owed = filter(is_owed, stuck.threads)
        owed_by: dict[Node, Node | None] = {}
        for first in sorted(owed, key=lambda t: (-graph.demands[t], -stuck.ages[t])):
            pending: list[Node] = [] if first in owed_by else [first]
            owed_by.setdefault(first, None)
            for node in pending:
                for target in stuck.edges[node]:
                    if target not in owed_by and not (guessing and self._is_idle(target)):
                        owed_by[target] = node
                        pending.append(target)
        return owed_by

    def _is_idle(self, node: Node) -> bool:
        return isinstance(node, Thread) and self._graph.demands[node] is Demand.IDLE

    def _roots(self) -> Iterator[Root]:
        """A generator, since each root that is concluded explains the waits behind it."""
        stuck = self.stuck
        # Of a stopped process's threads, the one that others wait for says most.
        for core in sorted(stuck.cores, key=lambda core: not any(n in self._owed_by for n in core)):
            threads = [node for node in core if isinstance(node, Thread)]
            if threads and self._claimed.isdisjoint(threads) and self._is_fault(core, threads):
                yield self._root(core, threads)
        for thread in stuck.threads if stuck.grade is Grade.GUESSED else ():
            if thread not in self._explained and self._went_unanswered(thread):
                yield self._root([thread], [thread])

    def _is_fault(self, core: list[Node], threads: list[Thread]) -> bool:
        graph, grade = self._graph, self.stuck.grade
        owing = [thread for thread in threads if thread in self._owed_by]
        first = threads[0]
        if (first.motion == "stopped" and first.movement.settled) or grade is Grade.READ:
            return bool(owing) or any(thread.process.info.in_job for thread in threads)
        if first.fatal_signal and first.process.info.in_job:
            return True
        if first.motion == "busy":
            return bool(owing) or is_foreground(first)
        if grade is Grade.INFERRED:  # nothing can ever end these waits, so nor is this idleness
            waiting = (t for t in threads if graph.demands[t] > Demand.IDLE and t in graph.links)
            return bool(owing) or any(
                (t.is_main or isinstance(t, Task)) and is_foreground(t) for t in waiting
            )
        if any(not _only_passes_on(graph.links.get(thread)) for thread in owing):
            return True
        return bool(owing and self.stuck.core_of([n for n in core if not self._is_idle(n)]))

    def _went_unanswered(self, thread: Thread) -> bool:
        link = self._graph.links.get(thread)
        if link is None or thread not in self._owed_by or _only_passes_on(link):
            return False
        if isinstance(link.fact, Dropped | Leak | NotTaken):
            return True
        # A handler that has the request, and waits for a queue's next item, serves a long poll.
        handlers = threads_in(link.ways) if link.ends else ()
        polls = any(t.wait and traits(t.wait).fetch and t.is_library for t in handlers)
        held = thread in self._graph.lock_waiters
        return self._graph.demands[thread] is Demand.OWED and (held or not polls)

    def _root(self, core: list[Node], threads: list[Thread]) -> Root:
        graph, stuck, members = self._graph, self.stuck, set(core)
        threads.sort(key=lambda thread: (not thread.is_main, thread.tid))
        chain: list[Thread] = []
        node: Node | None = next((t for t in threads if t in self._owed_by), None)
        while node is not None:
            if isinstance(node, Thread):
                chain.append(node)
            node = self._owed_by[node]
        stalled_for = min(stuck.ages[thread] for thread in (threads[0], *chain))
        # A thread that nobody waits for may spin by design, beside others that get on.
        owed = graph.demands[chain[-1]] is Demand.OWED if chain else not graph.job_advances
        outside = [graph.links[thread] for thread in reversed(chain) if thread not in members]
        links = [graph.links[thread] for thread in threads if thread in graph.links]
        return Root(stuck.grade, members, threads, links, outside, stalled_for, owed)

    def _chain_ends(self) -> Iterator[Root]:
        """Where the main threads' waits lead, whatever the threads there are doing."""
        graph = self._graph
        for process in graph.job.live:
            chain: dict[Thread, Link] = {}
            end = process.main if process.info.in_job else None
            while end and (link := graph.links.get(end)) and graph.demands[end] > Demand.IDLE:
                onward = next(iter(link.named), None) or next(threads_in(link.ways), None)
                if onward is None or onward is end or onward in chain:
                    break
                chain[end], end = link, onward
            if end and end not in self._claimed:
                yield Root(Grade.GUESSED, {end}, [end], [], list(chain.values()), 0.0, owed=True)

    def _conclude(self, root: Root) -> None:
        causes = filter(None, (classify(self._graph, root) for classify in self._classifiers))
        cause = min(causes, key=precedence)
        overrun = self._limit.overrun_by(root)
        level = confidence(root.grade, overdue=overrun is not None)
        key = cause.identity(level)
        if key not in self._conclusions:
            assumptions = self._assumptions(root)
            if overrun:
                assumptions[overrun] = []
            self._conclusions[key] = Conclusion(cause, root, level, assumptions)
        conclusion = self._conclusions[key]
        conclusion.times += 1
        conclusion.culprits.update(dict.fromkeys(cause.culprits))
        conclusion.victims.update(dict.fromkeys((*cause.victims, *(k.waiter for k in root.chain))))
        members = [*root.threads, *cause.culprits, *cause.victims]
        self._claimed.update(members)
        self._behind(members, self._explained, lambda thread: not self._is_idle(thread))

    def _assumptions(self, root: Root) -> dict[Assumption, list[Thread]]:
        found: dict[Assumption, list[Thread]] = defaultdict(list)
        seen: set[Node] = set()
        for thread in (*root.threads, *(link.waiter for link in root.chain)):
            pending = [self._graph.nodes.get(thread) or Group(())]
            for group in pending:
                for way in group.ways:
                    if way.unless and not way.stands(root.grade):
                        about = way.target if isinstance(way.target, Thread) else thread
                        if way.target is not thread:  # nobody expects it to wake itself
                            found[way.unless].append(about)
                    elif isinstance(way.target, Group) and way.target not in seen:
                        seen.add(way.target)
                        pending.append(way.target)
        if root.grade is Grade.GUESSED and all(each.grade < root.grade for each in found):
            found[Assumption.NO_ANSWER] += root.threads  # the chain goes on, to idle threads
        return dict(found)

    def _is_held_up(self, thread: Thread) -> bool:
        """Whether it is a victim rather than an idle bystander."""
        link, demand = self._graph.links[thread], self._graph.demands[thread]
        passes_on = thread in self._owed_by or traits(link.wait).child or traits(link.wait).relays
        return demand >= Demand.EXPECTED or (passes_on and demand > Demand.IDLE)

    def _behind(
        self, threads: Iterable[Thread], reached: set[Node], passes: Callable[[Thread], bool]
    ) -> list[Node]:
        """What waits for these, nearest first. It is added to `reached`."""
        queue: list[Node] = [thread for thread in threads if thread not in reached]
        reached.update(queue)
        for target in queue:
            for node in self._graph.waiters.get(target, ()):
                if node not in reached and (isinstance(node, Group) or passes(node)):
                    reached.add(node)
                    queue.append(node)
        return queue


def _only_passes_on(link: Link | None) -> bool:
    """Whether it waits for other actors to finish what they do, which may be nothing."""
    if link is None or not any(way.target for way in link.ways):
        return False
    return link.wait.nature in ("end", "ranks") or traits(link.wait).child


def holds_up_main(conclusion: Conclusion) -> bool:
    threads = (*conclusion.culprits, *conclusion.victims)
    return any(thread.is_main and thread.process.info.in_job for thread in threads)
