"""Links for waits on a cluster's tasks: to the threads that have them, or else by elimination."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Group, Link, Way
from futextrace.analysis.job import Job, per_job
from futextrace.model.state import ClusterTasks, Wait


@dataclass
class _Claimants:
    threads: list[Thread] = field(default_factory=list)
    held: int = 0
    unheld: int = 0

    @cached_property
    def everybody(self) -> Group:
        return Group([Way(thread) for thread in self.threads])

    @cached_property
    def working(self) -> list[Thread]:
        """Those that are not themselves waiting for the cluster."""
        return [t for t in self.threads if not (t.wait and t.wait.cluster_tasks)]

    @cached_property
    def any_working(self) -> Group:
        return Group([Way(thread) for thread in self.working])


@per_job
def _claimants(job: Job) -> dict[str, _Claimants]:
    """By key, across machines."""
    table: dict[str, _Claimants] = defaultdict(_Claimants)
    for process in job.live:
        for claim in process.sample.claims if process.sample else ():
            claimants, thread = table[claim.key], process.by_tid.get(claim.tid or 0)
            if claim.held and (thread or claim.tid is None):
                claimants.held += 1
                claimants.threads += [thread] if thread else []
            else:
                claimants.unheld += 1
    return table


def to_workers(job: Job, waiter: Thread, wait: Wait, tasks: ClusterTasks) -> Link:
    """Any one task may end the wait, since one that fails does."""
    table = _claimants(job)
    runners = [table[key].threads for key in tasks.keys]
    named = list(dict.fromkeys(thread for threads in runners for thread in threads))
    if runners and all(runners):
        ways = [Way(None, Assumption.TASK_PLACED), *map(Way, named)]
        if any(each.process.observed is not waiter.process.observed for each in named):
            ways.append(Way(None, Assumption.READ_APART))
        return Link(waiter, wait, "memory", ways, named=named, exact=True)

    # A task that has not started needs a free thread, or some other task's result.
    cluster, roster = table[tasks.cluster], table[tasks.roster]
    if 0 < roster.unheld <= roster.held and cluster.threads and not cluster.unheld:
        ways = [Way(None, Assumption.NO_NEW_WORKER), *map(Way, named), Way(cluster.everybody)]
        return Link(waiter, wait, "elimination", ways, named=cluster.threads)
    ways = [Way(None, Assumption.NO_OTHER_WORKER), *map(Way, named)]
    if cluster.working:
        ways.append(Way(cluster.any_working))
    return Link(waiter, wait, "elimination", ways, named=named or cluster.working)
