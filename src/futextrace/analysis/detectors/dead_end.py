"""Threads that wait only for each other, with no held lock between them.

Idle pools and idle connections look much the same, so this needs a world that is closed: no
timer, listener or working thread that could end the wait.
"""

from collections.abc import Iterator

from futextrace.analysis.detectors import unendable, wait_cycle
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Node, threads_in
from futextrace.analysis.motion import WATCHED


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for stuck in (graph.firm, graph.waiting):
        for component in graph.components(stuck):
            members = set(component)
            threads = sorted(
                (n for n in component if isinstance(n, Thread) and n in graph.links),
                key=lambda t: (not t.is_main, t.tid),
            )
            links = [graph.links[t] for t in threads if t not in graph.explained]
            if not links or len(links) < len(threads) or _leads_on(graph, component, members):
                continue
            if any(link.wait.nature in ("ranks", "device") for link in links):
                continue
            if any(thread.still_for < WATCHED for thread in threads):
                continue
            if suspicion := wait_cycle.describe(graph, links, members) or unendable.describe(
                graph, links
            ):
                yield suspicion


def _leads_on(graph: WaitGraph, component: list[Node], members: set[Node]) -> bool:
    """Whether the component waits for somebody else, who would be the place to look."""
    if any(
        isinstance(node, Thread) and _needs_all_within(graph, node, members) for node in component
    ):
        return False
    onward = (n for node in component for n in graph.successors(node) if n not in members)
    return any(True for _ in threads_in(onward))


def _needs_all_within(graph: WaitGraph, thread: Thread, members: set[Node]) -> bool:
    link = graph.links.get(thread)
    return bool(link and link.needs_all and len(link.named) > 1 and members & set(link.named))
