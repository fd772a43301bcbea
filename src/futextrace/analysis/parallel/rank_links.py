"""Turns what each call needs of other ranks into edges of the wait-for graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from futextrace.analysis.job import Job, Process, Thread
from futextrace.analysis.links.link import Group, Link, Node
from futextrace.analysis.parallel.launches import Launch, Rank, call_of, launches
from futextrace.analysis.parallel.needs import Need, Needs, is_settled
from futextrace.analysis.parallel.words import departure, rank_list

_MOST_NAMED = 8  # beyond this, waiters share one group


@dataclass(eq=False, slots=True)
class _Targets:
    expected: Sequence[Node]
    plausible: Sequence[Node]
    outside: bool
    gone: str | None
    detail: str


def links(job: Job) -> Iterator[Link]:
    for launch in launches(job):
        if any(rank.callers for rank in launch.ranks.values()):
            yield from _Linker(launch).links()


def acts_for(process: Process) -> list[Thread]:
    """The threads that would make a process's next call: those in one, or else the main one."""
    callers = [thread for thread in process.threads if call_of(thread)]
    return callers or ([process.main] if process.main else [])


def any_of(nodes: Sequence[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else Group(nodes)


class _Linker:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._targets: dict[tuple[Need, Process | None], _Targets] = {}
        self._actors: dict[Rank, tuple[Node, Node]] = {}

    def links(self) -> Iterator[Link]:
        for thread, need in Needs(self._launch):
            if (wait := thread.wait) is None:
                continue
            # A rank is no answer to its own wait for anybody, unless it has other threads.
            own = thread.process if not need.needs_all and len(need.ranks) <= _MOST_NAMED else None
            if (need, own) not in self._targets:
                self._targets[need, own] = self._resolve(need, own)
            targets = self._targets[need, own]
            link = Link.to(thread, wait, targets.expected, need.evidence, needs_all=need.needs_all)
            link.everyone = link.plausible = targets.plausible
            link.exact = False  # a rank is known, but not which of its threads will act
            link.outside = targets.outside or not (need.sure and is_settled(thread))
            link.gone, link.detail = targets.gone, targets.detail
            yield link

    def _resolve(self, need: Need, own: Process | None) -> _Targets:
        launch = self._launch
        gone = [number for number in need.ranks if launch.has_gone(number)]
        unseen = [n for n in need.ranks if n not in launch.ranks and not launch.has_gone(n)]
        live = [r for n in need.ranks if (r := launch.ranks.get(n)) and not r.gone]
        others = [rank for rank in live if rank.process is not own]
        if gone and (need.needs_all or not (others or unseen)):
            return _Targets((), (), False, departure(launch, gone), "")
        expected = [self._actors_of(rank)[0] for rank in others]
        plausible = [self._actors_of(rank)[1] for rank in live]
        if len(live) > _MOST_NAMED:
            expected = [Group(expected, need.needs_all)]
            plausible = [Group(plausible, need.needs_all)]
        detail = need.detail
        if unseen:
            detail = f"{rank_list(unseen)} could not be seen"
        elif len(others) > 1 and need.needs_all:
            detail = f"needs {rank_list(rank.number for rank in others)}"
        outside = not others or (bool(unseen) and not need.needs_all)
        return _Targets(expected, plausible, outside, None, detail)

    def _actors_of(self, rank: Rank) -> tuple[Node, Node]:
        """Who is expected to act for a rank, and who might."""
        if rank not in self._actors:
            leading = acts_for(rank.process)
            others = [] if rank.state.one_caller else rank.process.threads
            starved = [thread for thread in others if _needs_the_gil_of(thread, rank.callers)]
            # A listener may sit in a receive for good, while the main thread awaits its orders.
            working = [t for t in others if t not in leading and (t.is_main or _is_at_work(t))]
            self._actors[rank] = any_of(starved or leading), any_of(leading + starved + working)
        return self._actors[rank]


def _needs_the_gil_of(thread: Thread, callers: list[Thread]) -> bool:
    wait = thread.wait
    if wait is None or wait.kind != "gil":
        return False
    return any(owner.tid == caller.tid for owner in wait.owners for caller in callers)


def _is_at_work(thread: Thread) -> bool:
    """It may yet make a call of its own. A heartbeat or a library's own thread will not."""
    seen, wait = thread.sample.wait, thread.wait
    if seen and seen.nature == "work":
        return False
    if wait is None:
        return thread.motion != "stopped"
    naps = wait.nature == "sleep" and thread.motion == "blocked" and thread.expires
    return naps or wait.nature in ("disk", "device")
