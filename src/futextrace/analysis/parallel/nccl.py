"""NCCL's communicators, matched across processes by how they were made.

A collective is only enqueued by its call. The thread blocks later, in some driver call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job, Process, Thread
from futextrace.analysis.links.link import Group, Link, Node
from futextrace.analysis.parallel import words
from futextrace.analysis.parallel.driver import is_aborting, stalls
from futextrace.analysis.parallel.launches import cut_off, per_job
from futextrace.analysis.parallel.rank_links import acts_for, any_of
from futextrace.analysis.wording import ending
from futextrace.model.gpu import Collective, Communicator

_DATA_TYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2"),
)
_ADVICE = (
    "Every rank must enqueue the same collectives, with the same sizes, in the same order. Look "
    "for a condition, a loop count or a tensor's shape that differs by rank."
)


class Member(NamedTuple):
    process: Process
    communicator: Communicator


@dataclass(frozen=True, slots=True)
class _Lag:
    """The members that have not enqueued a collective that others have."""

    targets: Node
    detail: str


@per_job
def communicators(job: Job) -> dict[Process, list[Communicator]]:
    table = defaultdict(list)
    for source, host in zip(job.observed, job.hosts, strict=True):
        for event in source.latest(Communicator):
            process = job.process(host, event.pid)
            if process and process.observed is source and source not in cut_off(job):
                table[process].append(event)
    return dict(table)


@per_job
def _matched(job: Job) -> list[list[Member]]:
    table: dict[str, list[Member]] = defaultdict(list)
    for process, events in communicators(job).items():
        for event in events:
            if event.identity:
                table[event.identity].append(Member(process, event))
    # Two jobs that are given the same NCCL_COMM_ID look alike, but for having a rank twice.
    return [
        members
        for members in table.values()
        if len(ranks := [m.communicator.rank for m in members if m.communicator.rank is not None])
        == len(set(ranks))
    ]


def describe(collective: Collective) -> str:
    known = 0 <= collective.data_type < len(_DATA_TYPES)
    data_type = _DATA_TYPES[collective.data_type] if known else "elements"
    return f"{collective.operation} #{collective.number} ({collective.elements:,} {data_type})"


def last_collective(job: Job, process: Process) -> str | None:
    used = [each for each in communicators(job).get(process, ()) if each.recent]
    if not used:
        return None
    latest = max(used, key=lambda communicator: communicator.recent[-1].at)
    return describe(latest.recent[-1]) + ("" if latest.identity else ", counted from the attach")


def _has_left(member: Member) -> bool:
    return member.process.ended or member.communicator.state != "open"


def links(job: Job) -> Iterator[Link]:
    lags: dict[Process, list[_Lag]] = defaultdict(list)
    for members in _matched(job):
        staying = [m for m in members if not _has_left(m) and m.process.threads]
        lowest = min((member.communicator.count for member in staying), default=0)
        ahead = [member for member in staying if member.communicator.count > lowest]
        if not ahead:
            continue
        behind = [m.process for m in staying if m.communicator.count == lowest]
        actors = [any_of(_waits_on_the_device(job, p) or acts_for(p)) for p in behind]
        lag = _Lag(
            actors[0] if len(actors) == 1 else Group(actors, needs_all=True),
            f"behind collective #{lowest + 1}, not yet enqueued by {words.name(job, behind)}",
        )
        # One thread may drive several devices, and be between their calls.
        for process in {member.process for member in ahead} - set(behind):
            lags[process].append(lag)
    for process, found in lags.items():
        for thread in _waits_on_the_device(job, process):
            if thread.wait and not is_aborting(thread):
                targets = [lag.targets for lag in found]
                link = Link.to(thread, thread.wait, targets, "history", needs_all=True)
                link.exact, link.detail = False, found[0].detail
                yield link


def _waits_on_the_device(job: Job, process: Process) -> list[Thread]:
    return [stall.thread for stall in stalls(job).get(process, ())]


def detect_mismatches(graph: WaitGraph) -> Iterator[Suspicion]:
    """Only once a thread waits: until then the job runs, whatever is queued."""
    job = graph.job
    for members in _matched(job):
        blocked = {m.process: t for m in members if (t := _waits_on_the_device(job, m.process))}
        found = (_difference(job, members) or _desertion(job, members)) if blocked else None
        if found is None:
            continue
        summary, suspects = found
        culprits = [thread for process in suspects for thread in blocked.get(process, ())]
        victims = [thread for threads in blocked.values() for thread in threads]
        culprits = culprits or victims
        yield Suspicion(
            "collective-mismatch",
            "likely",
            f"{summary}; {words.position(job, culprits[:1])}",
            _ADVICE,
            culprits,
            [graph.links[culprits[0]]],
            victims=victims,
        )


def _difference(job: Job, members: list[Member]) -> tuple[str, list[Process]] | None:
    """The first collective that is not the same everywhere, and who is in the minority."""
    by_number: dict[int, dict[str, list[Process]]] = defaultdict(lambda: defaultdict(list))
    for process, communicator in members:
        for collective in communicator.recent:
            by_number[collective.number][describe(collective)].append(process)
    for number in sorted(by_number):
        sides = sorted(by_number[number].items(), key=lambda side: len(side[1]))
        if len(sides) > 1:
            (odd, few), (usual, many) = sides[0], sides[-1]
            return (
                f"{words.name(job, few)} enqueued {odd} where {words.name(job, many)} "
                f"enqueued {usual}"
            ), few
    return None


def _desertion(job: Job, members: list[Member]) -> tuple[str, list[Process]] | None:
    """A member that left without enqueueing what the others wait behind."""
    left = min(filter(_has_left, members), key=lambda m: m.communicator.count, default=None)
    if left is None:
        return None
    count = left.communicator.count
    ahead = [m for m in members if m.communicator.count > count and not _has_left(m)]
    ahead = [member for member in ahead if member.process in stalls(job)]
    if not ahead:
        return None
    exit = left.process.record.exit
    how = ending(exit) if exit else f"{left.communicator.state} its communicator"
    processes = [member.process for member in ahead]
    return (
        f"{words.name(job, [left.process])} {how} after {count} collectives, while "
        f"{words.name(job, processes)} enqueued {ahead[0].communicator.count}"
    ), processes
