"""Compares the ranks' collectives, whichever library or file told of them.

Members of a group number its collectives alike, so equal numbers must be equal operations. This
says only how the ranks stand. Whether they stand still is for those who draw the links.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from futextrace.analysis import facts
from futextrace.analysis.actors import Process
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.parallel.launches import Launch, cut_off, launches
from futextrace.model.gpu import Collective, Communicator
from futextrace.model.ranks import UNKNOWN_OPERATION, Group, Operation

T = TypeVar("T")

# No member finishes one of these before all have begun it.
_SYNCHRONISING = re.compile(r"all(reduce|gather)|reducescatter|barrier")
_EQUAL_INPUTS = re.compile(r"(allreduce|allgather|reducescatter|broadcast|reduce)(base)?")
_NCCL_TYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2"),
)


@dataclass(eq=False)
class Member:
    process: Process
    group: Group
    closed: str | None = None  # "destroyed" or "aborted"
    probed: bool = False  # seen by the probes, rather than read

    @property
    def has_left(self) -> bool:
        return self.process.ended or self.closed is not None

    @cached_property
    def collectives(self) -> dict[int, Operation]:
        group = self.group
        first = group.entered - len(group.outstanding) + 1
        named = {n: Operation(n, name) for n, name in enumerate(group.outstanding, first)}
        return named | {each.number: each for each in group.recent if not each.transfer}

    @cached_property
    def completed(self) -> int | None:
        group = self.group
        return group.entered - len(group.outstanding) if group.outstanding else group.completed

    @cached_property
    def pending(self) -> list[Operation]:
        """Oldest first. Empty too where nothing tells what has completed."""
        if self.completed is None:
            return []
        logged = [each for each in self.group.recent if not each.done]
        if self.completed < self.group.entered and all(each.transfer for each in logged):
            logged.append(self.collective(self.completed + 1))
        return logged

    def collective(self, number: int) -> Operation:
        return self.collectives.get(number) or Operation(number, UNKNOWN_OPERATION)

    def has_finished(self, number: int) -> bool:
        each = self.collectives.get(number)
        return (self.completed or 0) >= number or (each is not None and each.done)


@dataclass(eq=False)
class Team:
    """One group, as all its members that were read see it."""

    launch: Launch | None
    members: list[Member] = field(default_factory=list)
    _behind: dict[int, list[Process]] = field(default_factory=dict)

    @property
    def library(self) -> str:
        return self.members[0].group.library

    @cached_property
    def size(self) -> int:
        return max(member.group.size for member in self.members)

    @cached_property
    def staying(self) -> list[Member]:
        return [m for m in self.members if m.process.threads and not m.has_left]

    @cached_property
    def _roll(self) -> tuple[list[Process], list[int]]:
        launch, read = self.launch, {member.process for member in self.members}
        if launch is None:
            return [], []
        runs = next((member.group.members for member in self.members if member.group.members), ())
        if runs or self.size == launch.size:
            numbers = launch.members(runs)
        else:
            numbers = [n for process in read if (n := launch.number_of(process)) is not None]
            # Ranks that were not read may be members, and must be if that makes up the size.
            away = launch.gone + launch.unseen
            if self.size in (0, len(away) + len(self.staying)) and len(numbers) != self.size:
                numbers = sorted({*numbers, *away})
        ranks = {number: launch.ranks.get(number) for number in numbers}
        live = [rank.process for rank in ranks.values() if rank and not rank.gone]
        missing = [number for number, rank in ranks.items() if not rank or rank.gone]
        return [process for process in live if process not in read], sorted(missing)

    @property
    def missing(self) -> list[int]:
        """Ranks that belong to it, but have gone or were not seen."""
        return self._roll[1]

    @property
    def processes(self) -> list[Process]:
        """The live members, those that have no record of the group included."""
        return [*(member.process for member in self.staying), *self._roll[0]]

    def behind(self, number: int) -> list[Process]:
        """The live members that have not begun that collective."""
        if number not in self._behind:
            late = (m.process for m in self.staying if m.group.entered < number)
            self._behind[number] = list(dict.fromkeys((*late, *self._roll[0])))
        return self._behind[number]

    @cached_property
    def lowest(self) -> int:
        return min((member.group.entered for member in self.staying), default=0)

    @cached_property
    def _hindmost(self) -> Group:
        return next(each.group for each in self.staying if each.group.entered == self.lowest)

    def next_of(self, member: Member) -> Operation:
        """Its first collective that some have not begun. Counts name it if one kind differs."""
        own, number = member.group, min(member.group.entered, self.lowest + 1)
        if own.counts and self.staying:
            last = self._hindmost
            more = [name for name, count in own.counts.items() if count > last.counts.get(name, 0)]
            if len(more) == 1:
                return Operation(number, more[0])
        return member.collective(number)

    @cached_property
    def is_read_apart(self) -> bool:
        """One member has finished what cannot end without another that has yet to begin it."""
        return any(
            each.done and each.number > self.lowest and _SYNCHRONISING.match(_kind(each))
            for member in self.staying
            for each in member.collectives.values()
        )

    @cached_property
    def difference(self) -> facts.Differs | None:
        """The first collective that is not the same everywhere, unless all have got past it."""
        by_number: dict[int, list[tuple[Operation, Process]]] = defaultdict(list)
        for member in self.members:
            for number, each in member.collectives.items():
                by_number[number].append((each, member.process))
        last = max(by_number, default=0)
        for number in sorted(by_number):
            # gloo counts a collective that has failed as done.
            open_ = number == last or not all(each.done for each, _ in by_number[number])
            if open_ and (found := difference(self.members[0].group, by_number[number])):
                return found
        return self._difference_of_counts()

    def _difference_of_counts(self) -> facts.Differs | None:
        """A rank that is merely late has done no more of any operation than the others."""
        counted = (member for member in self.members if member.group.counts)
        sides = _sides(counted, lambda member: frozenset(member.group.counts.items()))
        for side in sides[:-1]:
            odd, usual = side[0].group, sides[-1][0].group
            if (mine := _surplus(odd, usual)) and (theirs := _surplus(usual, odd)):
                few, many = ([member.process for member in each] for each in (side, sides[-1]))
                return facts.Differs(usual, "counts", mine, few, theirs, many, _blamed([few, many]))
        return None

    @cached_property
    def parting(self) -> int | None:
        """Since when the members have made their calls from different lines, without a break."""
        since = None
        for number in range(self.lowest, 0, -1):
            calls = [member.collectives.get(number) for member in self.members]
            if len({each.site for each in calls if each and each.site}) < 2:
                break
            since = number
        return since


def difference(group: Group, calls: Sequence[tuple[Operation, Process]]) -> facts.Differs | None:
    """Of calls that must pair. What a source does not tell is not compared."""
    tests: dict[Literal["operation", "size", "type"], Callable[[Operation], Hashable]] = {
        "operation": lambda each: None if each.transfer else _kind(each),
        "size": lambda each: _elements(each) if _has_equal_inputs(each) else None,
        "type": lambda each: frozenset(each.dtypes) if _has_equal_inputs(each) else None,
    }
    for what, value in tests.items():
        told = [(found, call) for call in calls if (found := value(call[0]))]
        if len(sides := _sides(told, lambda pair: pair[0])) > 1:
            ranks = [[process for _, (_, process) in side] for side in sides]
            odd, usual = sides[0][0][1][0], sides[-1][0][1][0]
            return facts.Differs(group, what, odd, ranks[0], usual, ranks[-1], _blamed(ranks))
    return None


def _sides(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The smallest first."""
    table: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        table[key(item)].append(item)
    return sorted(table.values(), key=len)


