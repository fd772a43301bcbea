"""Bytes that did not get through, or that did and led nowhere."""

from futextrace.analysis import facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.causes import Dropped, InNetwork, NotTaken, PeerLeft, Root
from futextrace.analysis.classifiers.abandoned import early_notify
from futextrace.analysis.connections import End
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.traits import is_particular


def in_network(graph: WaitGraph, root: Root) -> InNetwork | None:
    for link in root.links:
        if isinstance(link.fact, facts.InNetwork):
            end = link.fact.end
            there = end.peer.readers if end.peer else []
            return InNetwork(
                kind="lost-message",
                stage="network",
                culprits=[_last_sender(end) or link.waiter],
                links=[link, *filter(None, map(graph.links.get, there[:1]))],
                victims=[link.waiter, *there],
                ends=[end],
            )
    return None


def not_taken(graph: WaitGraph, root: Root) -> NotTaken | None:
    if any(thread.wait is None for thread in root.threads):
        return None  # a receiver that spins has a better explanation
    for link in (*root.chain[-1:], *root.links):
        if isinstance(fact := link.fact, facts.NotTaken):
            calls_itself = fact.receiver is link.waiter
            return NotTaken(
                kind="deadlock" if calls_itself else "lost-message",
                stage=None if calls_itself else "unread" if fact.accepted else "unaccepted",
                culprits=[fact.receiver],
                links=list(filter(None, dict.fromkeys((link, graph.links.get(fact.receiver))))),
                victims=[link.waiter],
                ends=[fact.end],
                fact=fact,
            )
    return None


def dropped(graph: WaitGraph, root: Root) -> Dropped | None:
    for link in root.links:
        if isinstance(fact := link.fact, facts.Dropped):
            return Dropped(
                kind="lost-message",
                stage="read-not-woken",
                culprits=[*filter(None, [fact.reader]), link.waiter],
                links=[link],
                ends=fact.ends,
                fact=fact,
                early=early_notify(link),
            )
    return None


def peer_left(graph: WaitGraph, root: Root) -> PeerLeft | None:
    """The peer has gone with a request unanswered, and the news has not reached its waiter."""
    for link in root.links:
        waiter, wait = link.waiter, link.wait
        if wait.files or wait.owners or wait.nature not in ("result", "signal"):
            continue
        for end in graph.connections.of(waiter.process):
            peer = end.peer.former_holder if end.peer and not end.peer.holders else None
            died = bool(peer and peer.has_failed)
            asker = _last_sender(end) or waiter.process.main
            if asker is not waiter or not (end.socket.peer_closed or peer):
                continue
            if _is_unanswered(graph, end) and (
                is_particular(wait) or died or len(root.threads) == 1
            ):
                return PeerLeft(
                    kind="lost-message",
                    stage="peer-closed",
                    culprits=[waiter],
                    links=[link],
                    ends=[end],
                    peer=peer,
                )
    return None


def _is_unanswered(graph: WaitGraph, end: End) -> bool:
    # A server that has answered a client, who then left, has also spoken last.
    if end.socket.protocol == "udp" or end.socket.unread or graph.connections.is_server(end):
        return False
    # Without the probes, a socket that has been closed since may have had its answer meanwhile.
    return bool((end.holders or end.traffic) and end.spoke_last())


def _last_sender(end: End) -> Thread | None:
    sent = end.last_sent()
    return sent[0].by_tid.get(sent[1].tid) if sent else None
