"""The graph reduced at one grade: what cannot move, its roots, and for how long."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from futextrace.analysis import reduction
from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Grade
from futextrace.analysis.graph import Group, Node, WaitGraph, stuck_under


class Stuck:
    def __init__(
        self, graph: WaitGraph, grade: Grade, counts: Callable[[Node], bool] = lambda _: True
    ) -> None:
        self.grade = grade
        self.nodes = stuck_under(grade, graph.nodes, counts)
        self.edges: dict[Node, list[Node]] = {}
        self._graph = graph
        for node in graph.nodes:  # not over the set, whose order differs from run to run
            if node in self.nodes:
                self._targets(node)
        # Each comes after all that it leads to.
        self._components = list(reduction.components(self.edges, self.edges.__getitem__))
        self.threads = [n for each in self._components for n in each if isinstance(n, Thread)]

    def _targets(self, node: Node) -> list[Node]:
        """A group with nobody left in it is left out, so that its waiter is the root."""
        if node not in self.edges:
            ways = (way for way in self._graph.nodes[node].ways if way.stands(self.grade))
            targets = (way.target for way in ways if way.target and way.target in self.nodes)
            self.edges[node] = [t for t in targets if isinstance(t, Thread) or self._targets(t)]
        return self.edges[node]

    def core_of(self, nodes: Sequence[Node]) -> list[Node]:
        """Those of the nodes that would be stuck even if all others moved."""
        needs = {
            node: (self._graph.nodes[node].needs_all and bool(self.edges[node]), self.edges[node])
            for node in nodes
        }
        stuck = reduction.stuck(needs)
        return [node for node in nodes if node in stuck]

    @cached_property
    def cores(self) -> list[list[Node]]:
        return [core for component in self._components if (core := self.core_of(component))]

    @cached_property
    def ages(self) -> dict[Node, float]:
        """For how long neither a node nor anything that could end its wait has advanced."""
        ages: dict[Node, float] = {}
        for component in self._components:
            age = math.inf
            for node in component:
                known = [ages[target] for target in self.edges[node] if target in ages]
                if not isinstance(node, Group):
                    age = min(age, self._graph.age(node))
                if not self._graph.nodes[node].needs_all:
                    age = min([age, *known])
                elif known and len(known) == len(self.edges[node]):
                    age = min(age, max(known))
            ages.update(dict.fromkeys(component, age))
        return ages
