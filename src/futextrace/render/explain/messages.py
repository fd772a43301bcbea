"""Where the bytes of each connection are. An unknown count never supports "none lost"."""

from collections.abc import Sequence

from futextrace.analysis.actors import Thread
from futextrace.analysis.connections import Connections, End
from futextrace.model.snapshot import Connection, Flow
from futextrace.model.units import size
from futextrace.render.explain.wording import who


def label(end: End) -> str:
    socket = end.socket
    if socket.protocol != "unix":
        return f"{socket.local} ↔ {socket.remote}" if socket.local else "a closed connection"
    path = socket.local or socket.remote or (end.peer.socket.local if end.peer else "")
    return f"Unix socket {path or socket.inode}"


def flow(source: End | None, sink: End | None) -> Flow:
    """From one end to the other. An end is None where no recorder saw it."""
    sent = source.last_sent() if source else None
    received = sink.last_received() if sink else None
    known = source or sink
    protocol = known.socket.protocol if known else None
    datagrams = protocol == "udp"
    # The kernel queues nothing on the sending side of a Unix socket.
    queued_nowhere = 0 if protocol == "unix" else None
    return Flow(
        written=_total(source, "written", "sent"),
        unsent=_first(source.socket.unsent if source else None, queued_nowhere),
        in_flight=_first(source.socket.unacknowledged if source else None, queued_nowhere),
        unread=sink.socket.unread if sink else None,
        read=_total(sink, "read", "received"),
        datagrams_sent=_counted(source, "sends") if datagrams else None,
        datagrams_read=_counted(sink, "receives") if datagrams else None,
        drops=sink.socket.drops if sink and datagrams else None,
        last_writer=f"{sent[0].id}/{sent[1].tid}" if sent else None,
        last_written_at=sent[0].at(sent[1].last_sent or 0) if sent else None,
        last_reader=f"{received[0].id}/{received[1].tid}" if received else None,
        last_read_at=received[0].at(received[1].last_received or 0) if received else None,
    )


def _first(value: int | None, otherwise: int | None) -> int | None:
    return otherwise if value is None else value


def _total(end: End | None, lifetime: str, probed: str) -> int | None:
    """The kernel's lifetime counter, else what the probes have counted since the attach."""
    return _first(getattr(end.socket, lifetime), _counted(end, probed)) if end else None


def _counted(end: End | None, name: str) -> int | None:
    traffic = end.traffic if end else []
    return sum(getattr(entry, name) for _, entry in traffic) if traffic else None


def connection_views(connections: Connections) -> tuple[Connection, ...]:
    views = []
    listed: set[End] = set()
    for end in connections.ends:
        if end in listed or not end.holders or end.socket.state == "listen":
            continue
        peer = end.peer
        if peer:
            listed.add(peer)
        near = tuple(process.id for process in end.holders)
        far = tuple(process.id for process in peer.holders) if peer else ()
        protocol = end.socket.protocol
        views.append(Connection(protocol, label(end), near, far, flow(end, peer), flow(peer, end)))
    for channel in connections.channels.values():
        if channel.file.kind == "pipe":
            writing = tuple(process.id for process in channel.writing)
            reading = tuple(process.id for process in channel.reading)
            name = channel.file.path or channel.file.key
            views.append(
                Connection("pipe", name, writing, reading, Flow(unread=channel.file.queued))
            )
    return tuple(views)


def account(
    connections: Connections, ends: Sequence[End], culprits: Sequence[Thread]
) -> str | None:
    """What became of the bytes on these connections, and which of the culprits should speak."""
    unique: dict[frozenset[End | None], End] = {}
    for end in ends:
        if end.socket.protocol != "udp":
            unique.setdefault(frozenset((end, end.peer)), end)
    if not unique:
        return None
    pairs = [(flow(end, end.peer), flow(end.peer, end)) for end in unique.values()]
    flows = [each for pair in pairs for each in pair]
    stages = {
        "written but not yet sent": [f.unsent for f in flows],
        "sent but not acknowledged": [f.in_flight for f in flows],
        "delivered but unread": [f.unread for f in flows],
    }
    held_up = [
        f"{size(total)} {stage}"
        for stage, counts in stages.items()
        if (total := sum(count or 0 for count in counts))
    ]
    complete = all(count is not None for counts in stages.values() for count in counts)
    if held_up:
        return f"{', '.join(held_up)}{'' if complete else ' (one end is out of sight)'}."
    if not complete:
        return "unknown: nothing is queued at this end, but the other end is out of sight."
    lifetime = all(end.socket.written is not None for end in unique.values())
    if lifetime and any(f.written != f.read for f in flows):
        return "unknown: the two ends' byte counts differ, so they were read at different moments."
    if any(f.written is None or f.written != f.read for f in flows):
        return f"none lost: everything sent has been read.{_next(connections, ends, culprits)}"
    out, back = (sum(pair[side].written or 0 for pair in pairs) for side in (0, 1))
    counts = f"{size(out)} sent and read each way" if out == back else None
    counts = counts or f"{size(out)} sent and read one way, {size(back)} the other"
    counts += "" if lifetime else " since the attach"
    return f"none lost: {counts}.{_next(connections, ends, culprits)}"


def _next(connections: Connections, ends: Sequence[End], culprits: Sequence[Thread]) -> str:
    """Who should speak next: a culprit that has sent before, and is not itself listening."""
    if not culprits:
        return ""
    senders = {
        (process, entry.tid)
        for end in ends
        for each in filter(None, (end, end.peer))
        for process, entry in each.traffic
        if entry.sends
    }
    for thread in reversed(culprits):
        if (thread.process, thread.tid) in senders and not (thread.wait and thread.wait.files):
            return f" The next message, from {who(thread)}, was never sent."
    if any(connections.is_client(end) and end.spoke_last() for end in ends):
        return " The last request was read, but has not been answered."
    return " The next message has not been sent."
