"""Graph algorithms for waits with any-of and all-of edges. Nodes are any hashable things."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import TypeVar

N = TypeVar("N", bound=Hashable)


def stuck(needs: Mapping[N, tuple[bool, Sequence[N]]]) -> set[N]:
    """What remains after reducing the graph by everything that can move.

    `needs` gives each waiting node's `(needs_all, targets)`; a node that is not in it can move.
    Any of no targets never comes, and all of none have come already.
    """
    missing: dict[N, int] = {}
    waiters: dict[N, list[N]] = defaultdict(list)
    freed: list[N] = []
    for node, (needs_all, targets) in needs.items():
        waiting = [target for target in targets if target in needs]
        missing[node] = len(waiting) if needs_all else int(len(waiting) == len(targets))
        if not missing[node]:
            freed.append(node)
            continue
        for target in waiting:
            waiters[target].append(node)
    while freed:
        for waiter in waiters.get(freed.pop(), ()):
            missing[waiter] -= 1
            if missing[waiter] == 0:
                freed.append(waiter)
    return {node for node, left in missing.items() if left > 0}


def components(nodes: Iterable[N], successors: Callable[[N], Iterable[N]]) -> Iterator[list[N]]:
    """Strongly connected components, each after all that it leads to (Tarjan's, iteratively)."""
    order: dict[N, int] = {}
    lowest: dict[N, int] = {}
    unplaced: list[N] = []
    for root in nodes:
        if root in order:
            continue
        order[root] = lowest[root] = len(order)
        path = [(root, iter(successors(root)), len(unplaced))]
        unplaced.append(root)
        while path:
            node, onward, position = path[-1]
            for target in onward:
                if target not in order:
                    order[target] = lowest[target] = len(order)
                    path.append((target, iter(successors(target)), len(unplaced)))
                    unplaced.append(target)
                    break
                if target in lowest:
                    lowest[node] = min(lowest[node], order[target])
            else:
                path.pop()
                if lowest[node] < order[node]:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
                    continue
                component = unplaced[position:]
                del unplaced[position:]
                for member in component:
                    del lowest[member]
                yield component


def cheapest_path(
    start: N, goals: Collection[N], steps: Callable[[N], Iterable[tuple[N, float]]]
) -> list[N] | None:
    """From `start` to the nearest goal, both included."""
    tie = count()
    frontier: list[tuple[float, int, N, N | None]] = [(0, next(tie), start, None)]
    came_from: dict[N, N | None] = {}
    while frontier:
        cost, _, node, previous = heapq.heappop(frontier)
        if node in came_from:
            continue
        came_from[node] = previous
        if node in goals:
            path = [node]
            while (previous := came_from[path[-1]]) is not None:
                path.append(previous)
            return path[::-1]
        for target, price in steps(node):
            if target not in came_from:
                heapq.heappush(frontier, (cost + price, next(tie), target, node))
    return None
