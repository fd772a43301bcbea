"""The ranks of each parallel job in sight: who they are, who has gone and who cannot be seen."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.observations import Observations
from futextrace.model.events import RankDump
from futextrace.model.ranks import MAX_RANKS, Group, RankCall, RankState, Runs

_COMMUNICATES = re.compile(r"/lib(?:mpi|nccl|torch_cpu)[^/]*$")
_CUT_OFF_BY = 10.0  # seconds
_DEEPEST_WRAPPING = 16


def call_of(thread: Thread) -> RankCall | None:
    """The call that it was last seen in, even if it was only passing through."""
    return thread.sample.wait.call if thread.sample.wait else None


@dataclass(eq=False)
class Rank:
    number: int
    process: Process
    state: RankState

    @property
    def gone(self) -> bool:
        return self.process.ended

    @cached_property
    def callers(self) -> list[Thread]:
        threads = () if self.process.dumps else self.process.threads
        return [thread for thread in threads if call_of(thread)]

    @cached_property
    def groups(self) -> dict[str, Group]:
        """By the name in a call. NCCL's may share it, but no thread waits in a call of NCCL."""
        ordered = sorted(self.state.groups, key=lambda group: group.library != "NCCL")
        return {group.name: group for group in ordered}


@dataclass(eq=False)
class Launch:
    size: int
    ranks: dict[int, Rank] = field(default_factory=dict)  # those seen, alive or not
    # The launchers were read with all their children, so a rank that was not seen has ended.
    complete: bool = False

    @cached_property
    def gone(self) -> list[int]:
        return [number for number in range(self.size) if self.has_gone(number)]

    @cached_property
    def unseen(self) -> list[int]:
        return [] if self.complete else [n for n in range(self.size) if n not in self.ranks]

    def has_gone(self, number: int) -> bool:
        rank = self.ranks.get(number)
        return rank.gone if rank else self.complete and 0 <= number < self.size

    def number_of(self, process: Process) -> int | None:
        return self._numbers.get(process)

    @cached_property
    def _numbers(self) -> dict[Process, int]:
        return {rank.process: number for number, rank in self.ranks.items()}

    def members(self, runs: Runs) -> list[int]:
        """Everybody if there are no runs."""
        numbers: list[int] = []
        for first, count, step in runs or ((0, self.size, 1),):
            if first >= 0 and step > 0:
                run = range(first, min(first + count * step, self.size), step)
                numbers += run[: self.size - len(numbers)]
        return numbers


@per_job
def launches(job: Job) -> list[Launch]:
    by_identity: dict[tuple[str, int], list[Rank]] = defaultdict(list)
    stale = cut_off(job)
    for process in job.processes:
        state = state_of(process)
        visible = process.ended or (process.threads and process.observed not in stale)
        if state and visible and state.role != "helper" and state.rank < state.size <= MAX_RANKS:
            by_identity[state.launch, state.size].append(Rank(state.rank, process, state))
    found = [
        _launch(job, size, ranks)
        for (_, size), candidates in by_identity.items()
        for ranks in _independent(job, candidates)
    ]
    _add_unsampled(job, found)
    _add_dumps(job, found)
    return found


@per_job
def ranks_by_process(job: Job) -> dict[Process, tuple[Launch, Rank]]:
    return {r.process: (launch, r) for launch in launches(job) for r in launch.ranks.values()}


@per_job
def cut_off(job: Job) -> set[Observations]:
    """Damaged recordings that stop well before the others, so say nothing about the present."""

    def length(source: Observations) -> float:
        return source.now - source.started.t if source.started else 0.0

    end = max((source.now + source.offset for source in job.observed), default=0.0)
    longest = max(map(length, job.observed), default=0.0)
    # Both tests, because the offsets may rest on clocks that disagree.
    return {
        source
        for source in job.observed
        if source.problems
        and source.now + source.offset < end - _CUT_OFF_BY
        and length(source) < longest - _CUT_OFF_BY
    }


def state_of(process: Process) -> RankState | None:
    claims = process.sample.claims if process.sample else ()
    return next((claim.rank for claim in claims if claim.rank), None)


def _communicates(rank: Rank) -> bool:
    return any(map(_COMMUNICATES.search, rank.process.info.libraries))


