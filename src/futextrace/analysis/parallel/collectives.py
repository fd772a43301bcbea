"""Ranks that wait for each other, for one that has gone, or for one that is late."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from futextrace.analysis.detectors.busy import hot_functions
from futextrace.analysis.detectors.cycles import cycle_through
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job, Thread
from futextrace.analysis.links.link import Group, Link, Node, threads_in
from futextrace.analysis.parallel import words
from futextrace.analysis.parallel.launches import call_of
from futextrace.analysis.parallel.needs import is_settled
from futextrace.analysis.wording import call_site, doing

_SHOWN = 4
_MOST_STARTS = 8

_SAME_ORDER = (
    "Every rank of a group must make the same collectives in the same order. Look for a condition "
    "or a loop count that differs by rank: logging on one rank, an early exit, a skipped step."
)
_EQUAL_BATCHES = (
    "Give every rank the same number of batches (drop_last=True in the sampler), or wrap the loop "
    "in DistributedDataParallel's join()."
)
_PAIR_UP = (
    "Make each send's communicator, peer and tag match a receive. A blocking send may wait for "
    "its receive, so in a ring use MPI_Sendrecv, or post the receives first with MPI_Irecv."
)
_WHY_IT_LEFT = (
    "Read the output of the rank that left: it failed, or ran out of work before the others. Have "
    "the launcher end the job when a rank exits, and give every rank the same number of steps."
)
_LATE = (
    "The others go on as soon as it arrives. If it should be quick, its stack shows what it is "
    "doing; `--hang-after S` says how long is too long."
)


def _is_between_ranks(link: Link) -> bool:
    """A wait on the device has targets only where it is behind a collective."""
    return link.wait.nature == "ranks" or (link.wait.nature == "device" and bool(link.expected))


def detect_departures(graph: WaitGraph) -> Iterator[Suspicion]:
    by_departure: dict[str, list[Link]] = defaultdict(list)
    for link in graph.links.values():
        if link.gone and link.wait.nature == "ranks" and is_settled(link.waiter):
            by_departure[link.gone].append(link)
    for gone, links in by_departure.items():
        links.sort(key=lambda link: link.outside)
        threads = words.alike(link.waiter for link in links if link.outside == links[0].outside)[-1]
        yield Suspicion(
            "abandoned-wait" if _patterns(threads) == {"messages"} else "collective-mismatch",
            "possible" if links[0].outside else "likely",
            f"{gone}, while {words.position(graph.job, threads)}",
            _WHY_IT_LEFT,
            threads,
            [graph.links[threads[0]]],
            victims=[link.waiter for link in links],
        )


def detect_cycles(graph: WaitGraph) -> Iterator[Suspicion]:
    if not any(map(_is_between_ranks, graph.links.values())):
        return
    # Cycles run through the groups of expected threads, which are not those that `firm` judged.
    firm = {node for node in graph.waiting if isinstance(node, Group) or node in graph.firm}
    for stuck in (firm, graph.waiting):
        for component in graph.components(stuck):
            threads = [node for node in component if isinstance(node, Thread)]
            if len(threads) < 2 or any(thread in graph.explained for thread in threads):
                continue
            callers = [t for t in threads if t in graph.links and _is_between_ranks(graph.links[t])]
            members = set(component)
            if not callers or not all(map(is_settled, callers)) or _has_a_way_out(graph, members):
                continue
            sets = sorted(words.alike(callers), key=lambda each: (len(each), _is_routine(each[0])))
            if cycle := _cycle(graph, sets, members):
                yield _describe(graph, cycle, sets, sure=stuck is firm)


def _has_a_way_out(graph: WaitGraph, members: set[Node]) -> bool:
    """Whether any one rank would do, and one outside the cycle is the place to look."""
    for node in members:
        wait = node if isinstance(node, Group) else graph.links.get(node)
        if (
            wait is None
            or wait.needs_all
            or (isinstance(wait, Link) and not _is_between_ranks(wait))
        ):
            continue
        outside = (target for target in graph.successors(node) if target not in members)
        if any(thread.is_main for thread in threads_in(outside)):
            return True
    return False


def _is_routine(thread: Thread) -> bool:
    """Where ranks gather after a step, and so seldom where the fault is."""
    call = call_of(thread)
    return call is not None and (call.pattern == "finalize" or "barrier" in call.operation.lower())


def _cycle(graph: WaitGraph, sets: list[list[Thread]], members: set[Node]) -> list[Link] | None:
    predecessors: dict[Node, list[Node]] = defaultdict(list)
    for node in members:
        for target in graph.successors(node):
            predecessors[target].append(node)
    for threads in sets[:_MOST_STARTS]:
        start = threads[0]
        closers: set[Thread] = set()
        pending, seen = list(predecessors[start]), set()
        while pending:
            if isinstance(node := pending.pop(), Thread):
                closers.add(node)
            elif node not in seen:
                seen.add(node)
                pending += predecessors[node]
        if cycle := cycle_through(graph, start, closers - {start}, members):
            return cycle
    return None


def _patterns(threads: Sequence[Thread]) -> set[str | None]:
    return {call.pattern if (call := call_of(thread)) else None for thread in threads}


def _describe(
    graph: WaitGraph, cycle: list[Link], sets: list[list[Thread]], *, sure: bool
) -> Suspicion:
    job = graph.job
    in_cycle = [link.waiter for link in cycle]
    local = [link for link in cycle if not _is_between_ranks(link)]
    pairwise = _patterns(in_cycle) <= {"messages", "finalize"}
    if pairwise or local:
        shown = [words.position(job, [thread]) for thread in in_cycle[:3]]
        rest = f"; and so on round {len(cycle):,} threads" if len(cycle) > 3 else ""
        summary = f"{shown[0]}, while {'; '.join(shown[1:])}{rest}"
        details = []
    else:
        positions = [words.position(job, threads) for threads in sets[: _SHOWN + 1]]
        summary = f"{positions[0]}, while {words.position(job, sets[-1])}"
        if len(sets) == 1:
            summary = f"{positions[0]}, with arguments or counts that do not pair"
        details = [f"{position}." for position in positions[1 : len(sets) - 1]]
    callers = [thread for threads in sets for thread in threads]
    if not sure:
        details.append(
            "They may only be slow: not every call could be shown to be making no progress."
        )
    odd = sets[0] if len(sets) > 1 and not pairwise else []
    return Suspicion(
        "deadlock" if pairwise or local else "collective-mismatch",
        "likely" if sure else "possible",
        summary,
        _PAIR_UP if pairwise else _advice(callers),
        list(dict.fromkeys((*in_cycle, *odd))),
        cycle,
        is_cycle=True,
        victims=callers,
        details=details,
    )


def _advice(callers: Sequence[Thread]) -> str:
    def in_backward(thread: Thread) -> bool:
        return any(frame.function.startswith("c10d::Reducer::") for frame in thread.stack)

    return _EQUAL_BATCHES if any(map(in_backward, callers)) else _SAME_ORDER


def detect_stragglers(graph: WaitGraph) -> Iterator[Suspicion]:
    """Only time has passed, so these are never more than possible."""
    waiting = {
        thread: link
        for thread, link in graph.links.items()
        if _is_between_ranks(link) and is_settled(thread) and thread not in graph.explained
    }
    late: dict[Thread, Link] = {}
    visited: set[Node] = set()
    for link in waiting.values():
        pending = list(link.expected)
        while pending:
            if (node := pending.pop()) in visited:
                continue
            visited.add(node)
            if isinstance(node, Group):
                pending += node.members
            elif not call_of(node) and node not in waiting and node not in graph.explained:
                late[node] = link
    if late:
        yield from _stragglers(graph.job, late, list(waiting))
    stranded = [t for t, link in waiting.items() if not link.expected and not link.gone]
    for threads in words.alike(stranded)[-_SHOWN:]:
        link = graph.links[threads[0]]
        yield Suspicion(
            "blocked-holder",
            "possible",
            f"{words.position(graph.job, threads)}; {link.detail or 'who it needs is unknown'}",
            "If ranks are missing, merge a trace from every node. If all are there, the call may "
            "only be large, or the network between them has failed.",
            threads,
            [link],
        )


def _stragglers(job: Job, late: dict[Thread, Link], waiting: list[Thread]) -> Iterator[Suspicion]:
    by_place: dict[object, list[Thread]] = defaultdict(list)
    for thread in late:
        by_place[call_site(thread)].append(thread)
    by_label: dict[str, list[Thread]] = defaultdict(list)
    for thread in waiting:
        by_label[thread.wait.label if thread.wait else ""].append(thread)
    for threads in sorted(by_place.values(), key=len)[:_SHOWN]:
        first, link = threads[0], late[threads[0]]
        name = words.subject(job, threads, "is a straggler: it", "are stragglers: the first")
        busy = first.motion == "busy"
        yield Suspicion(
            "busy" if busy else "blocked-holder",
            "possible",
            f"{name} {doing(first)}{words.at(first)}, "
            f"while {words.position(job, by_label[link.wait.label])}",
            _LATE,
            threads,
            [link],
            hot_functions=hot_functions(threads) if busy else (),
        )
