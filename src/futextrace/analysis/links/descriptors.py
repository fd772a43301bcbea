"""Links for waits on sockets, pipes and eventfds: to whoever has the other end."""

from collections import Counter

from futextrace.analysis.connections import Channel, Connections, End
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.candidates import Candidates, is_active, only_sleeps, share_of
from futextrace.analysis.links.link import Link, Node, threads_in
from futextrace.analysis.links.ownerless import USUAL
from futextrace.model.state import FileWait, OpenFile, Wait


def link_to_other_ends(
    waiter: Thread, wait: Wait, candidates: Candidates, connections: Connections
) -> Link:
    parts = []
    for wanted in wait.files:
        part = Link(waiter, wait, "kernel")
        if end := connections.end(waiter.process, wanted.fd):
            _across_socket(part, end, wanted, candidates, connections)
        elif channel := connections.channel(waiter.process, wanted.fd):
            _across_channel(part, channel, wanted, candidates)
        else:
            part.outside = True  # a terminal, a timer, a signal, a device
        parts.append(part)
    if len(parts) == 1:
        return parts[0]
    guided = [part for part in parts if part.evidence == "history"]
    return Link(
        waiter,
        wait,
        "history" if guided else "kernel",
        everyone=list(dict.fromkeys(node for part in parts for node in part.everyone)),
        plausible=list(dict.fromkeys(node for part in parts for node in part.plausible)),
        expected=list(dict.fromkeys(node for part in parts for node in part.expected)),
        named=list(dict.fromkeys(thread for part in parts for thread in part.named)),
        likeliest=[thread for part in parts for thread in part.likeliest],
        outside=any(part.outside for part in parts),
        awaits_reply=any(part.awaits_reply for part in parts),
        detail=guided[0].detail if len(guided) == 1 else "",
        ends=[end for part in parts for end in part.ends],
    )


def _across_socket(
    link: Link, end: End, wanted: FileWait, candidates: Candidates, connections: Connections
) -> None:
    socket, peer, waiter = end.socket, end.peer, link.waiter
    if socket.state == "listen" or socket.protocol == "udp":
        link.outside = True
        return
    link.ends = [end]
    processes = peer.holders if peer else []
    if peer and is_unaccepted(peer) and (listener := connections.listener(peer)):
        processes = listener.holders
        link.detail = "the connection has not been accepted"
    # Bytes that are on their way may yet wake somebody.
    travelling = socket.unacknowledged or (peer and peer.socket.unacknowledged)
    link.outside = not processes or bool(travelling and wanted.direction == "read")
    if peer is None or not processes:
        link.detail = "the other end is out of sight"
        return
    far = connections.listener(peer) if is_unaccepted(peer) else peer
    _to_processes(link, wanted, processes, f"socket:{(far or peer).socket.inode}", candidates)
    if processes == [waiter.process] and socket.protocol == "unix" and not socket.local:
        return  # a socket pair that the process wakes itself with
    reading = wanted.direction == "read"
    counts: Counter[int] = Counter()
    for _, traffic in peer.traffic:
        counts[traffic.tid] += traffic.sends if reading else traffic.receives
    usual = [t for process in processes for tid in +counts if (t := process.by_tid.get(tid))]
    if usual:
        link.evidence, link.named = "history", usual
        link.detail = share_of(counts, usual, "sends" if reading else "reads")
        if counts.total() >= USUAL and candidates.job.history_is_whole:
            link.expected = [*usual, *_stand_ins(usual, processes)]
        else:
            link.expected = [*usual, *link.expected]
    if reading:
        owes = peer.spoke_last() is False
        in_recv = [t for t in peer.readers if t.wait and len(t.wait.files) == 1]
        # A peer that was asked last may have handed the request to a worker, whatever that looks
        # like. Not so if its usual writer is back in recv, or if its client is itself paralysed.
        wants_more = in_recv and (set(in_recv) & set(usual) or waiter.process.gil_holder is waiter)
        link.awaits_reply = bool(wants_more or ((usual or peer.readers) and not owes))


def is_unaccepted(end: End) -> bool:
    return end.socket.inode == 0 and end.socket.state == "established" and not end.former_holder


def _stand_ins(usual: list[Thread], processes: list[Process]) -> list[Node]:
    """Threads at work that might answer in place of the usual ones: new ones, and pool mates."""
    # With the usual writer back in recv, a worker that it handed the request to may write.
    return [
        thread
        for process in processes
        for thread in process.threads
        if thread not in usual and is_active(thread) and _may_be_on_it(thread, usual)
    ]


def _may_be_on_it(thread: Thread, usual: list[Thread]) -> bool:
    """Not if it has been asleep since before the usual ones stopped."""
    return not only_sleeps(thread) or thread.still_for <= min(t.still_for for t in usual) + 1


def _across_channel(link: Link, channel: Channel, wanted: FileWait, candidates: Candidates) -> None:
    processes = channel.writing if wanted.direction == "read" else channel.reading
    # A FIFO has a name, so anybody may open it yet.
    named = channel.file.kind == "pipe" and (channel.file.path or "").startswith("/")
    link.outside = not processes or named
    if not processes:
        link.detail = "the other end is out of sight"
    _to_processes(link, wanted, processes, channel.file.key, candidates)


def _to_processes(
    link: Link, wanted: FileWait, processes: list[Process], key: str, candidates: Candidates
) -> None:
    """`key` names the other end, as those processes have it open."""
    strangers = frozenset(link.wait.strangers)

    def is_other_end(file: OpenFile | None) -> bool:
        if file is None or file.key != key:
            return False
        return file.writable if wanted.direction == "read" else file.readable

    def may_reach(thread: Thread) -> bool:
        reach = thread.wait.files_in_reach if thread.wait else None
        files = thread.process.files
        has_it = reach is None or any(is_other_end(files.get(fd)) for fd in reach)
        return has_it and thread.tid not in strangers

    def is_plausible(thread: Thread) -> bool:
        return may_reach(thread) or not only_sleeps(thread)

    link.everyone = link.plausible = [candidates.everyone(process) for process in processes]
    link.expected = [candidates.awake(process) for process in processes]
    if strangers or any(map(candidates.knows_reach, processes)):
        link.plausible = [
            candidates.group(p, (key, wanted.direction, strangers), is_plausible) for p in processes
        ]
        link.likeliest = [
            t for t in threads_in(link.expected) if t.wait and t.wait.kind == "gil" and may_reach(t)
        ]
    if len(processes) == 1 and len(processes[0].threads) == 1:
        link.named = processes[0].threads
