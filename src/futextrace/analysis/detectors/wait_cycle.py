"""A cycle of joins, futures, pipes and sockets, each of which names its other party."""

from itertools import pairwise

from futextrace.analysis import advice
from futextrace.analysis.detectors.cycles import cycle_through, is_proven
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.candidates import only_sleeps
from futextrace.analysis.links.link import Link, Node, threads_in
from futextrace.analysis.motion import has_bytes_moving
from futextrace.analysis.wording import waits_for
from futextrace.model.snapshot import Confidence


def describe(graph: WaitGraph, links: list[Link], members: set[Node]) -> Suspicion | None:

    def is_directed(link: Link) -> bool:
        if link.wait.nature == "work" or (link.waiter.motion == "ticking" and not link.exact):
            return False
        if link.waiter.expires and link.wait.files and not _crosses_processes(link):
            return False  # an event loop with a timer pending
        if link.wait.owners:
            return link.wait.nature != "lock"  # held locks have a detector of their own
        # Having both ends of a pipe open does not make a process its own reader.
        return bool(link.wait.files) and (bool(link.ends) or _crosses_processes(link))

    directed = [link for link in links if is_directed(link)]
    directed.sort(key=lambda link: (link.wait.nature != "result", not link.committed))
    for start in directed[:8]:
        closers = {link.waiter for link in directed if _waits_for(link, start)}
        cycle = cycle_through(graph, start.waiter, closers, members, is_directed)
        if cycle and (confidence := _cycle_confidence(graph, cycle)):
            return Suspicion(
                "deadlock",
                confidence,
                cycle_summary(cycle),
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
        sure = waiter in graph.firm or any(is_never_drained(graph, link) for link in cycle)
        return "likely" if sure else "possible"
    # Only reads and joins: two idle ends of a connection, unless nothing else could ever stir.
    if not any(link.waiter.is_main or link.committed for link in cycle):
        return None
    # A subscriber is as silent as a client whose request was cut short, but it did not speak last.
    asked = any(graph.connections.is_client(e) and e.spoke_last() for k in cycle for e in k.ends)
    askers = [
        k.waiter for k in cycle if k.ends and not any(map(graph.connections.is_server, k.ends))
    ]
    if not asked and not all(_is_main_line(graph, asker) for asker in askers):
        return None
    if waiter in graph.doomed:
        return "possible" if all(link.waiter.process.takes_orders for link in cycle) else "likely"
    # The client's own heartbeats cannot answer its request. The server's might be its workers.
    servers = {
        link.waiter.process
        for link in cycle
        if link.waiter not in askers or not any(e.spoke_last() for e in link.ends)
    }
    workers = (t for server in servers for t in server.threads if only_sleeps(t))
    if asked and waiter in graph.quiet and not any(workers):
        return "likely"
    conversation = all(link.evidence == "history" and link.awaits_reply for link in cycle)
    if conversation and asked and all(link.waiter in graph.sealed for link in cycle):
        return "likely"
    return None if any(link.outside for link in cycle) else "possible"


def _is_main_line(graph: WaitGraph, thread: Thread) -> bool:
    """The main thread, or one that it waits for: not a reader in the background."""
    return thread.is_main or any(t.is_main for t in graph.behind([thread], lambda k: k.committed))


def is_never_drained(graph: WaitGraph, link: Link) -> bool:
    """A full buffer of which no heartbeat has read a byte, though they have had their turns."""
    writing = any(wanted.direction == "write" for wanted in link.wait.files)
    others = threads_in(link.everyone)
    return (
        writing
        and link.waiter in graph.quiet
        and not any(thread.parked and thread.is_main for thread in others)
        and not has_bytes_moving(link.waiter.process.record.samples[-3:], link.wait)
    )


def cycle_summary(cycle: list[Link]) -> str:
    first = cycle[0].waiter
    if len(cycle) == 1:
        if len(cycle[0].named) > 1:
            return f"{waits_for(first)}, which needs a thread of its own pool, and all of them wait"
        return f"{waits_for(first)}, which only that same thread can bring about"
    others = ", and ".join(waits_for(b.waiter, a.waiter) for a, b in pairwise(cycle[:3]))
    return f"{waits_for(first)}, while {others}{', and so on round' if len(cycle) > 3 else ''}"
