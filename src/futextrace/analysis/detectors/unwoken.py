"""A message that was delivered and read, after which nobody was woken and nothing was sent."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from futextrace.analysis import history
from futextrace.analysis.connections import End
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.candidates import is_active
from futextrace.analysis.links.link import Link
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import process_name, where, who

_ADVICE = (
    "Look in the handler for a path that returns without counting the message or signalling the "
    "waiter, such as an early return for a message that comes before start-up is over."
)


@dataclass
class _Swallowed:
    """The last message that one end read, and the thread that is still waiting there."""

    end: End
    process: Process
    reader: Thread | None  # None if it has exited
    reader_tid: int
    read_at: float
    waiter: Link
    senders: list[int]  # the tids that have sent to that peer, the latest first

    @property
    def waited_first(self) -> bool:
        activity = self.waiter.waiter.activity
        return bool(activity and activity.waiting_since and activity.waiting_since <= self.read_at)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    # Some programs use a connection for each direction, so an exchange is between processes.
    between: dict[Hashable, list[End]] = defaultdict(list)
    for end in graph.connections.ends:
        if end.holders and end.socket.state != "listen" and end.socket.protocol != "udp":
            between[end.holders[0], _other_party(end)].append(end)
    swallowed = {pair: s for pair, ends in between.items() if (s := _swallowed(graph, ends))}
    latest = sorted(swallowed.values(), key=lambda each: (not each.waited_first, -each.read_at))
    for this in latest:
        waiter, end = this.waiter.waiter, this.end
        if waiter in graph.explained:
            continue
        other = _other_party(end)
        peer_ends = between.get((other, end.holders[0]), [])
        sure = _has_conversed(peer_ends) and _is_sure(
            graph, this, (other, end.holders[0]) in swallowed
        )
        if not (sure or this.waited_first or waiter.tid in this.senders):
            continue
        alike = {
            each.waiter: each for each in latest[::-1] if each.waiter.waiter.stack == waiter.stack
        }
        both = [this, *(each for each in alike.values() if each.waiter is not this.waiter)]
        for each in both:
            each.waiter.named = each.waiter.named or ([each.reader] if each.reader else [])
        yield Suspicion(
            "lost-message",
            "likely" if sure else "possible",
            f"a message was delivered and {_reader(this)} read it at "
            f"{this.process.at(this.read_at):.2f} s, but woke nobody and sent nothing; "
            f"{who(waiter, this.reader)} has waited{where(waiter)} ever since",
            _ADVICE,
            [t for each in both for t in (each.reader, each.waiter.waiter) if t],
            [each.waiter for each in both],
            details=[
                *(f"The same happened in {process_name(each.process)}." for each in both[1:4]),
                *filter(None, [history.early_notify(graph, this.waiter)]),
            ],
            ends=between[end.holders[0], other],
            stage="read-not-woken",
        )


def _reader(swallowed: _Swallowed) -> str:
    if swallowed.reader:
        return who(swallowed.reader)
    return f"thread {swallowed.reader_tid} of {process_name(swallowed.process)}, now gone,"


def _other_party(end: End) -> Hashable:
    """A process, or the host of one that is out of sight."""
    if end.peer and end.peer.holders:
        return end.peer.holders[0]
    return end.socket.remote.rpartition(":")[0] or end


def _has_conversed(ends: list[End]) -> bool:
    """The kernel's totals count too: a peer outside the job is probed only once it is found."""
    sent = any(end.last_sent() or end.socket.written for end in ends)
    return sent and any(end.last_received() or end.socket.read for end in ends)


def _swallowed(graph: WaitGraph, ends: list[End]) -> _Swallowed | None:
    reads = [(end, *received) for end in ends if (received := end.last_received())]
    sends = [entry for end in ends for _, entry in end.traffic if entry.sends]
    if not reads or not sends or any(end.socket.unread for end in ends):
        return None
    end, process, traffic = max(reads, key=lambda read: read[2].last_received or 0)
    if _other_party(end) is process:
        return None
    senders = [entry.tid for entry in sorted(sends, key=lambda entry: -(entry.last_sent or 0))]
    read_at, reader = traffic.last_received or 0, process.by_tid.get(traffic.tid)
    if reader and (reader.wait is None or reader.still_for < WATCHED):
        return None
    if any(
        e.tid == traffic.tid and (e.last_sent or 0) > read_at
        for e in process.record.traffic.values()
    ):
        return None
    # A thread that reads the answer to its own request owes nobody a signal.
    if set(senders) == {traffic.tid}:
        return None
    if _woke_somebody(process, traffic.tid, read_at):
        return None
    waiter = _waiter(graph, process, reader, senders[0])
    return (
        _Swallowed(end, process, reader, traffic.tid, read_at, waiter, senders) if waiter else None
    )


def _woke_somebody(process: Process, tid: int, after: float) -> bool:
    if process.info.python is None:
        activity = process.record.activity.get(tid)
        return bool(activity and activity.last_wake and activity.last_wake > after)
    # Handing over the GIL is a wake-up too, so count only those at the sites of present waits.
    return any(
        w.waker == tid
        and w.last > after
        and (t := process.by_tid.get(w.tid))
        and t.is_at_site_of(w)
        for w in process.record.wakeups.values()
    )


def _waiter(graph: WaitGraph, process: Process, reader: Thread | None, sender: int) -> Link | None:
    """A thread that waits in memory and does not give up: the sender, else the main one."""
    main = graph.links.get(process.main) if process.main else None
    joined = main.named if main and main.wait.nature == "end" else []
    for thread in (process.by_tid.get(sender), process.main, *joined):
        link = graph.links.get(thread) if thread and thread is not reader else None
        if link is None or link.wait.files or link.wait.nature not in ("signal", "result"):
            continue
        waiter = link.waiter
        if (waiter.expires and waiter.motion != "ticking") or waiter.still_for < WATCHED:
            continue
        if any(is_active(t) for t in process.threads if t is not reader):
            continue
        # A sender that is not the main line of work may be a writer waiting for its next message.
        if waiter.is_main or waiter in joined or link.committed:
            return link
    return None


def _is_sure(graph: WaitGraph, this: _Swallowed, mutual: bool) -> bool:
    """Given that both ends have sent and read: nobody who is merely late could explain it."""
    link = this.waiter
    if not graph.job.history_is_whole or any(map(_may_be_late, _company(graph, this.process))):
        return False
    if link.waiter.expires:
        return False
    # These are also how an idle service waits for work, or for Ctrl-C.
    if link.wait.kind.endswith("queue-get") and link.waiter not in graph.doomed:
        return False
    if link.wait.kind == "py-event" and not (mutual or this.reader in link.named):
        return False
    return mutual or this.waited_first or link.waiter in graph.doomed


def _company(graph: WaitGraph, process: Process) -> set[Process]:
    """Its peers, and other runs of the same program, which may not have connected yet."""
    ends = (end for end in graph.connections.ends if process in end.holders and end.peer)
    peers = {holder for end in ends if end.peer for holder in end.peer.holders}
    return peers | {other for other in graph.job.live if other.info.name == process.info.name}


def _may_be_late(process: Process) -> bool:
    main = process.main
    return any(
        t.wait is None or (is_active(t) and not t.wait.files) for t in process.threads
    ) or bool(main and main.is_heartbeat)
