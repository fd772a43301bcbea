"""Links for threads in the CUDA driver, from NCCL's collectives and the state of the devices.

A collective is only enqueued by its call. The thread blocks later, in some driver call.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Link, Node, WaitGraph, Way, all_of, any_of
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.parallel.driver import Stall, devices_of, is_aborting, stalls
from futextrace.analysis.parallel.launches import Launch, cut_off, launches, ranks_by_process
from futextrace.analysis.parallel.rank_links import MOST_NAMED, acts_for
from futextrace.model.gpu import Collective, Communicator

_BUSY = 90  # percent
# After these the device needs a reset: memory errors, a lost link or bus, hung firmware.
_FATAL_XIDS = frozenset((48, 62, 74, 79, 95, 119, 120))
_LOCAL_CALLS = (None, "ncclCommDestroy", "ncclCommFinalize", "commReclaim")


class Member(NamedTuple):
    process: Process
    communicator: Communicator


def links(graph: WaitGraph) -> Iterator[Link]:
    job = graph.job
    for thread in job.threads:  # a loop of short calls may look the same in every sample
        if thread.wait and thread.wait.nature == "device":
            graph.ages[thread] = 0.0
    mismatches: dict[Process, facts.Fact] = {}
    lags: dict[Process, list[tuple[Node, facts.Behind]]] = defaultdict(list)
    for members in _matched(job):
        if found := _difference(members) or _desertion(job, members):
            mismatches.update((member.process, found) for member in members)
        else:
            _add_lag(job, members, lags)
    for process, found_stalls in stalls(job).items():
        state, lag = _on_device(job, process, found_stalls), lags.get(process)
        for stall in found_stalls:
            thread = stall.thread
            if thread.wait is None:
                continue
            resumed = process.observed.resumed
            awake = process.observed.now - resumed if resumed else stall.duration
            graph.ages[thread] = min(stall.duration, awake)
            link = Link(thread, thread.wait, "history", [Way(None, Assumption.CALLS_MATCHED)])
            if process in mismatches:
                link.fact = mismatches[process]
            elif lag and not is_aborting(thread) and state.reason != "fault":
                link.ways.append(Way(all_of([node for node, _ in lag])))
                link.fact, link.needs_all = lag[0][1], True
                if len(late := lag[0][1].processes) <= MOST_NAMED:
                    link.named = [t for p in late for t in in_driver(job, p) or acts_for(p)]
            else:
                doubt = Assumption.DEVICE_STUCK if state.reason else Assumption.NEVER_FINISHES
                link.evidence, link.ways, link.fact = (
                    thread.wait.evidence,
                    [Way(None, doubt)],
                    state,
                )
            yield link


@per_job
def communicators(job: Job) -> dict[Process, list[Communicator]]:
    table = defaultdict(list)
    for source, host in zip(job.observed, job.hosts, strict=True):
        for event in source.latest(Communicator):
            process = job.process(host, event.pid)
            if process and process.observed is source and source not in cut_off(job):
                table[process].append(event)
    return dict(table)


def last_used(job: Job, process: Process) -> Communicator | None:
    used = (each for each in communicators(job).get(process, ()) if each.recent)
    return max(used, key=lambda communicator: communicator.recent[-1].at, default=None)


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


def _has_left(member: Member) -> bool:
    return member.process.ended or member.communicator.state != "open"


def _add_lag(
    job: Job, members: list[Member], lags: dict[Process, list[tuple[Node, facts.Behind]]]
) -> None:
    staying = [m for m in members if not _has_left(m) and m.process.threads]
    lowest = min((member.communicator.count for member in staying), default=0)
    behind = [m.process for m in staying if m.communicator.count == lowest]
    # One thread may drive several devices, and be between their calls.
    if ahead := {member.process for member in staying} - set(behind):
        actors = [any_of([Way(t) for t in in_driver(job, p) or acts_for(p)]) for p in behind]
        lag = all_of(actors), facts.Behind(lowest + 1, behind)
        for process in ahead:
            lags[process].append(lag)


def in_driver(job: Job, process: Process) -> list[Thread]:
    return [stall.thread for stall in stalls(job).get(process, ())]


def _difference(members: list[Member]) -> facts.Differs | None:
    """The first collective that is not the same everywhere, and who is in the minority."""
    by_number: dict[int, dict[object, tuple[Collective, list[Process]]]] = defaultdict(dict)
    for process, communicator in members:
        for each in communicator.recent:
            shape = each.operation, each.elements, each.data_type
            by_number[each.number].setdefault(shape, (each, []))[1].append(process)
    for number in sorted(by_number):
        sides = sorted(by_number[number].values(), key=lambda side: len(side[1]))
        if len(sides) > 1:
            return facts.Differs(*sides[0], *sides[-1])
    return None


def _desertion(job: Job, members: list[Member]) -> facts.Deserted | None:
    left = min(filter(_has_left, members), key=lambda m: m.communicator.count, default=None)
    if left is None:
        return None
    count = left.communicator.count
    ahead = [m for m in members if m.communicator.count > count and not _has_left(m)]
    ahead = [member for member in ahead if member.process in stalls(job)]
    if not ahead:
        return None
    processes, theirs = [member.process for member in ahead], ahead[0].communicator.count
    return facts.Deserted(left.process, left.communicator.state, count, processes, theirs)


@per_job
def _failed_launches(job: Job) -> set[Launch]:
    """Those of which a rank is known to have failed."""
    return {
        launch
        for launch in launches(job)
        for rank in launch.ranks.values()
        if rank.gone and rank.process.has_failed
    }


def _on_device(job: Job, process: Process, found: list[Stall]) -> facts.OnDevice:
    devices, placed = devices_of(job, process), ranks_by_process(job).get(process)
    launch = placed[0] if placed and placed[0].gone else None
    busy = [device for device in devices if (device.utilization or 0) >= _BUSY]
    faulty = [device for device in devices if _FATAL_XIDS.intersection(device.xids)]
    others_wait = any(stall.within is None for stall in found)
    # Ranks that merely finished first say nothing about a kernel of this rank's own.
    needs_peers = found[0].within not in _LOCAL_CALLS
    reason: Literal["fault", "abort", "departure"] | None = None
    if faulty:
        reason = "fault"
    elif is_aborting(found[0].thread) and (launch or busy or others_wait):
        reason = "abort"
    elif launch and (needs_peers or (launch in _failed_launches(job) and last_used(job, process))):
        reason = "departure"
    gone = facts.RanksGone(launch, launch.gone) if launch else None
    return facts.OnDevice(reason, devices, next(iter(faulty or busy), None), gone)
