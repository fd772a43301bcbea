"""A message that was delivered and read, after which nobody was woken and nothing was sent."""

from collections.abc import Iterator
from dataclasses import dataclass

from futextrace.analysis import history
from futextrace.analysis.connections import End
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process, Thread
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

    @property
    def waited_first(self) -> bool:
        activity = self.waiter.waiter.activity
        return bool(activity and activity.waiting_since and activity.waiting_since <= self.read_at)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    swallowed = {end: s for end in graph.connections.ends if (s := _swallowed(graph, end))}
    for end, this in sorted(swallowed.items(), key=lambda item: not item[1].waited_first):
        waiter = this.waiter.waiter
        if waiter in graph.explained:
            continue
        other = swallowed.get(end.peer) if end.peer else None
        # Each end having sent, read and then waited tells an exchange from a stream.
        peer_waits = bool(other) or _peer_waits(graph, end)
        sure = peer_waits and graph.job.history_is_whole
        sure = sure and (this.waited_first or bool(other) or waiter in graph.doomed)
        if not (sure or this.waited_first):
            continue
        both = [this, other] if other else [this]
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
                *(f"The same happened in {process_name(each.process)}." for each in both[1:]),
                *filter(None, [history.early_notify(graph, this.waiter)]),
            ],
            ends=[end],
            stage="read-not-woken",
        )


def _reader(swallowed: _Swallowed) -> str:
    if swallowed.reader:
        return who(swallowed.reader)
    return f"thread {swallowed.reader_tid} of {process_name(swallowed.process)}, now gone,"


def _swallowed(graph: WaitGraph, end: End) -> _Swallowed | None:
    received, sent = end.last_received(), end.last_sent()
    if not end.holders or not received or not sent or end.socket.unread:
        return None
    process, traffic = received
    if end.peer and end.peer.holders == [process]:
        return None
    read_at, reader = traffic.last_received or 0, process.by_tid.get(traffic.tid)
    if reader and (reader not in graph.waiting or reader.still_for < WATCHED):
        return None
    if any(
        e.tid == traffic.tid and (e.last_sent or 0) > read_at
        for e in process.record.traffic.values()
    ):
        return None
    # A thread that reads the answer to its own request owes nobody a signal.
    if sent[1].tid == traffic.tid and not any(
        e.sends and e.tid != traffic.tid for _, e in end.traffic
    ):
        return None
    if _woke_somebody(process, traffic.tid, read_at):
        return None
    waiter = _waiter(graph, process, reader, sent[1].tid)
    return _Swallowed(end, process, reader, traffic.tid, read_at, waiter) if waiter else None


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
    """A thread that waits in memory with no timeout: the one that sent, else the main one."""
    main = graph.links.get(process.main) if process.main else None
    joined = main.named if main and main.wait.nature == "end" else []
    for thread in (process.by_tid.get(sender), process.main, *joined):
        link = graph.links.get(thread) if thread and thread is not reader else None
        if link is None or link.wait.files or link.wait.nature not in ("signal", "result"):
            continue
        waiter = link.waiter
        if waiter.expires or waiter.still_for < WATCHED or waiter not in graph.waiting:
            continue
        # A sender that is not the main line of work may be a writer waiting for its next message.
        if waiter.is_main or waiter in joined or link.committed:
            return link
    return None


def _peer_waits(graph: WaitGraph, end: End) -> bool:
    """Whether the other end's main line of work has also sent, read and then waited."""
    peer = end.peer
    if peer is None or not peer.holders or not (peer.last_sent() and peer.last_received()):
        return False
    main = peer.holders[0].main
    link = graph.links.get(main) if main else None
    return bool(link and not link.outside and main in graph.waiting and not link.waiter.expires)
