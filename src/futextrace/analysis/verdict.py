"""The job as a whole: judged by its foreground, and by whatever the foreground's waits lead to."""

from collections.abc import Sequence

from msgspec import Struct

from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Grade
from futextrace.analysis.graph import Demand, Node, WaitGraph
from futextrace.analysis.job import Job
from futextrace.analysis.links.build import build_graph
from futextrace.analysis.observations import Observations
from futextrace.analysis.parallel.launches import cut_off
from futextrace.analysis.progress import RECENT, REREAD, Progress
from futextrace.analysis.solver import Conclusion, Limit, Solver, holds_up_main, is_foreground
from futextrace.analysis.standstill import Standstill, measure, polls_children
from futextrace.analysis.traits import traits
from futextrace.model.snapshot import Verdict


class Judgement(Struct, frozen=True):
    graph: WaitGraph
    limit: Limit
    conclusions: Sequence[Conclusion]
    verdict: Verdict
    threads: Sequence[Thread]  # the job's own; none if it has ended
    advancing: Sequence[Thread]
    foreground: Sequence[Thread]  # those in the user's code first, launchers last
    standstill: Standstill


def judge_job(observed: Sequence[Observations], hang_after: float | None = None) -> Judgement:
    """`hang_after` overrides the one that the job was recorded with."""
    if hang_after is None:
        starts = (source.started for source in observed if source.started)
        hang_after = next((s.hang_after for s in starts if s.hang_after is not None), None)
    graph = build_graph(Job(observed))
    threads = [t for t in graph.job.threads if t.process.info.in_job and not t.process.record.exit]
    limit = Limit(hang_after, _file_still_for(observed) if threads else None)
    conclusions = Solver(graph, limit).conclusions()
    stale = cut_off(graph.job)  # their last samples say nothing of the present
    advancing = [t for t in _advancing(graph, threads) if t.process.observed not in stale]
    verdict = _verdict(conclusions, bool(advancing) or not threads)
    foreground = _foreground(graph, threads)
    never_seen = not threads and not any(process.record.exit for process in graph.job.processes)
    if never_seen or (verdict == "idle" and (stale or any(map(is_unreadable, foreground)))):
        verdict = "unknown"
    if limit.file_still_for is None:
        standstill = measure(graph, threads, conclusions, advancing)
    else:
        standstill = Standstill(limit.file_still_for)
    return Judgement(graph, limit, conclusions, verdict, threads, advancing, foreground, standstill)


def _foreground(graph: WaitGraph, threads: Sequence[Thread]) -> list[Thread]:
    exiting = (link for link in graph.links.values() if link.wait.facts.get("at_exit"))
    holding_up_exit = {thread for link in exiting if link.exact for thread in link.named}
    found = [thread for thread in threads if is_foreground(thread) or thread in holding_up_exit]
    found += [task for task in graph.job.tasks if is_foreground(task) and task.in_user_code]

    def launches(thread: Thread) -> bool:
        waits = thread.wait is not None and traits(thread.wait).child
        return waits or polls_children(graph.job, thread)

    return sorted(found, key=lambda thread: (not thread.in_user_code, launches(thread)))


def is_unreadable(thread: Thread) -> bool:
    process, sample = thread.process, thread.process.sample
    wait = thread.wait
    undecoded = thread.motion == "blocked" and (wait is None or "unread" in wait.facts)
    if thread.movement.dumped and wait:
        # A core shows neither descriptors nor children, nor who is meant to give a signal.
        undecoded = wait.nature == "signal" or traits(wait).child
    return bool(process.runtime or undecoded or (sample and sample.denied))


def _file_still_for(observed: Sequence[Observations]) -> float | None:
    """None unless every recorder that was given a --progress file can read it."""
    spans = [source.progress for source in observed if source.progress]
    if not spans or any(first.modified is None for first, _ in spans):
        return None
    return min(last.t - first.t for first, last in spans)


def _advancing(graph: WaitGraph, threads: Sequence[Thread]) -> list[Thread]:
    """A timer's or a library's progress counts only if the foreground is waiting for it."""
    waiting = (t for t in threads if graph.demands[t] >= Demand.EXPECTED or t.is_main)
    pending: list[Node] = [t for t in waiting if is_foreground(t) and t in graph.links]
    awaited: set[Node] = set()
    for node in pending:
        idle = isinstance(node, Thread) and graph.demands[node] is Demand.IDLE
        launches = isinstance(node, Thread) and node.wait and traits(node.wait).child
        for way in () if idle or launches or node not in graph.nodes else graph.nodes[node].ways:
            if way.target and way.stands(Grade.GUESSED) and way.target not in awaited:
                awaited.add(way.target)
                pending.append(way.target)

    def advances(thread: Thread) -> bool:
        movement = thread.movement
        if thread in awaited and graph.demands[thread] is not Demand.IDLE and not thread.is_main:
            return movement.progress is Progress.ADVANCING or movement.moved_lately
        unseen = thread.motion == "moving" and movement.progress is Progress.NOT_MEASURED
        return unseen or (thread.makes_progress and not polls_children(graph.job, thread))

    return list(filter(advances, threads))


def _verdict(conclusions: Sequence[Conclusion], advances: bool) -> Verdict:
    first = conclusions[0] if conclusions else None
    if first and first.confidence != "possible":
        return "hung"
    if first is None:
        return "running" if advances else "idle"
    if first.cause.kind == "busy":
        return "running" if advances else "busy"
    # A main thread that stands still is reported however busy the others are.
    lasted = first.root.stalled_for >= RECENT - REREAD or not any(
        thread.movement.moved_lately or thread.motion == "moving"
        for thread in (*first.culprits, *first.victims)
    )
    return "running" if advances and not (holds_up_main(first) and lasted) else "stalled"
