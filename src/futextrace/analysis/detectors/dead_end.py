"""Threads that wait only for each other, with no held lock between them.

Idle pools and idle connections look much the same, so this needs a world that is closed: no
timer, listener or working thread that could end the wait.
"""

import signal
from collections.abc import Iterator
from itertools import pairwise

from futextrace.analysis import advice, history
from futextrace.analysis.detectors.cycles import cycle_through, is_proven
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.link import Link, Node, threads_in
from futextrace.analysis.motion import WATCHED, has_bytes_moving
from futextrace.analysis.wording import several, waits_for, where, who
from futextrace.model.snapshot import Confidence

_URGENCY = {"lock": 0, "result": 1, "signal": 2}
_HANDSHAKES = ("semaphore", "py-semaphore", "py-event")
_ORDERS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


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
            if suspicion := _circular(graph, links, members) or _unendable(graph, links):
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


def _circular(graph: WaitGraph, links: list[Link], members: set[Node]) -> Suspicion | None:
    """A cycle of joins, futures, pipes and sockets, each of which names its other party."""

    def is_directed(link: Link) -> bool:
        if link.wait.nature == "work" or (link.waiter.motion == "ticking" and not link.exact):
            return False
        if link.wait.owners:
            return link.wait.nature != "lock"  # held locks have a detector of their own
        # Having both ends of a pipe open does not make a process its own reader.
        return bool(link.wait.files) and (bool(link.ends) or _crosses_processes(link))

    directed = [link for link in links if is_directed(link)]
    directed.sort(key=lambda link: _URGENCY.get(link.wait.nature, 1.5))
    for start in directed[:8]:
        closers = {link.waiter for link in directed if _waits_for(link, start)}
        cycle = cycle_through(graph, start.waiter, closers, members, is_directed)
        if cycle and (confidence := _cycle_confidence(graph, cycle)):
            return Suspicion(
                "deadlock",
                confidence,
                _cycle_summary(cycle),
                advice.for_cycle(cycle),
                # Where any of a pool would do, all of the pool are to blame.
                [*(link.waiter for link in cycle), *(t for t in cycle[0].named if t in members)],
                cycle,
                is_cycle=True,
            )
    return None


def _crosses_processes(link: Link) -> bool:
    return any(thread.process is not link.waiter.process for thread in threads_in(link.expected))


def _waits_for(link: Link, other: Link) -> bool:
    if link is other and not link.wait.owners:
        return False
    if link.wait.files and not link.ends and link.waiter.process is other.waiter.process:
        return False
    return other.waiter in threads_in(link.expected)


def _cycle_confidence(graph: WaitGraph, cycle: list[Link]) -> Confidence | None:
    if is_proven(cycle):
        return "proven"
    waiter = cycle[0].waiter
    if any(link.wait.nature == "result" for link in cycle):
        sure = waiter in graph.firm or any(_is_never_drained(graph, link) for link in cycle)
        return "likely" if sure else "possible"
    # Only reads and joins: two idle ends of a connection, unless nothing else could ever stir.
    if not any(link.waiter.is_main or link.committed for link in cycle):
        return None
    if waiter in graph.doomed:
        return "possible" if all(_takes_orders(link.waiter.process) for link in cycle) else "likely"
    conversation = all(link.evidence == "history" and link.awaits_reply for link in cycle)
    if conversation and all(link.waiter in graph.sealed for link in cycle):
        return "likely"
    return None if any(link.outside for link in cycle) else "possible"


def _is_never_drained(graph: WaitGraph, link: Link) -> bool:
    """A full buffer of which no heartbeat has read a byte, though they have had their turns."""
    writing = any(wanted.direction == "write" for wanted in link.wait.files)
    others = threads_in(link.everyone)
    return (
        writing
        and link.waiter in graph.quiet
        and not any(thread.parked and thread.is_main for thread in others)
        and not has_bytes_moving(link.waiter.process.record.samples[-3:], link.wait)
    )


def _cycle_summary(cycle: list[Link]) -> str:
    first = cycle[0].waiter
    if len(cycle) == 1:
        if len(cycle[0].named) > 1:
            return f"{waits_for(first)}, which needs a thread of its own pool, and all of them wait"
        return f"{waits_for(first)}, which only that same thread can bring about"
    others = ", and ".join(waits_for(b.waiter, a.waiter) for a, b in pairwise(cycle[:3]))
    return f"{waits_for(first)}, while {others}{', and so on round' if len(cycle) > 3 else ''}"


def _takes_orders(process: Process) -> bool:
    """A daemon's main thread may be waiting for a signal handler to tell it to reload or stop."""
    info = process.info
    # Python catches SIGINT whatever the program wants.
    orders = _ORDERS if info.python else (*_ORDERS, signal.SIGINT)
    return info.has_timers or any(info.caught_signals >> (number - 1) & 1 for number in orders)


