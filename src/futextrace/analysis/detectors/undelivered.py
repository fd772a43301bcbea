"""Bytes that did not get through: stuck in the network, never accepted, unread or unanswered."""

from collections.abc import Callable, Iterator

from futextrace.analysis.connections import End
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.descriptors import is_unaccepted
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import doing, ending, process_name, where, who
from futextrace.model.state import Socket
from futextrace.model.units import size

_PERSISTENT_RETRANSMITS = 3  # one or two are everyday loss, which TCP mends


def _lasted(end: End, holds: Callable[[Socket], bool]) -> float:
    """For how long the socket has been seen in this condition."""
    duration = 0.0
    for age, socket in end.earlier():
        if not holds(socket):
            break
        duration = age
    return duration


def _blocked(threads: list[Thread]) -> list[Thread]:
    return [thread for thread in threads if thread.still_for >= WATCHED]


def _acknowledged(socket: Socket) -> int:
    return (socket.written or 0) - (socket.unsent or 0) - (socket.unacknowledged or 0)


def detect_in_network(graph: WaitGraph) -> Iterator[Suspicion]:
    for end in graph.connections.ends:
        socket = end.socket
        connecting = socket.state == "syn-sent"
        if not end.holders or not socket.retransmits or socket.window_closed:
            continue
        if not (socket.unacknowledged or connecting):
            continue

        def is_stuck(then: Socket, now: Socket = socket) -> bool:
            pending = bool(then.unacknowledged) or then.state == "syn-sent"
            return pending and _acknowledged(then) == _acknowledged(now)

        lasted = _lasted(end, is_stuck)
        if lasted < WATCHED:
            continue
        here = _blocked([*end.writers, *end.readers])
        there = _blocked(end.peer.readers) if end.peer else []
        sender = _last_sender(end) or next(iter(here), None) or end.holders[0].main
        if sender is None:
            continue
        what = "a connection request" if connecting else size(socket.unacknowledged or 0)
        # An event loop may have other things to do, and a dead client is no fault of a server's.
        awaited = [
            t for t in (*here, *there) if t.wait and len(t.wait.files) == 1 and not t.expires
        ]
        held_up = bool(awaited) or all(t in graph.waiting for t in end.holders[0].threads)
        persistent = socket.retransmits >= _PERSISTENT_RETRANSMITS
        yield Suspicion(
            "lost-message",
            "likely"
            if persistent and held_up and (awaited or graph.connections.is_client(end))
            else "possible",
            f"{what} from {who(sender)} to {socket.remote} is stuck in the network: "
            f"resent {socket.retransmits} times, never acknowledged",
            f"Check the path between {socket.local} and {socket.remote} in both directions "
            "(firewall, routes, MTU), and that the peer's host is up.",
            [sender],
            [graph.links[t] for t in (*here[:1], *there[:1]) if t in graph.links],
            victims=[*here, *there],
            ends=[end],
            stage="network",
            still_for=lasted,
        )


def _last_sender(end: End) -> Thread | None:
    sent = end.last_sent()
    return sent[0].by_tid.get(sent[1].tid) if sent else None


def detect_at_peer(graph: WaitGraph) -> Iterator[Suspicion]:
    for end in graph.connections.ends:
        if end.socket.protocol == "udp" or end.socket.state == "listen":
            continue
        suspicion = _not_taken(graph, end) if end.holders else None
        if suspicion := suspicion or _unanswered(graph, end):
            yield suspicion


