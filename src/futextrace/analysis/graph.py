"""The wait-for graph, reduced under each set of assumptions that findings rest on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from futextrace.analysis import reduction
from futextrace.analysis.connections import Connections
from futextrace.analysis.job import Job, Thread
from futextrace.analysis.links.candidates import Candidates
from futextrace.analysis.links.descriptors import link_to_other_ends
from futextrace.analysis.links.link import Group, Link, Node
from futextrace.analysis.links.owned import link_to_owners
from futextrace.analysis.links.ownerless import Ownerless

Targets = Callable[[Link], Sequence[Node] | None]  # None: the waiter can move by itself


class WaitGraph:
    def __init__(self, job: Job, known_links: Callable[[WaitGraph], Iterable[Link]]) -> None:
        """`known_links` supplies the links that take knowledge of the job: ranks and devices."""
        self.job = job
        self.connections = Connections(job)
        self.candidates = Candidates(job)
        self.ownerless = Ownerless(self.candidates)
        self.links: dict[Thread, Link] = {}
        self.explained: set[Thread] = set()  # by the findings so far
        self.links.update({link.waiter: link for link in known_links(self)})
        for thread in job.threads:
            if thread not in self.links and (link := self._link(thread)):
                self.links[thread] = link

    def _link(self, thread: Thread) -> Link | None:
        wait = thread.wait
        if wait is None or wait.nature == "sleep":
            return None
        if link := link_to_owners(thread, wait, self.candidates):
            return link
        if wait.files:
            return link_to_other_ends(thread, wait, self.candidates, self.connections)
        if wait.nature in ("disk", "device", "ranks", "end"):
            return Link(thread, wait, wait.evidence, outside=True)
        return self.ownerless.link(thread, wait)

    @cached_property
    def doomed(self) -> set[Node]:
        """Stuck even if every thread, timer and stranger that could help them does."""
        return self._reduce(lambda k: None if k.outside or _may_give_up(k) else k.everyone)

    @cached_property
    def firm(self) -> set[Node]:
        """Stuck, given only what evidence rules out."""
        return self._reduce(lambda k: None if k.outside or not _stays(k) else k.plausible)

    @cached_property
    def quiet(self) -> set[Node]:
        """Stuck, unless a heartbeat or a long sleeper turns out to be more than that."""
        return self._reduce(lambda k: None if k.outside or not _stays(k) else k.expected)

    @cached_property
    def sealed(self) -> set[Node]:
        """Stuck, given also that a server's other clients do not answer one client's request.

        Idle connections are in this set, so it counts only for a cycle through a held lock.
        """

        def targets(link: Link) -> Sequence[Node]:
            trusted = link.evidence == "history" and self.job.history_is_whole
            narrow = trusted or link.awaits_reply or link.waiter.process.gil_holder is link.waiter
            return link.expected if narrow else link.plausible

        inward = self._reduce(lambda k: targets(k) if _stays(k) or _only_polls(k) else None)

        def outward(link: Link) -> Sequence[Node] | None:
            if link.outside or not _stays(link):
                return None
            return () if link.awaits_reply and link.waiter in inward else targets(link)

        return self._reduce(outward)

    @cached_property
    def waiting(self) -> set[Node]:
        """Nothing in sight is on its way to wake them. Idle threads are in this set too."""
        return self._reduce(lambda k: None if _is_nap(k) else k.expected)

    def _reduce(self, targets_of: Targets) -> set[Node]:
        needs: dict[Node, tuple[bool, Sequence[Node]]] = {
            thread: (False, ()) for thread in self.job.threads if thread.motion == "stopped"
        }
        groups: list[Node] = []
        for thread, link in self.links.items():
            if (targets := targets_of(link)) is not None:
                needs[thread] = (link.needs_all and bool(targets), targets)
                groups += targets
        while groups:
            if isinstance(group := groups.pop(), Group) and group not in needs:
                needs[group] = (group.needs_all, group.members)
                groups += group.members
        return reduction.stuck(needs)

    def successors(self, node: Node) -> Sequence[Node]:
        if isinstance(node, Group):
            return node.members
        link = self.links.get(node)
        return link.expected if link else ()

    def components(self, within: set[Node]) -> Iterable[list[Node]]:
        """Strongly connected components of a stuck set, root causes first."""
        return reduction.components(
            (thread for thread in self.links if thread in within),
            lambda node: [target for target in self.successors(node) if target in within],
        )

    def behind(self, culprits: Iterable[Thread], passes: Callable[[Link], bool]) -> list[Thread]:
        """The threads held up by these, through links that `passes` accepts, nearest first."""
        queue: list[Node] = list(culprits)
        reached = set(queue)
        hits: dict[Node, int] = defaultdict(int)
        found = []
        for target in queue:
            for node in self._predecessors.get(target, ()):
                if node in reached:
                    continue
                hits[node] += 1
                if isinstance(node, Group):
                    needs_all, alone = node.needs_all, len(node.members) == hits[node]
                elif passes(link := self.links[node]):
                    needs_all = link.needs_all
                    alone = len(link.expected) == hits[node] and not link.outside
                else:
                    continue
                if needs_all or alone or node in self.waiting:
                    reached.add(node)
                    queue.append(node)
                    if isinstance(node, Thread):
                        found.append(node)
        return found

    @cached_property
    def _predecessors(self) -> dict[Node, list[Node]]:
        table: dict[Node, list[Node]] = defaultdict(list)
        pending: list[Node] = list(self.links)
        while pending:
            node = pending.pop()
            for target in self.successors(node):
                if isinstance(target, Group) and target not in table:
                    pending.append(target)
                table[target].append(node)
        return table


def _may_give_up(link: Link) -> bool:
    return link.waiter.expires or link.waiter.motion == "ticking"


def _stays(link: Link) -> bool:
    """A timed wait counts once it has been seen to retry for the same owner."""
    retried = link.waiter.motion == "ticking" and (link.exact or link.gone is not None)
    return retried or not _may_give_up(link)


def _only_polls(link: Link) -> bool:
    """A listener with a timeout, or a ticking event loop that has answered all it was asked."""
    if not link.wait.files or (link.waiter.motion != "ticking" and link.wait.nature != "work"):
        return False
    remote = (end for end in link.ends if end.peer and end.peer.holders != end.holders)
    return all(end.spoke_last() for end in remote)


def _is_nap(link: Link) -> bool:
    """A wait that ends by itself: a disk, a device, or a timed wait for nobody in particular."""
    if link.wait.nature in ("disk", "device"):
        return link.outside
    particular = link.exact or link.wait.files or link.committed or link.gone
    return link.waiter.expires and link.waiter.motion != "ticking" and not particular
