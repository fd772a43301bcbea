"""A message that was delivered and read, after which nobody was woken and nothing was sent."""

from collections.abc import Iterator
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

    @property
    def asked_itself(self) -> bool:
        """The waiter has sent on this very connection."""
        return any(e.sends and e.tid == self.waiter.waiter.tid for _, e in self.end.traffic)

    @property
    def waited_first(self) -> bool:
        activity = self.waiter.waiter.activity
        return bool(activity and activity.waiting_since and activity.waiting_since <= self.read_at)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    swallowed = {end: s for end in graph.connections.ends if (s := _swallowed(graph, end))}
    latest = sorted(swallowed.values(), key=lambda each: (not each.waited_first, -each.read_at))
    for this in latest:
        waiter, end = this.waiter.waiter, this.end
        if waiter in graph.explained:
            continue
        sure = _is_sure(graph, this, mutual=end.peer in swallowed)
        if not (sure or this.waited_first or this.asked_itself):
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
    if reader and (reader.wait is None or reader.still_for < WATCHED):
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
        if waiter.expires or waiter.still_for < WATCHED:
            continue
        if any(is_active(t) for t in process.threads if t is not reader):
            continue
        # A sender that is not the main line of work may be a writer waiting for its next message.
        if waiter.is_main or waiter in joined or link.committed:
            return link
    return None


def _is_sure(graph: WaitGraph, this: _Swallowed, mutual: bool) -> bool:
    """Both ends have sent, read and then waited, and nobody who is merely late could explain it."""
    peer, link = this.end.peer, this.waiter
    if peer is None or not (peer.last_sent() and peer.last_received()):
        return False
    if not graph.job.history_is_whole or any(map(_may_be_late, _company(graph, this.process))):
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
