"""Circular waits, and the cycle through a root that the evidence supports best."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from futextrace.analysis import reduction
from futextrace.analysis.actors import Thread
from futextrace.analysis.causes import LockCycle, Root, WaitCycle
from futextrace.analysis.graph import Demand, Group, Link, Node, WaitGraph, Way, threads_in
from futextrace.analysis.links.candidates import wants_gil
from futextrace.analysis.links.demands import awaits_turn
from futextrace.analysis.traits import is_particular, traits
from futextrace.model.plumbing import is_plumbing

_KNOWN, _LEARNT, _GUESSED = 1.0, 1.5, 8.0
MOST_STARTS = 8  # one cycle explains the rest of its root, so a few tries are enough


def lock_cycle(graph: WaitGraph, root: Root) -> LockCycle | None:
    waiters: dict[tuple[bool, Thread], list[Thread]] = defaultdict(list)
    for link in root.links:
        held = link.wait.nature == "lock" and (link.exact or link.evidence != "elimination")
        if held and graph.demands[link.waiter] is not Demand.IDLE and not awaits_turn(link.waiter):
            for holder in threads_in(link.ways, root.grade):
                if holder in root.nodes:
                    waiters[not traits(link.wait).gil, holder].append(link.waiter)
    starts = sorted(waiters, key=lambda key: (key[0], key[1].tid))[:MOST_STARTS]
    for may_follow in (lambda link: link.exact), (lambda _: True):
        for key in starts:
            if cycle := cycle_through(graph, root, key[1], set(waiters[key]), may_follow):
                culprits = [link.waiter for link in cycle]
                return LockCycle(kind="deadlock", culprits=culprits, links=cycle)
    return None


def wait_cycle(graph: WaitGraph, root: Root) -> WaitCycle | None:
    def is_directed(link: Link) -> bool:
        wait = link.wait
        if wait.nature == "work" or (link.waiter.motion == "ticking" and not link.exact):
            return False
        if awaits_turn(link.waiter):
            return True
        if wait.owners or wait.cluster_tasks:
            return wait.nature != "lock"
        others = threads_in(link.ways, root.grade)
        crosses = bool(wait.files) and any(t.process is not link.waiter.process for t in others)
        # Having both ends of a pipe open does not make a process its own reader.
        return crosses or (bool(link.ends) and wait.timeout is None)

    def waits_for(link: Link, other: Link) -> bool:
        if link is other and not (link.wait.owners or link.wait.cluster_tasks):
            return False
        if link.wait.files and not link.ends and link.waiter.process is other.waiter.process:
            return False
        return other.waiter in threads_in(link.ways, root.grade)

    directed = list(filter(is_directed, root.links))
    directed.sort(key=lambda link: (link.wait.nature != "result", not is_particular(link.wait)))
    for start in directed[:MOST_STARTS]:
        closers = {link.waiter for link in directed if waits_for(link, start)}
        if cycle := cycle_through(graph, root, start.waiter, closers, is_directed):
            # The user's own line comes first.
            first = next((i for i, link in enumerate(cycle) if link.waiter.in_user_code), 0)
            cycle = cycle[first:] + cycle[:first]
            # Where any of a pool would do, all of the pool are to blame.
            pool = (thread for thread in cycle[0].named if thread in root.nodes)
            culprits = [*(link.waiter for link in cycle), *pool]
            return WaitCycle(kind="deadlock", culprits=culprits, links=cycle)
    return None


def cycle_through(
    graph: WaitGraph,
    root: Root,
    start: Thread,
    closers: Collection[Thread],
    may_follow: Callable[[Link], bool] = lambda _: True,
) -> list[Link] | None:
    """The links from `start` to one of `closers`, which are known to wait for `start`."""

    def priced(node: Node) -> Iterator[tuple[Node | None, float]]:
        if isinstance(node, Group):
            ways = (way for way in node.ways if way.stands(root.grade))
            yield from ((way.target, _unlikeliness(way.target)) for way in ways)
        elif (link := graph.links.get(node)) and may_follow(link):
            yield from _priced(link, root)

    def steps(node: Node) -> Iterator[tuple[Node, float]]:
        return ((n, price) for n, price in priced(node) if n is not None and n in root.nodes)

    origin: Node = start
    goals: Collection[Node] = closers
    path = reduction.cheapest_path(origin, goals, steps)
    return (path and [graph.links[node] for node in path if isinstance(node, Thread)]) or None


def _unlikeliness(node: Node | None) -> float:
    """Of the threads that want the GIL, a library's and a sleeper are the last to matter."""
    if isinstance(node, Thread) and awaits_turn(node):
        return _GUESSED  # it has the pipe's other end only because a fork gave it both
    if not isinstance(node, Thread) or not wants_gil(node):
        return 0
    interpreters = (frame for frame in node.stack if not frame.python and is_plumbing(frame))
    return 0.5 * node.is_library + 0.25 * any("sleep" in frame.function for frame in interpreters)


def _priced(link: Link, root: Root) -> Iterator[tuple[Node | None, float]]:
    yield from ((thread, _KNOWN if link.exact else _LEARNT) for thread in link.named)
    yield from ((thread, _GUESSED - 1 + _unlikeliness(thread)) for thread in link.likeliest)
    # Of a peer's threads, the one that attends to this very connection is the best guess.
    for end in link.ends:
        if end.peer:
            yield from ((thread, _LEARNT * 2) for thread in (*end.peer.readers, *end.peer.writers))
    for way in link.ways:
        if way.stands(root.grade):
            yield way.target, _GUESSED * (4 if link.wait.files and _stays_within(link, way) else 1)


def _stays_within(link: Link, way: Way) -> bool:
    first = next(threads_in([way]), None)
    return first is not None and first.process is link.waiter.process