def _not_taken(graph: WaitGraph, end: End) -> Suspicion | None:
    """The sender waits for an answer to what the peer has not accepted, or not read."""
    peer = end.peer
    askers = [t for t in _blocked(end.readers) if t not in graph.explained]
    if peer is None or not askers:
        return None
    listener = graph.connections.listener(peer) if is_unaccepted(peer) else None
    owners = listener.holders if listener else peer.holders
    if not owners or not (listener or peer.socket.unread):
        return None
    lasted = askers[0].still_for if listener else _unread_for(peer)
    threads = [thread for process in owners for thread in process.threads]
    if lasted < WATCHED or any(t.wait is None or t in graph.explained for t in threads):
        return None
    attendants = (listener or peer).readers
    sleeper = next(iter(attendants), None) or _usual_reader(peer) or owners[0].main
    if sleeper is None or sleeper in askers or sleeper.still_for < WATCHED:
        return None
    asker = askers[0]
    # Asleep in a wait that includes this socket, it has missed an edge-triggered event.
    missed = bool(attendants) and all(t.motion == "blocked" and not t.expires for t in attendants)
    dormant = all(
        t in graph.firm or (t.parked and t.wait and t.wait.timeout is None) for t in threads
    )
    if listener:
        summary = f"{process_name(owners[0])} has not accepted the connection from {who(asker)}"
        advice = "Get the server back to accept(): serve clients in threads or a poll loop."
    else:
        summary = (
            f"{size(peer.socket.unread or 0)} from {who(asker)} reached "
            f"{process_name(owners[0])} but nobody reads them"
        )
        advice = (
            "With edge-triggered epoll, read until EAGAIN before waiting; re-arm EPOLLONESHOT."
            if missed
            else "Make the receiver attend to this socket while it waits for anything else."
        )
    return Suspicion(
        "lost-message",
        "likely" if (missed or dormant) and not asker.expires else "possible",
        f"{summary}; {who(sleeper, sleeper)} {doing(sleeper)}{where(sleeper)}",
        advice,
        [sleeper],
        [graph.links[t] for t in (asker, sleeper) if t in graph.links],
        victims=askers,
        ends=[end],
        stage="unaccepted" if listener else "unread",
        still_for=min(lasted, asker.still_for),
    )


def _unread_for(end: End) -> float:
    now = end.socket
    return _lasted(
        end, lambda then: then.read == now.read and 0 < (then.unread or 0) <= (now.unread or 0)
    )


def _usual_reader(end: End) -> Thread | None:
    received = end.last_received()
    return received[0].by_tid.get(received[1].tid) if received else None


def _unanswered(graph: WaitGraph, end: End) -> Suspicion | None:
    """The peer has gone with a request unanswered, and the news has not reached its waiter."""
    process = end.holders[0] if end.holders else end.former_holder
    peer = end.peer
    peer_process = peer.former_holder if peer and not peer.holders else None
    if process is None or not process.threads or not (end.socket.peer_closed or peer_process):
        return None
    # Without the probes, a socket that has been closed since may have had its answer meanwhile.
    if not (end.holders or end.traffic) or not end.spoke_last() or end.socket.unread:
        return None
    waiter = _asker(graph, end, process)
    if waiter is None:
        return None
    exit = peer_process.record.exit if peer_process else None
    fate = f"{process_name(peer_process)} {ending(exit)}" if peer_process and exit else None
    died = bool(exit and (exit.signal or exit.status))
    link = graph.links[waiter]
    sure = waiter in graph.doomed or (waiter in graph.firm and (link.committed or died))
    if not (sure or link.committed or died):
        return None
    return Suspicion(
        "lost-message",
        "likely" if sure or (died and _usual_reader(end) in link.named) else "possible",
        f"{fate or 'the peer closed the connection'} with the last message on {end.label} "
        f"unanswered, and {who(waiter)} still waits{where(waiter)} for {link.wait.label}",
        "When a connection ends or fails, fail every request that is pending on it, and wake its "
        "waiter. Then find out why the peer left.",
        [waiter],
        [link],
        ends=[end],
        stage="peer-closed",
    )


def _asker(graph: WaitGraph, end: End, process: Process) -> Thread | None:
    """The thread that sent the request, or failing that the main one, if it waits in memory."""
    thread = _last_sender(end) or process.main
    link = graph.links.get(thread) if thread else None
    if thread is None or link is None or thread in graph.explained or thread not in graph.waiting:
        return None
    in_memory = not link.wait.files and link.wait.nature in ("result", "signal")
    # A server that has answered a client, who then left, has also spoken last.
    asked = not graph.connections.is_server(end)
    return (
        thread
        if in_memory and asked and thread.still_for >= WATCHED and not thread.expires
        else None
    )
