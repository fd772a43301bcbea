"""Turns what each call needs of other ranks into edges of the wait-for graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Group, Link, Node, Way, all_of, any_of
from futextrace.analysis.job import Job
from futextrace.analysis.links.candidates import is_at_work, is_resting, wants_gil
from futextrace.analysis.parallel.launches import Launch, Rank, call_of, launches
from futextrace.analysis.parallel.matching import teams
from futextrace.analysis.parallel.needs import Need, Needs
from futextrace.model.plumbing import own_part

MOST_NAMED = 8  # beyond this, waiters share one group

Role = Literal["main"] | tuple[str | None, str] | None


@dataclass(eq=False, slots=True)
class _Targets:
    node: Node | None
    named: Sequence[Thread]
    in_sight: bool
    fact: facts.Fact


def links(job: Job) -> Iterator[Link]:
    in_mpi = {launch for launch in launches(job) if any(map(_uses_mpi, launch.ranks.values()))}
    for launch in launches(job):
        if any(rank.callers for rank in launch.ranks.values()):
            on_host = [t for t in teams(job) if t.launch is launch and t.library != "NCCL"]
            alone = in_mpi <= {launch}
            yield from _Linker(launch).links(Needs(launch, on_host, alone=alone))


def _uses_mpi(rank: Rank) -> bool:
    return not rank.gone and any("/libmpi" in path for path in rank.process.info.libraries)


def acts_for(process: Process) -> list[Thread]:
    """The threads that would make a process's next call: those in one, or else the main one."""
    callers = [thread for thread in process.threads if call_of(thread)]
    return callers or ([process.main] if process.main else [])


class _Linker:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._targets: dict[tuple[Need, Process | None, Role], _Targets] = {}
        self._actors: dict[tuple[Rank, Role], tuple[Node, list[Thread]]] = {}

    def links(self, needs: Needs) -> Iterator[Link]:
        for thread, need in needs:
            if (wait := thread.wait) is None:
                continue
            # A rank is no answer to its own wait for anybody.
            own = thread.process if not need.needs_all and len(need.ranks) <= MOST_NAMED else None
            key = need, own, _role(thread)
            if key not in self._targets:
                self._targets[key] = self._resolve(*key)
            targets = self._targets[key]
            sure = need.sure and targets.in_sight
            ways = [Way(None, Assumption.CALLS_MATCHED if sure else Assumption.NOT_MERELY_SLOW)]
            if targets.node:
                ways.append(Way(targets.node))
            if own and (helpers := _helpers(self._launch.ranks.get(own.rank or 0), own)):
                ways += helpers
            needs_all = need.needs_all and targets.node is not None
            yield Link(
                thread, wait, need.evidence, ways, targets.named, (), needs_all, fact=targets.fact
            )

    def _resolve(self, need: Need, own: Process | None, role: Role) -> _Targets:
        launch = self._launch
        if need.difference:
            return _Targets(None, (), True, need.difference)
        gone = [number for number in need.ranks if launch.has_gone(number)]
        unseen = [n for n in need.ranks if n not in launch.ranks and not launch.has_gone(n)]
        live = (rank for n in need.ranks if (rank := launch.ranks.get(n)) and not rank.gone)
        others = [rank for rank in live if rank.process is not own]
        if gone and (need.needs_all or not (others or unseen)):
            return _Targets(None, (), True, facts.RanksGone(launch, gone))
        fact = facts.RanksNeeded(unseen, joined=not need.ranks)
        if not others:
            return _Targets(None, (), False, fact)
        actors = [self._actors_of(rank, role) for rank in others]
        nodes = [node for node, _ in actors]
        node = all_of(nodes) if need.needs_all else Group([Way(each) for each in nodes])
        named = [t for _, leading in actors for t in leading] if len(actors) <= MOST_NAMED else []
        return _Targets(node, named, need.needs_all or not unseen, fact)

    def _actors_of(self, rank: Rank, role: Role) -> tuple[Node, list[Thread]]:
        """Whoever might act for a rank, and those of them that are expected to."""
        if (rank, role) not in self._actors:
            process = rank.process
            others = [] if rank.state.one_caller else process.threads
            starved = [t for t in others if wants_gil(t) and process.gil_holder in rank.callers]
            twins = [t for t in others if role and _role(t) == role]
            leading = starved or twins or acts_for(process)
            rest = (thread for thread in acts_for(process) if thread not in leading and not starved)
            ways = [*map(Way, leading), *(Way(thread, Assumption.BYSTANDER) for thread in rest)]
            ways += (way for way in _helpers(rank, process) if way.target not in leading)
            self._actors[rank, role] = any_of(ways), leading
        return self._actors[rank, role]


def _role(thread: Thread) -> Role:
    """Ranks run one program, so a thread's calls pair with those of threads that began alike."""
    if thread.is_main:
        return "main"
    entry = next((frame for frame in reversed(own_part(thread.usual_stack)) if frame.user), None)
    return (entry.file, entry.function) if entry else None


def _helpers(rank: Rank | None, process: Process) -> list[Way]:
    """The threads that may yet make a call of their own. A heartbeat or a library's will not."""
    if rank is None or rank.state.one_caller:
        return []

    def may_call(thread: Thread) -> bool:
        wait = thread.wait
        if thread.is_main or is_at_work(thread):
            return True  # a listener may sit in a receive for good, while the main thread works
        if wait is None:
            return not (thread.is_library or is_resting(thread) or thread.motion == "stopped")
        naps = wait.nature == "sleep" and thread.motion == "blocked" and wait.timeout is not None
        return naps and not thread.is_library

    leading = acts_for(process)
    threads = (t for t in process.threads if t not in leading and not wants_gil(t) and may_call(t))
    return [Way(thread, Assumption.BYSTANDER) for thread in threads]