def _blamed(sides: Sequence[Sequence[Process]]) -> list[Process]:
    """All but a majority, if there is one."""
    outvoted = len(sides[-1]) > len(sides[-2])
    return [process for side in sides[: -1 if outvoted else None] for process in side]


def _surplus(group: Group, other: Group) -> Operation | None:
    more = (name for name, count in group.counts.items() if count > other.counts.get(name, 0))
    return next((Operation(group.counts[name], name) for name in more), None)


def _kind(operation: Operation) -> str:
    """Sources spell names differently, and NCCL's barrier is an all-reduce."""
    if operation.name == UNKNOWN_OPERATION:
        return ""
    name = operation.name.lower().removeprefix("nccl").replace("_", "")
    return name.replace("allreducebarrier", "allreduce")


def _has_equal_inputs(operation: Operation) -> bool:
    return operation.transfer or bool(_EQUAL_INPUTS.fullmatch(_kind(operation)))


def _elements(operation: Operation) -> tuple[int] | None:
    """In a tuple, since none at all is a size too."""
    return (sum(map(math.prod, operation.shapes)),) if operation.shapes else None


@per_job
def communicators(job: Job) -> dict[Process, list[Communicator]]:
    """What the probes saw of NCCL."""
    table = defaultdict(list)
    for source, host in zip(job.observed, job.hosts, strict=True):
        for event in source.latest(Communicator):
            process = job.process(host, event.pid)
            if process and process.observed is source and source not in cut_off(job):
                table[process].append(event)
    return dict(table)


