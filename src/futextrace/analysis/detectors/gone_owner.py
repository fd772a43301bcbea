"""A wait for somebody who has died, or whom a fork left behind."""

from collections import defaultdict
from collections.abc import Iterator

from futextrace.analysis import advice
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.links.link import Link
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import several, where


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    by_resource: dict[tuple[str, str], list[Link]] = defaultdict(list)
    for link in graph.links.values():
        handled_elsewhere = link.wait.nature in ("work", "ranks", "device")
        if link.gone and link.waiter.still_for >= WATCHED and not handled_elsewhere:
            by_resource[link.waiter.process.host, link.wait.key].append(link)
    for links in by_resource.values():
        first = links[0]
        waiters = [link.waiter for link in links]
        verb = "waits" if len(waiters) == 1 else "wait"
        yield Suspicion(
            "abandoned-wait",
            "likely" if any(waiter in graph.firm for waiter in waiters) else "possible",
            f"{several(waiters)} {verb} for {first.wait.label}"
            f"{where(first.waiter, with_caller=True)}, but {first.gone}",
            advice.for_fork(first.wait) if first.forked else advice.for_abandoned(first.wait),
            waiters,
            links,
        )
