"""An edge of the wait-for graph, as the analysis reasons with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from futextrace.analysis.connections import End
from futextrace.analysis.job import Thread
from futextrace.model.state import Evidence, Wait


@dataclass(eq=False, slots=True)
class Group:
    """Any one (or all) of many. Waiters share groups, so the graph grows only linearly."""

    members: Sequence[Node]
    needs_all: bool = False


Node = Thread | Group


def threads_in(nodes: Iterable[Node]) -> Iterator[Thread]:
    for node in nodes:
        if isinstance(node, Group):
            yield from threads_in(node.members)
        else:
            yield node


@dataclass(eq=False, slots=True)
class Link:
    """Who can end one thread's wait, at three strengths of assumption."""

    waiter: Thread
    wait: Wait
    evidence: Evidence
    everyone: Sequence[Node] = ()  # all who conceivably could
    plausible: Sequence[Node] = ()  # less those that evidence rules out
    expected: Sequence[Node] = ()  # less those that merely seem to be bystanders
    named: Sequence[Thread] = ()  # those that the evidence points at, if it points
    likeliest: Sequence[Thread] = ()  # of those that want the GIL, the ones that may reach it
    needs_all: bool = False
    exact: bool = False  # `named` is who it waits for, not an inference
    outside: bool = False  # something out of sight could end it
    awaits_reply: bool = False  # only this connection's bytes help, whatever else wakes the peer
    gone: str | None = None  # why nobody is left: "its holder has exited"
    forked: bool = False  # they were left behind by a fork
    detail: str = ""
    ends: Sequence[End] = ()  # the connections that it waits on

    @classmethod
    def to(
        cls,
        waiter: Thread,
        wait: Wait,
        targets: Sequence[Node],
        evidence: Evidence,
        *,
        needs_all: bool,
    ) -> Link:
        """A link to known owners."""
        named = [target for target in targets if isinstance(target, Thread)]
        return cls(
            waiter,
            wait,
            evidence,
            everyone=targets,
            plausible=targets,
            expected=targets,
            named=named,
            needs_all=needs_all and bool(targets),
            exact=len(named) == len(targets),
        )

    @property
    def committed(self) -> bool:
        """It waits for something in particular, rather than for whatever comes."""
        return self.wait.nature in ("lock", "end", "result", "device", "ranks")

    @property
    def at_exit(self) -> bool:
        return bool(self.wait.facts.get("at_exit"))
