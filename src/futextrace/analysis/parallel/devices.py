"""Links for threads in the CUDA driver, from NCCL's collectives and the state of the devices."""

from collections.abc import Iterator
from typing import Literal

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Link, Node, WaitGraph, Way, all_of, any_of
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.parallel.driver import Stall, devices_of, is_aborting, stalls
from futextrace.analysis.parallel.enqueued import standings
from futextrace.analysis.parallel.launches import Launch, launches, ranks_by_process
from futextrace.analysis.parallel.matching import communicators, memberships
from futextrace.analysis.parallel.rank_links import MOST_NAMED, acts_for
from futextrace.model.gpu import Communicator

_BUSY = 90  # percent
# After these the device needs a reset: memory errors, a lost link or bus, hung firmware.
_FATAL_XIDS = frozenset((48, 62, 74, 79, 95, 119, 120))
_LOCAL_CALLS = (None, "ncclCommDestroy", "ncclCommFinalize", "commReclaim")


def links(graph: WaitGraph) -> Iterator[Link]:
    job = graph.job
    for thread in job.threads:  # a loop of short calls may look the same in every sample
        if thread.wait and thread.wait.nature == "device":
            graph.ages[thread] = 0.0
    awaited = Awaited(job)
    for process, found_stalls in stalls(job).items():
        state, standing = _on_device(job, process, found_stalls), standings(job).get(process)
        obstacle = standing.obstacle if standing else None
        for stall in found_stalls:
            thread = stall.thread
            if thread.wait is None:
                continue
            resumed = process.observed.resumed
            awake = process.observed.now - resumed if resumed else stall.duration
            graph.ages[thread] = min(stall.duration, awake)
            own_trouble = is_aborting(thread) or state.reason == "fault"
            if isinstance(obstacle, facts.Differs | facts.Deserted) or (
                isinstance(obstacle, facts.Behind) and not own_trouble
            ):
                ways = [Way(None, Assumption.CALLS_MATCHED)]
                probed = standing is not None and standing.member.probed
                link = Link(thread, thread.wait, "history" if probed else "memory", ways)
                link.fact = obstacle
                awaited.add_to(link)
            else:
                doubt = Assumption.DEVICE_STUCK if state.reason else Assumption.NEVER_FINISHES
                link = Link(thread, thread.wait, thread.wait.evidence, [Way(None, doubt)])
                link.fact = state
            yield link


class Awaited:
    """Leads links on to the ranks that are behind. Waiters share nodes, to keep the graph small."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._nodes: dict[facts.Behind, tuple[Node, list[Thread]]] = {}

    def add_to(self, link: Link) -> None:
        if not isinstance(fact := link.fact, facts.Behind):
            return
        if fact not in self._nodes:
            actors = [waiting_in(self._job, process) for process in fact.processes]
            node = all_of([any_of([*map(Way, threads)]) for threads in actors])
            named = [t for threads in actors for t in threads] if len(actors) <= MOST_NAMED else []
            self._nodes[fact] = node, named
        node, link.named = self._nodes[fact]
        link.ways.append(Way(node))
        link.needs_all = True


def last_used(job: Job, process: Process) -> Communicator | None:
    used = (each for each in communicators(job).get(process, ()) if each.recent)
    return max(used, key=lambda communicator: communicator.recent[-1].at, default=None)


def waiting_in(job: Job, process: Process) -> list[Thread]:
    """The threads that wait for its device, or else those that would make its next call."""
    return [stall.thread for stall in stalls(job).get(process, ())] or acts_for(process)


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
    groups = (member.group for _, member in memberships(job).get(process, ()))
    uses_nccl = last_used(job, process) or any(group.library == "NCCL" for group in groups)
    reason: Literal["fault", "abort", "departure"] | None = None
    if faulty:
        reason = "fault"
    elif is_aborting(found[0].thread) and (launch or busy or others_wait):
        reason = "abort"
    elif launch and (needs_peers or (launch in _failed_launches(job) and uses_nccl)):
        reason = "departure"
    gone = facts.RanksGone(launch, launch.gone) if launch else None
    return facts.OnDevice(reason, devices, next(iter(faulty or busy), None), gone)
