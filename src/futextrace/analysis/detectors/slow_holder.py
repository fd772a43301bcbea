"""A chain of waits that ends at a thread asleep, in I/O or at work: it may only be slow."""

from collections.abc import Iterator

from futextrace.analysis import advice
from futextrace.analysis.detectors.busy import hot_functions
from futextrace.analysis.detectors.lock_cycle import is_ownerless, takes_turns
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link, threads_in
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import doing, where, who

_LONGEST_CHAIN = 32


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    described: set[Thread] = set()
    # A held lock says most about a chain, so start from those.
    for link in sorted(graph.links.values(), key=lambda link: link.wait.nature != "lock"):
        waiter = link.waiter
        if waiter in graph.explained or waiter in described or waiter.still_for < WATCHED:
            continue
        if not _is_owed(graph, link):
            continue
        chain, root = _follow(graph, link)
        if root in described or root in graph.explained:
            continue
        if suspicion := _describe(graph, chain, root):
            described.add(root)
            yield suspicion


def _is_owed(graph: WaitGraph, link: Link) -> bool:
    """Whether this is more than a wait for work, or for a thread that has its own life."""
    if link.wait.nature in ("lock", "result", "disk") or link.at_exit:
        return True
    if len(link.wait.files) != 1 or not link.ends or link.wait.nature != "signal":
        return False
    end = link.ends[0]
    return graph.connections.is_client(end) and bool(end.spoke_last())


def _follow(graph: WaitGraph, link: Link) -> tuple[list[Link], Thread]:
    """The links as far as each names one thread, and the thread at which they end."""
    chain = [link]
    while len(chain) < _LONGEST_CHAIN:
        last = chain[-1]
        holder = _sole_holder(graph, last)
        if holder is None or any(holder is each.waiter for each in chain):
            return chain, last.waiter
        onward = graph.links.get(holder)
        if onward is None or not (onward.committed or onward.wait.nature == "disk"):
            return chain, holder
        chain.append(onward)
    return chain, chain[-1].waiter


def _sole_holder(graph: WaitGraph, link: Link) -> Thread | None:
    if link.exact and link.named:
        # Of several, one that is at work says more than one that waits.
        return min(
            link.named, key=lambda t: (bool(t.wait and t.wait.nature == "work"), t in graph.waiting)
        )
    if link.wait.owners and link.wait.nature == "lock":
        return next(threads_in(link.expected), None)
    others = [t for t in (link.named or threads_in(link.everyone)) if t is not link.waiter]
    if len(others) > 1:  # where the rest wait too, the one that does not is the straggler
        others = [thread for thread in others if thread not in graph.links]
    return others[0] if len(others) == 1 else None


def _describe(graph: WaitGraph, chain: list[Link], root: Thread) -> Suspicion | None:
    first, last = chain[0], chain[-1]
    if root is last.waiter:
        locks = [link for link in chain[:-1] if link.wait.nature == "lock"]
        if not locks:
            return _unattributed(graph, chain)
        last = locks[-1]
    if takes_turns(graph, last, root) or (
        first.waiter.motion == "ticking" and root.motion == "moving"
    ):
        return None
    holds = last.wait.nature == "lock" and not is_ownerless(last)
    if not holds and (root.motion == "moving" or _is_pipeline(first, root)):
        return None
    relation = f"holds {last.wait.label}" if holds and root in last.named else None
    summary = f"{who(root)} {doing(root)}{where(root)} while " + (
        f"it {relation}, which {who(last.waiter, root)} needs"
        if relation
        else f"{who(last.waiter, root)} waits for {last.wait.label}"
    )
    # Its sleep is known to be endless or as good as, which is more than elapsed time.
    for_good = root.parked and holds and not any(link.waiter.expires for link in chain)
    onward = [graph.links[root]] if root in graph.links and root is not chain[-1].waiter else []
    return Suspicion(
        "busy" if root.motion == "busy" else "blocked-holder",
        "likely" if for_good else "possible",
        summary,
        advice.for_slow_holder(last, root),
        [root],
        [*chain, *onward],
        victims=[link.waiter for link in chain],
        hot_functions=hot_functions([root]) if root.motion == "busy" else (),
        still_for=min(link.waiter.still_for for link in chain),
    )


def _is_pipeline(link: Link, root: Thread) -> bool:
    """A background producer that is ahead of its consumer."""
    return advice.is_backpressure(link.wait) and not link.waiter.is_main and root.is_main


def _unattributed(graph: WaitGraph, chain: list[Link]) -> Suspicion | None:
    """The chain ends in a wait whose other party is unknown or out of sight."""
    last = chain[-1]
    waiter, wait = last.waiter, last.wait
    if wait.nature in ("ranks", "device"):
        return None
    if wait.nature == "disk":
        summary = f"{who(waiter)} {doing(waiter)}{where(waiter)}"
    else:
        helpers = list(threads_in(last.expected))
        background = advice.is_backpressure(wait) and not waiter.is_main and len(chain) == 1
        if background or any(thread.motion in ("moving", "busy") for thread in helpers):
            return None
        rest = "the other party is out of sight" if last.outside else "no thread is visibly on it"
        summary = f"{who(waiter)} waits{where(waiter)} for {wait.label}, and {rest}"
    return Suspicion(
        "blocked-holder",
        "possible",
        summary,
        advice.for_unattributed(last),
        [waiter],
        chain,
        victims=[link.waiter for link in chain],
    )
