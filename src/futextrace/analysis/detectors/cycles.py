"""Finds the cycle that the evidence supports best."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice

from futextrace.analysis import reduction
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Group, Link, Node, threads_in
from futextrace.model.snapshot import Confidence

_KNOWN, _LEARNT, _GUESSED = 1.0, 1.5, 8.0


def cycle_through(
    graph: WaitGraph,
    start: Thread,
    closers: Collection[Thread],
    within: Collection[Node],
    may_follow: Callable[[Link], bool] = lambda _: True,
) -> list[Link] | None:
    """The links from `start` to one of `closers`, which are known to wait for `start`."""

    def steps(node: Node) -> Iterator[tuple[Node, float]]:
        if isinstance(node, Group):
            yield from ((each, _unlikeliness(each)) for each in node.members if each in within)
        elif (link := graph.links.get(node)) and may_follow(link):
            for target, price in _priced(link):
                if target in within:
                    yield target, price

    origin: Node = start
    goals: Collection[Node] = closers
    path = reduction.cheapest_path(origin, goals, steps)
    return (path and [graph.links[node] for node in path if isinstance(node, Thread)]) or None


def _unlikeliness(node: Node) -> float:
    """Of the threads that want the GIL, a heartbeat is the last to be the one that matters."""
    if isinstance(node, Group) or node.wait is None or node.wait.kind != "gil":
        return 0
    back_from_sleep = any("sleep" in frame.function for frame in node.stack if not frame.python)
    return 0.5 * back_from_sleep


def _priced(link: Link) -> Iterator[tuple[Node, float]]:
    yield from ((thread, _KNOWN if link.exact else _LEARNT) for thread in link.named)
    yield from ((thread, _GUESSED - 1 + _unlikeliness(thread)) for thread in link.likeliest)
    # Of a peer's threads, the one that attends to this very connection is the best guess.
    for end in link.ends:
        if end.peer:
            yield from ((thread, _LEARNT * 2) for thread in (*end.peer.readers, *end.peer.writers))
    for target in link.expected:
        # Having both ends of a pipe open does not make a process its own reader.
        own = link.wait.files and any(t.process is link.waiter.process for t in _first_of(target))
        yield target, _GUESSED * (4 if own else 1)


def _first_of(node: Node) -> Iterator[Thread]:
    return islice(threads_in([node]), 1)


def is_proven(cycle: list[Link]) -> bool:
    """Every edge was read, twice, and no timeout or other thread could undo it."""
    return all(
        link.exact
        and link.evidence in ("memory", "kernel")
        and not link.wait.files
        and (link.needs_all or len(list(threads_in(link.everyone))) == 1)
        and link.wait.timeout is None
        and link.waiter.motion == "blocked"
        and link.waiter.process.observed is cycle[0].waiter.process.observed
        for link in cycle
    )


def unless_it_times_out(cycle: list[Link], confidence: Confidence) -> Confidence:
    """Threads that time out may be backing off and starting again between our samples.

    They are not if one that waits for them has slept through their retries.
    """
    for waiter, holder in zip(cycle[-1:] + cycle[:-1], cycle, strict=True):
        if holder.waiter.motion == "ticking" and holder.wait.nature == "lock":
            witness = waiter.waiter.motion == "blocked" and not waiter.waiter.expires
            if not witness or holder.waiter.movement.retries < 2:
                return "possible"
    return confidence
