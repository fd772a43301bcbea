"""For how long the job as a whole was measured to stand still. Only this time may end it.

A report may guess that a spinner will never finish. Here nothing is guessed: every main thread, and
all that its waits lead to, must have been still while both the job and its recorder could run.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.graph import Demand, Node, WaitGraph, Way
from futextrace.analysis.job import Job
from futextrace.analysis.observations import Observations
from futextrace.analysis.parallel.driver import stalls
from futextrace.analysis.progress import Progress
from futextrace.analysis.solver import Conclusion, is_foreground


class Standstill(NamedTuple):
    seconds: float
    unmeasured: Sequence[Thread] = ()  # on a chain or in a finding, with no counter to go by


def measure(
    graph: WaitGraph,
    threads: Sequence[Thread],
    conclusions: Sequence[Conclusion],
    advancing: Sequence[Thread],
) -> Standstill:
    job = graph.job
    involved = {thread: None for each in conclusions for thread in (*each.culprits, *each.victims)}
    mains = [thread for thread in threads if thread.is_main]
    # A main thread that is no part of a hang may be polling for the threads that do its work.
    workers = [
        thread
        for main in mains
        if main not in involved
        for thread in main.process.threads
        if thread is not main and is_foreground(thread)
        if thread.makes_progress or thread.motion == "busy"
    ]
    chains = _reached(graph, [*mains, *workers])
    timed = {stall.thread for found in stalls(job).values() for stall in found if stall.timed}
    unmeasured = {
        thread: None
        for thread in (*involved, *chains)
        if thread.movement.progress is Progress.NOT_MEASURED
        and thread.motion != "moving"
        and thread not in timed
    }
    guessed = (each for each in conclusions if each.root.grade is Grade.GUESSED)
    unmeasured |= {t: None for each in guessed for t in each.culprits if _may_work_unseen(t)}

    def still_for(thread: Thread) -> float:
        if thread in unmeasured or thread.motion == "stopped":
            return 0.0
        age = thread.still_for if polls_children(job, thread) else graph.age(thread)
        return min(age, _watched_for(thread.process.observed))

    # A stuck side thread does not make a standstill of a job that advances.
    gets_on = advancing and not any(main in involved for main in mains)
    if gets_on or any(thread.is_main for thread in advancing):
        return Standstill(0.0, list(unmeasured))
    return Standstill(min(map(still_for, chains), default=0.0), list(unmeasured))


def _may_work_unseen(thread: Thread) -> bool:
    """A short step between two sleeps can leave no trace, unless the loop itself was read."""
    wait = thread.wait if thread.motion == "ticking" else None
    return wait is not None and wait.nature == "sleep" and not wait.counted


def polls_children(job: Job, thread: Thread) -> bool:
    """A launcher that polls its children is waiting for them, whatever it writes meanwhile."""
    polls = thread.is_main and thread.motion == "ticking"
    return polls and any(child.threads for child in job.children(thread.process))


def _reached(graph: WaitGraph, first: Iterable[Thread]) -> list[Thread]:
    """These threads, and all that they wait for. A wait for work leads no further."""
    queue: list[tuple[Node, bool]] = [(thread, False) for thread in first]
    seen = set(queue)
    for node, for_lock in queue:
        if isinstance(node, Thread):
            if graph.demands[node] is Demand.IDLE:
                continue
            for_lock = node.wait is not None and node.wait.nature == "lock"
        for way in graph.nodes[node].ways if node in graph.nodes else ():
            leads_on = way.stands(Grade.GUESSED) or (for_lock and _may_hold(way))
            if way.target and leads_on and (step := (way.target, for_lock)) not in seen:
                seen.add(step)
                queue.append(step)
    return list(dict.fromkeys(node for node, _ in queue if isinstance(node, Thread)))


def _may_hold(way: Way) -> bool:
    """A report takes a loop around a sleep for a heartbeat. It may be the holder, at its work."""
    thread = way.target
    doubted = way.unless in (Assumption.NOT_THE_HOLDER, Assumption.BYSTANDER)
    return doubted and isinstance(thread, Thread) and thread.in_user_code


def _watched_for(source: Observations) -> float:
    """The kernel's ages can reach back through a freeze that nobody saw."""
    return source.now - (source.resumed or (source.started.t if source.started else source.now))
