"""Links for ranks that are known only from what their library wrote: a dump, RAS or a log."""

from collections.abc import Iterator

from msgspec.structs import replace

from futextrace.analysis import facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Link, Way
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.devices import Awaited
from futextrace.analysis.parallel.enqueued import Standing, site_stack, standings
from futextrace.analysis.parallel.matching import teams
from futextrace.model.ranks import UNKNOWN_OPERATION, Group, Operation, RankCall, operation_label
from futextrace.model.state import Wait


def links(job: Job) -> Iterator[Link]:
    """Also gives each such rank its wait, which only a comparison with the others shows."""
    ranks = [process for process in job.live if process.dumps]
    if not ranks:
        return
    found, awaited = standings(job), Awaited(job)
    # A rank that was not heard from has no counters, and a living job cannot go on without it.
    lost = [p for p in ranks if p.trouble in ("silent", "dead", "error") and p not in found]
    for_lost = facts.Behind(Group("", 0, 0), Operation(0, ""), lost)
    timed_out = any(process.trouble == "timeout" for process in ranks)
    stuck = timed_out or not any(team.is_read_apart for team in teams(job))
    for process in ranks:
        thread, standing = process.threads[0], found.get(process)
        if standing and not (lost and isinstance(standing.obstacle, facts.Arrived)):
            link = Link(thread, _settle(thread, standing), "memory", fact=standing.obstacle)
            sure = stuck and _is_telling(standing, timed_out)
        elif lost and process.trouble in (None, "timeout"):
            link, sure = Link(thread, _settle(thread, standing), "elimination", fact=for_lost), True
        else:
            continue
        link.ways.append(Way(None, Assumption.DUMPED_STUCK if sure else Assumption.ONE_DUMP))
        awaited.add_to(link)
        yield link


def _is_telling(standing: Standing, timed_out: bool) -> bool:
    """A running job's counts differ too, and a few dumps say little of many missing ranks."""
    obstacle = standing.obstacle
    if isinstance(obstacle, facts.Arrived):
        return len(obstacle.missing) <= len(obstacle.processes) + obstacle.finished
    if isinstance(obstacle, facts.Behind) and obstacle.by_elimination:
        return False
    exact = isinstance(obstacle, facts.Differs) and obstacle.what != "counts"
    return standing.confirmed or timed_out or exact


def _settle(thread: Thread, standing: Standing | None) -> Wait:
    """Put the rank in its operation."""
    label, call = "its next collective", RankCall("NCCL", UNKNOWN_OPERATION, "everyone")
    if standing:
        group, operation = standing.member.group, standing.operation
        label = operation_label(group, operation)
        call = RankCall(
            group.library, operation.name, "messages" if operation.transfer else "everyone"
        )
        thread.stack = thread.usual_stack = thread.process.code.mark(site_stack(operation))
    wait = Wait("collective", "ranks", f"ranks:{thread.id}", label, call=call)
    thread.movement = replace(thread.movement, wait=wait)
    thread.sample = replace(thread.sample, wait=wait)
    return wait
