"""A circular wait through a held lock: a mutex, the GIL, a file lock."""

from collections import defaultdict
from collections.abc import Iterator

from futextrace.analysis import advice
from futextrace.analysis.detectors.cycles import cycle_through, is_proven, unless_it_times_out
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link, Node, threads_in
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import own_frame, waits_for, where, who
from futextrace.model.snapshot import Confidence


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    if not any(link.wait.nature == "lock" for link in graph.links.values()):
        return
    for component in graph.components(graph.waiting):
        members = set(component)
        found = [
            _describe(graph, cycle)
            for holder, waiters in _held_locks(graph, component, members)
            if (cycle := _best_cycle(graph, holder, waiters, members))
        ]
        yield from sorted(filter(None, found), key=lambda s: s.confidence != "proven")


def _held_locks(
    graph: WaitGraph, component: list[Node], members: set[Node]
) -> list[tuple[Thread, list[Thread]]]:
    """Holders in the component with their waiters there, holders of the GIL first."""
    waiters: dict[tuple[bool, Thread], list[Thread]] = defaultdict(list)
    for node in component:
        link = graph.links.get(node) if isinstance(node, Thread) else None
        if link and link.wait.nature == "lock" and not is_ownerless(link):
            for holder in threads_in(link.expected):
                if holder in members and not takes_turns(graph, link, holder):
                    waiters[link.wait.kind != "gil", holder].append(link.waiter)
    ordered = sorted(waiters, key=lambda key: (key[0], key[1].tid))
    # One cycle explains the rest of its component, so a few starts are enough.
    return [(key[1], waiters[key]) for key in ordered[:8]]


def is_ownerless(link: Link) -> bool:
    return link.evidence == "elimination" and not link.exact


def takes_turns(graph: WaitGraph, link: Link, holder: Thread) -> bool:
    """A pool in which one worker waits for work, and the others for their turn to."""
    theirs = graph.links.get(holder)
    if theirs is None or theirs.committed or link.wait.kind == "gil":
        return False
    if theirs.wait.kind == "mp-queue-get" and link.wait.kind == "mp-lock":
        return _in_a_queue(link.waiter)  # its readers take turns whatever code they run
    mine, its = own_frame(link.waiter), own_frame(holder)
    same_code = mine is not None and its is not None and mine.function == its.function
    return same_code and (theirs.wait.nature == "work" or bool(theirs.wait.files))


def _in_a_queue(thread: Thread) -> bool:
    return any((frame.file or "").endswith("multiprocessing/queues.py") for frame in thread.stack)


def _best_cycle(
    graph: WaitGraph, holder: Thread, waiters: list[Thread], members: set[Node]
) -> list[Link] | None:
    closers = set(waiters)
    exact = cycle_through(graph, holder, closers, members, lambda link: link.exact)
    return exact or cycle_through(graph, holder, closers, members)


def _describe(graph: WaitGraph, cycle: list[Link]) -> Suspicion | None:
    threads = [link.waiter for link in cycle]
    confidence: Confidence = "possible"
    if is_proven(cycle):
        confidence = "proven"
    elif min(thread.still_for for thread in threads) < WATCHED:
        return None
    elif (
        threads[0] in graph.sealed
        or threads[0] in graph.firm
        or _only_heartbeats_beside(graph, cycle)
    ):
        confidence = unless_it_times_out(cycle, "likely")
    details = []
    if cycle[-1].wait.kind == "gil" and cycle[-1].waiter not in cycle[-2 % len(cycle)].named:
        rivals = [t for t in threads[0].process.threads if t.wait and t.wait.kind == "gil"]
        if len(rivals) > 1:
            details.append(
                f"{len(rivals)} threads want the GIL, and which of them would end the wait is a "
                "guess; `futextrace record` learns it from history."
            )
    if timed := [link for link in cycle if link.waiter.expires]:
        details.append(f"{who(timed[0].waiter)} waits with a timeout, which may break the cycle.")
    return Suspicion(
        "deadlock",
        confidence,
        summarise(cycle),
        advice.for_lock_cycle(cycle),
        threads,
        cycle,
        is_cycle=True,
        details=details,
    )


def _only_heartbeats_beside(graph: WaitGraph, cycle: list[Link]) -> bool:
    """A cycle through a held lock is evidence enough to set aside threads that only tick.

    Not so for a server, whose worker may tick while it answers, nor in Python, where threads that
    cannot reach the resource are known and have been set aside already.
    """
    guessed = [link for link in cycle if not link.exact]
    return cycle[0].waiter in graph.quiet and not any(
        link.ends
        or link.wait.kind.startswith("py-")
        or any(
            t.parked and t.is_main and link.wait.nature != "lock" for t in threads_in(link.everyone)
        )
        for link in guessed
    )


def summarise(cycle: list[Link]) -> str:
    """The first link is the holder's own wait, and the last is a wait for its lock."""
    first, last = cycle[0], cycle[-1]
    holder = first.waiter
    if len(cycle) == 1:
        how = first.wait.facts.get("reentered")
        again = f", taken again from a {how}" if how and how != "recursion" else ""
        return f"{waits_for(holder)}, which it holds itself{again}"
    needer = who(last.waiter, holder)
    if last.wait.kind == "gil":
        return (
            f"{who(holder)} holds the GIL while it blocks{where(holder, with_caller=True)}, and "
            f"{needer} needs the GIL before that wait can end"
        )
    # Labels are the waiters' own variable names, which may be the same for two locks.
    held = "another of that name" if last.wait.label == first.wait.label else last.wait.label
    start = f"{waits_for(holder)} while it holds {held}"
    if len(cycle) == 2 and first.wait.nature == "lock":
        return f"{start}; {needer} does the opposite{where(last.waiter)}"
    return f"{start}; the wait cannot end until {needer} gets that lock{where(last.waiter)}"