def as_operation(each: Collective) -> Operation:
    types = _NCCL_TYPES[each.data_type : each.data_type + 1] if each.data_type >= 0 else ()
    return Operation(each.number, each.operation, shapes=((each.elements,),), dtypes=types)


@per_job
def teams(job: Job) -> list[Team]:
    """Each process's NCCL is taken from its best source: PyTorch, the probes, or its counters."""
    table: dict[tuple[Launch | None, str, str], Team] = {}
    told: set[Process] = set()

    def add(launch: Launch | None, member: Member) -> None:
        key = launch, member.group.library, member.group.name
        (table.get(key) or table.setdefault(key, Team(launch))).members.append(member)

    probed = {p: named for p, seen in communicators(job).items() if (named := _named(seen))}
    for launch in launches(job):
        for rank in launch.ranks.values():
            for group in rank.state.groups:
                if not (rank.process in probed and is_only_counted(group)):
                    add(launch, Member(rank.process, group))
                    told.update([rank.process] if group.library == "NCCL" else ())
    for process, named in probed.items():
        for member in () if process in told else _probed_members(process, named):
            add(None, member)
    return [team for team in table.values() if not _has_a_place_twice(team)]


def is_only_counted(group: Group) -> bool:
    """Whether all that is known is NCCL's own counters, which may all be 0."""
    return group.library == "NCCL" and group.completed is None and not group.recent


def _named(seen: Iterable[Communicator]) -> list[Communicator]:
    return [each for each in seen if each.identity]


def _probed_members(process: Process, seen: Iterable[Communicator]) -> Iterator[Member]:
    for each in seen:
        recent = tuple(map(as_operation, each.recent))
        name, size = each.identity or "", each.size or 0
        group = Group(name, size, each.count, library="NCCL", recent=recent, place=each.rank)
        yield Member(process, group, None if each.state == "open" else each.state, probed=True)


def _has_a_place_twice(team: Team) -> bool:
    """Two jobs that are given the same NCCL_COMM_ID look alike, but for this."""
    places = [m.group.place for m in team.members if m.group.place is not None]
    return team.launch is None and len(places) != len(set(places))


@per_job
def memberships(job: Job) -> dict[Process, list[tuple[Team, Member]]]:
    table = defaultdict(list)
    for team in teams(job):
        for member in team.members:
            table[member.process].append((team, member))
    return dict(table)