def _launcher(job: Job, rank: Rank) -> tuple[str, int]:
    """The host and pid of the nearest ancestor that is not one of the rank's wrappers."""
    process = rank.process
    for _ in range(_DEEPEST_WRAPPING):
        parent = job.process(process.host, process.info.parent)
        state = state_of(parent) if parent else None
        if (
            not parent
            or not state
            or (state.launch, state.rank) != (rank.state.launch, rank.number)
        ):
            break
        process = parent
    return process.host, process.info.parent


def _independent(job: Job, candidates: list[Rank]) -> Iterator[list[Rank]]:
    """Some launchers give every job the same variables. Then a rank is there twice."""
    launchers: dict[int, list[Rank]] = defaultdict(list)
    for rank in candidates:
        if rank.process.info.in_job:  # a neighbour's recorder may have read it too, as a peer
            launchers[rank.number].append(rank)
    if not any(
        len({_launcher(job, r) for r in same if not r.gone and _communicates(r)}) > 1
        for same in launchers.values()
        if len(same) > 1
    ):
        yield candidates
        return
    apart: dict[tuple[str, int], list[Rank]] = defaultdict(list)
    for rank in candidates:
        apart[_launcher(job, rank)].append(rank)
    yield from apart.values()


def _standing(rank: Rank) -> tuple[bool, ...]:
    """Of the processes that have a rank's variables, which one is the rank."""
    takes_part = rank.state.role == "rank" and _communicates(rank)
    active = not rank.gone and bool(rank.callers or rank.groups)
    return rank.process.info.in_job, active, takes_part, not rank.gone, rank.state.role == "rank"


def _launch(job: Job, size: int, candidates: list[Rank]) -> Launch:
    launch = Launch(size)
    for rank in candidates:
        rival = launch.ranks.get(rank.number)
        if rival is None or _standing(rank) > _standing(rival):
            launch.ranks[rank.number] = rank
    if len(launch.ranks) < size:
        launch.complete = _all_accounted_for(job, launch)
    return launch


def _all_accounted_for(job: Job, launch: Launch) -> bool:
    """Whether every missing rank is one that a launcher in the job started and no longer has."""
    local: dict[tuple[str, int], list[Rank]] = defaultdict(list)
    for rank in launch.ranks.values():
        local[_launcher(job, rank)].append(rank)
    ended = 0
    for (host, pid), ranks in local.items():
        launcher, started = job.process(host, pid), ranks[0].state.local_size
        if launcher and launcher.threads and launcher.info.in_job and started:
            children = sum(not child.ended for child in job.children(launcher))
            ended += max(0, started - children - sum(rank.gone for rank in ranks))
    return ended >= launch.size - len(launch.ranks)


def _add_unsampled(job: Job, found: list[Launch]) -> None:
    """Ranks that ended before their threads were first read."""
    for process in job.processes:
        number = process.info.rank
        if number is None or not process.ended or state_of(process):
            continue
        fitting = [launch for launch in found if launch.size == process.info.world_size]
        if len(fitting) == 1 and number not in fitting[0].ranks:
            fitting[0].ranks[number] = Rank(number, process, RankState("", number, fitting[0].size))


def _add_dumps(job: Job, found: list[Launch]) -> None:
    """Dumps are of the traced launch that they fit, and stand in for what was not read of it."""
    dumps = {n: each for n, each in job.dumps.items() if 0 <= n < MAX_RANKS}
    if not dumps:
        return
    told = max(dump.size or 0 for each in dumps.values() for dump in each)
    size = min(max(told, max(dumps) + 1), MAX_RANKS)
    fits = (each for each in found if each.size == size or (not told and each.size > size))
    if (launch := next(fits, None)) is None:
        found.append(launch := Launch(size))
    actors = {process.rank: process for process in job.live if process.dumps}
    for number, each in dumps.items():
        rank = launch.ranks.get(number)
        if number in actors:
            state = RankState("", number, launch.size, groups=_best_groups((), each))
            launch.ranks[number] = Rank(number, actors[number], state)
        elif rank:
            rank.state = replace(rank.state, groups=_best_groups(rank.state.groups, each))


def _best_groups(read: Sequence[Group], dumps: Sequence[RankDump]) -> tuple[Group, ...]:
    """For each library from one source only, since sources name and count groups differently."""
    groups = list(read)
    for dump in dumps:
        libraries = {group.library for group in groups}
        groups += (group for group in dump.groups if group.library not in libraries)
    return tuple(groups)