def _unendable(graph: WaitGraph, links: list[Link]) -> Suspicion | None:
    """A wait that no live thread could end."""
    blamed = _worth_blaming(graph, links)
    confidence = _confidence(graph, blamed, links) if blamed else None
    if confidence is None:
        return None
    first = blamed[0]
    waiter, wait = first.waiter, first.wait
    if wait.nature == "lock" and (cycle := _ownerless_lock_cycle(graph, first, links)):
        summary = f"{who(waiter)} waits{where(waiter)} for {wait.label}, and " + (
            f"whoever could hold it, such as {who(cycle[1].waiter, waiter)}, is blocked in turn"
            if len(cycle) > 1
            else "no other thread exists: it holds that itself, or the holder has exited"
        )
        culprits = [link.waiter for link in cycle]
        return Suspicion(
            "deadlock", confidence, summary, advice.for_lock_cycle(cycle), culprits, cycle, True
        )

    process = waiter.process
    rivals = [k for k in links if k.wait.kind == wait.kind and k.wait.key != wait.key]
    if rivals and wait.kind in _HANDSHAKES and not history.departures(graph, first):
        cycle = [first, rivals[0]]
        summary = f"{_cycle_summary(cycle)}, and nobody else is left to end either wait"
        culprits = [link.waiter for link in cycle]
        return Suspicion(
            "deadlock", confidence, summary, advice.for_cycle(cycle), culprits, cycle, True
        )

    inherited = process.info.forked and len(process.threads) == 1 and wait.key.startswith("mem:")
    parent = graph.job.process(process.host, process.info.parent)
    inherited = inherited and (first.committed or parent is None or len(parent.threads) != 1)
    same = [link for link in blamed if link.wait.key == wait.key]
    summary = (
        f"{several([link.waiter for link in same])} {'waits' if len(same) == 1 else 'wait'}"
        f"{where(waiter)} for {wait.label}, and "
    )
    if inherited:
        summary += "this forked child has none of its parent's other threads to end the wait"
    elif waiter in graph.doomed:
        summary += "no thread is left that could end the wait"
    else:
        summary += "the only threads that still stir are heartbeats or sleepers"
        summary += "" if confidence == "likely" else ", which may yet end the wait"
    exiting = [link for link in links if link.at_exit and link not in blamed]
    if exiting or first.at_exit:
        summary += "; the process cannot exit until it ends"
    return Suspicion(
        "abandoned-wait",
        confidence,
        summary,
        advice.for_fork(wait)
        if inherited
        else advice.for_abandoned(wait, bool(exiting) or first.at_exit),
        [link.waiter for link in blamed],
        [*exiting[:1], *blamed],
        details=history.departures(graph, first),
    )


def _worth_blaming(graph: WaitGraph, links: list[Link]) -> list[Link]:
    """Not the idle threads around, unless somebody waits for one of them in particular."""
    insistent = [
        link for link in links if link.wait.nature in ("lock", "result") and not link.wait.owners
    ]
    insistent = [link for link in insistent if not link.exact]
    if insistent:
        return sorted(insistent, key=lambda link: _URGENCY[link.wait.nature])
    joined = {t for link in links if link.wait.nature == "end" for t in link.named}
    open_ended = [link for link in links if not link.committed]
    chosen = [
        link
        for link in open_ended
        if link.waiter in joined or (link.waiter.is_main and link.wait.nature != "work")
    ]
    return sorted(chosen, key=lambda link: (link.wait.nature == "work", link.waiter not in joined))


def _confidence(graph: WaitGraph, blamed: list[Link], links: list[Link]) -> Confidence | None:
    first = blamed[0]
    waiter = first.waiter
    if first.outside:
        return None
    exiting = any(link.at_exit for link in links)
    daemon = _takes_orders(waiter.process) and not exiting
    if first.committed:
        awaits_order = daemon and waiter.is_main and first.wait.kind in ("std-future", "py-future")
        if (waiter in graph.firm and not awaits_order) or (
            exiting and _is_never_drained(graph, first)
        ):
            return "likely"
        # A producer that is ahead of its consumer is the normal state of a pipeline.
        return None if advice.is_backpressure(first.wait) else "possible"
    if exiting:
        # Python's threads carry on as usual while it waits to exit; destructors stop them.
        tearing_down = waiter.process.info.python is None and waiter in graph.quiet
        return "likely" if waiter in graph.firm or tearing_down else "possible"
    if daemon or (first.wait.nature == "work" and not _is_joined_by_own_process(first, links)):
        return None
    if waiter in graph.doomed:
        # Beside an idle pool, this is how a service waits for Ctrl-C.
        serving = first.wait.kind == "py-event" and any(k.wait.nature == "work" for k in links)
        return "possible" if serving and not history.departures(graph, first) else "likely"
    if any(t.process.pid == waiter.process.info.parent for t in threads_in(first.everyone)):
        return None  # a worker process that waits for its parent's next order
    # With a heartbeat going, an event or an idle worker may be all that the job means to wait for.
    fetching = waiter.is_main and first.wait.kind.endswith("queue-get")
    fetching = fetching or (waiter.is_main and bool(history.departures(graph, first)))
    if waiter in graph.firm:
        return "likely" if fetching else "possible"
    return "possible" if fetching else None


def _is_joined_by_own_process(link: Link, links: list[Link]) -> bool:
    return any(other.wait.nature == "end" and link.waiter in other.named for other in links)


def _ownerless_lock_cycle(graph: WaitGraph, first: Link, links: list[Link]) -> list[Link] | None:
    """Where a holder is more likely to be among the blocked than to have gone."""
    waiter, wait = first.waiter, first.wait
    rivals = [k for k in links if k.wait.nature == "lock" and k.wait.key != wait.key]
    if rivals:
        return [first, rivals[0]]
    if not wait.key.startswith("mem:") or history.departures(graph, first):
        return None
    # These are released by their holder's scope or not at all, so leaks are rare.
    if wait.kind not in (
        "rwlock-write",
        "rwlock-read",
        "libc-lock",
        "spinlock",
        "once",
        "static-guard",
    ):
        return None
    others = [k for k in links if k.wait.key != wait.key and k.committed]
    if others:
        return [first, others[0]]
    alone = len(waiter.process.threads) == 1 and not waiter.process.info.forked
    return [first] if alone else None
