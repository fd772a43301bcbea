"""Ranks that wait for each other, for one that has gone or is late, or for their GPUs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.causes import (
    Absent,
    CollectivesDiffer,
    GpuStall,
    RankCycle,
    RankLeft,
    Root,
    Straggler,
    Stranded,
    Unfinished,
    Unmet,
)
from futextrace.analysis.classifiers.cycles import MOST_STARTS, cycle_through
from futextrace.analysis.classifiers.ends import end_of, kind_of
from futextrace.analysis.graph import Link, Node, WaitGraph
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.devices import waiting_in
from futextrace.analysis.parallel.driver import stalls
from futextrace.analysis.parallel.enqueued import awaited_by
from futextrace.analysis.parallel.launches import call_of
from futextrace.model.plumbing import call_site
from futextrace.model.snapshot import FindingKind

_MOST_BLAMED = 16  # each member is a root with this same cause, so its list must be short


def alike(job: Job, threads: Iterable[Thread]) -> list[list[Thread]]:
    """Threads in the same call from the same line, the smallest set first."""
    sets: dict[Hashable, list[Thread]] = defaultdict(list)
    for thread in threads:
        sets[_position(job, thread)].append(thread)
    return sorted(sets.values(), key=len)


def _position(job: Job, thread: Thread) -> Hashable:
    if standing := awaited_by(job, thread):
        return standing.member.group.name, standing.operation.number, standing.operation.name
    wait, call = thread.sample.wait, call_of(thread)
    what = call.operation if call and call.pattern == "messages" else wait and wait.label
    return what, call_site(thread.stack)


def _is_between_ranks(link: Link) -> bool:
    return link.wait.nature == "ranks" or isinstance(link.fact, facts.Behind)


def _patterns(threads: Sequence[Thread]) -> set[str | None]:
    return {call.pattern if (call := call_of(thread)) else None for thread in threads}


def rank_left(graph: WaitGraph, root: Root) -> RankLeft | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.RanksGone):
            pairwise = _patterns([link.waiter]) == {"messages"}
            return RankLeft(
                kind="abandoned-wait" if pairwise else "collective-mismatch",
                culprits=[link.waiter],
                links=[link],
                fact=fact,
                shared=(fact.launch, fact.numbers[0], len(fact.numbers)),
            )
    return None


def rank_cycle(graph: WaitGraph, root: Root) -> RankCycle | None:
    callers = [link.waiter for link in root.links if _is_between_ranks(link)]
    if not callers or len(root.threads) < 2:
        return None
    sets = sorted(alike(graph.job, callers), key=lambda each: (len(each), _is_routine(each[0])))
    for threads in sets[:MOST_STARTS]:
        if cycle := cycle_through(graph, root, threads[0], _closers(graph, root, threads[0])):
            in_cycle = [link.waiter for link in cycle]
            pairwise = _patterns(in_cycle) <= {"messages", "finalize"}
            local = not all(map(_is_between_ranks, cycle))
            odd = sets[0] if len(sets) > 1 and not pairwise else []
            # A majority that waits for the odd ones out is their victim.
            outvoted = odd and not local and len(odd) < len(sets[-1])
            return RankCycle(
                kind="deadlock" if pairwise or local else "collective-mismatch",
                culprits=odd if outvoted else [*in_cycle, *odd],
                links=cycle,
                victims=callers,
                sets=sets,
                pairwise=pairwise,
            )
    return None


def _is_routine(thread: Thread) -> bool:
    """Where ranks gather after a step, and so seldom where the fault is."""
    call = call_of(thread)
    return call is not None and (call.pattern == "finalize" or "barrier" in call.operation.lower())


def _closers(graph: WaitGraph, root: Root, start: Thread) -> set[Thread]:
    """The root's other threads that wait for this one directly."""
    closers: set[Thread] = set()
    pending: list[Node] = [start]
    seen: set[Node] = {start}
    for target in pending:
        for node in graph.waiters.get(target, ()):
            if node in root.nodes and node not in seen:
                seen.add(node)
                if isinstance(node, Thread):
                    closers.add(node)
                else:
                    pending.append(node)
    return closers


def straggler(graph: WaitGraph, root: Root) -> Straggler | None:
    end = end_of(graph, root)
    path = [*(link.waiter for link in root.chain), end]
    waits = [i for i, link in enumerate(root.chain) if _is_between_ranks(link)]
    if not waits or call_of(end):
        return None
    links = [*root.chain[waits[-1] :], *filter(None, [graph.links.get(end)])]
    return Straggler(
        kind=kind_of(end),
        culprits=[end],
        links=links,
        late=path[waits[-1] + 1],
        shared=(call_site(end.stack), root.grade),
    )


def stranded(graph: WaitGraph, root: Root) -> Stranded | None:
    for link in root.links:
        if link.wait.nature == "ranks":
            shared = _position(graph.job, link.waiter)
            return Stranded(
                kind="blocked-holder", culprits=[link.waiter], links=[link], shared=shared
            )
    return None


def unmet(graph: WaitGraph, root: Root) -> Unmet | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.Attendance):
            return Unmet(
                kind="collective-mismatch" if fact.flaw else "blocked-holder",
                culprits=[link.waiter],
                links=[link],
                fact=fact,
                shared=fact.flaw or fact,
            )
    return None


def mismatch(graph: WaitGraph, root: Root) -> CollectivesDiffer | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.Differs | facts.Deserted):
            blamed = (fact.blamed if isinstance(fact, facts.Differs) else fact.ahead)[:_MOST_BLAMED]
            culprits = _in_calls(graph, blamed) or [link.waiter]
            return CollectivesDiffer(
                kind="collective-mismatch",
                culprits=culprits,
                links=[graph.links[culprits[0]]],
                victims=[link.waiter],
                fact=fact,
                shared=frozenset(blamed),
            )
    return None


def _in_calls(graph: WaitGraph, processes: Sequence[Process]) -> list[Thread]:
    threads = (thread for process in processes for thread in waiting_in(graph.job, process))
    return [thread for thread in threads if thread in graph.links]


def absent(graph: WaitGraph, root: Root) -> Absent | None:
    """All are one cause, since the dumps show only that each holds up others."""
    thread = root.threads[0]
    fact = root.links[0].fact if root.links else None
    overtaken = isinstance(fact, facts.Arrived) and fact.is_overtaken
    if not thread.process.dumps or not (fact is None or overtaken):
        return None
    on_device = isinstance(fact, facts.Arrived) and fact.group.library == "NCCL"
    return Absent(
        kind="gpu-stall" if on_device else "collective-mismatch",
        culprits=[thread],
        links=[*root.chain[-1:], *root.links],
        shared=root.grade,
    )


def unfinished(graph: WaitGraph, root: Root) -> Unfinished | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.Arrived):
            stall: FindingKind = "gpu-stall" if fact.group.library == "NCCL" else "blocked-holder"
            return Unfinished(
                kind="collective-mismatch" if fact.missing else stall,
                culprits=[link.waiter],
                links=[link],
                fact=fact,
                shared=(root.grade, bool(fact.missing)),
            )
    return None


def gpu_stall(graph: WaitGraph, root: Root) -> GpuStall | None:
    for link in root.links:
        if isinstance(link.fact, facts.OnDevice):
            found = stalls(graph.job)[link.waiter.process]
            threads = [stall.thread for stall in found]
            links = [graph.links[thread] for thread in threads]
            return GpuStall(
                kind="gpu-stall", culprits=threads, links=links, stalls=found, fact=link.fact
            )
    return None
