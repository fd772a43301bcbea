"""Links for waits on sockets, pipes and eventfds: to whoever has the other end."""

from collections import Counter

from msgspec.structs import replace

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.connections import Channel, End
from futextrace.analysis.graph import Demand, Link, WaitGraph, Way
from futextrace.analysis.links.candidates import USUAL, Candidates, Request, is_at_work, is_resting
from futextrace.model.state import FileWait, Wait


def to_other_ends(graph: WaitGraph, candidates: Candidates, waiter: Thread, wait: Wait) -> Link:
    link = Link(waiter, wait, "kernel", [Way(None, Assumption.ALL_IN_SIGHT)])
    owed = graph.demands[waiter] is Demand.OWED
    base = Request(waiter.process, owed, waiter.libraries, on_descriptor=True)
    linker = _Linker(graph, candidates, link, base)
    for wanted in wait.files:
        if end := graph.connections.end(waiter.process, wanted.fd):
            linker.across_socket(end, wanted)
        elif channel := graph.connections.channel(waiter.process, wanted.fd):
            linker.across_channel(channel, wanted)
        else:  # a terminal, a timer, a signal, a device
            link.ways.append(Way(None, Assumption.NO_ANSWER))
    link.ways, link.ends = list(dict.fromkeys(link.ways)), linker.ends
    link.named, link.likeliest = list(linker.named), list(linker.likeliest)
    if len(wait.files) > 1:
        link.fact = None
    return link


def reaches(thread: Thread, key: str, direction: str) -> bool | None:
    """Whether its code can get at the end that a wait in that direction needs; None if unknown."""
    reach = thread.wait.files_in_reach if thread.wait else None
    if reach is None:
        return None
    files = (thread.process.files.get(fd) for fd in reach)
    return any(
        file and file.key == key and (file.writable if direction == "read" else file.readable)
        for file in files
    )


class _Linker:
    def __init__(self, graph: WaitGraph, candidates: Candidates, link: Link, base: Request) -> None:
        self.ends: list[End] = []
        self.named: dict[Thread, None] = {}
        self.likeliest: dict[Thread, None] = {}
        self._graph, self._candidates, self._link, self._base = graph, candidates, link, base

    def across_socket(self, end: End, wanted: FileWait) -> None:
        link, socket, peer = self._link, end.socket, end.peer
        if socket.state == "listen" or socket.protocol == "udp":
            link.ways.append(Way(None, Assumption.NOBODY_CONNECTS))
            return
        self.ends.append(end)
        far = self._graph.connections.listener(peer) if peer and peer.is_unaccepted else peer
        if peer is None or far is None or not far.holders:
            self._out_of_sight()
            return
        reading = wanted.direction == "read"
        if reading and (socket.unacknowledged or peer.socket.unacknowledged):
            link.ways.append(Way(None, Assumption.NOT_MERELY_SLOW))  # bytes are on their way
        counts: Counter[int] = Counter()
        wakes_itself = far.holders == [link.waiter.process] and not socket.local
        for _, traffic in () if wakes_itself else peer.traffic:
            counts[traffic.tid] += traffic.sends if reading else traffic.receives
        usual = [t for p in far.holders for tid in +counts if (t := p.by_tid.get(tid))]
        if usual:
            link.evidence = "history"
            share = sum(counts[thread.tid] for thread in usual)
            link.fact = facts.Usually(share, counts.total(), "sends" if reading else "reads")
            self.named.update(dict.fromkeys(usual))
        watchers = far.watchers
        loops = (
            [t for t in watchers if self._has_moved_on(t)] if self._base.owed and reading else []
        )
        request = replace(
            self._base,
            involved=frozenset(thread.tid for thread in (*usual, *watchers)),
            moved_on=frozenset(thread.tid for thread in loops),
            history=bool(usual) and counts.total() >= USUAL and self._graph.job.history_is_whole,
            usual_alive=True,
        )
        for process in far.holders:
            self._to_process(process, f"socket:{far.socket.inode}", wanted, request, pipe=False)
        if reading and self._may_be_a_subscriber(end):
            link.ways.append(Way(None, Assumption.NOBODY_CONNECTS))

    def _has_moved_on(self, thread: Thread) -> bool:
        """An event loop that is back in its wait: its other clients' traffic is not our answer."""
        wait, connections = thread.wait or thread.sample.wait, self._graph.connections
        if wait is None or len(wait.files) < 2 or is_at_work(thread):
            return False
        ends = filter(None, (connections.end(thread.process, file.fd) for file in wait.files))
        return not any(connections.is_client(end) and end.spoke_last() for end in ends)

    def _may_be_a_subscriber(self, end: End) -> bool:
        """With no request known to be pending, another of the server's clients may wake it."""
        waiter, connections = self._link.waiter, self._graph.connections
        if end.spoke_last() or waiter in self._graph.lock_waiters or not connections.is_client(end):
            return False
        listener = connections.listener(end.peer) if end.peer else None
        return listener is not None and bool(listener.readers)

    def across_channel(self, channel: Channel, wanted: FileWait) -> None:
        file = channel.file
        processes = channel.writing if wanted.direction == "read" else channel.reading
        if not processes:
            self._out_of_sight()
        elif file.kind == "pipe" and (file.path or "").startswith("/"):
            self._link.ways.append(Way(None, Assumption.NOBODY_CONNECTS))  # anybody may open a FIFO
        for process in processes:
            self._to_process(process, file.key, wanted, self._base, pipe=file.kind == "pipe")
        if len(processes) == 1 and len(processes[0].threads) == 1:
            self.named[processes[0].threads[0]] = None

    def _out_of_sight(self) -> None:
        self._link.ways.append(Way(None, Assumption.NO_ANSWER))
        self._link.fact = facts.OutOfSight("peer")

    def _to_process(
        self, process: Process, key: str, wanted: FileWait, request: Request, *, pipe: bool
    ) -> None:
        """`key` names the other end, as that process has it open."""
        wait = self._link.wait
        reach = {thread: reaches(thread, key, wanted.direction) for thread in process.threads}
        excluded = {t.tid for t, found in reach.items() if found is False}.union(wait.strangers)
        if request.moved_on:  # the loop answers for the workers that it hands requests to
            excluded -= {thread.tid for thread in process.threads if not is_resting(thread)}
        # Any small number passes for a descriptor, and an idle library is full of them.
        idle = {t for t in reach if t.is_library and t.wait and t.wait.nature == "work"}
        reachers = [t for t in reach if reach[t] and t.tid not in excluded and t not in idle]
        self.likeliest.update(dict.fromkeys(reachers))
        # A library's watcher of a pipe that Python made is as much a user of it as any.
        watching = (t.tid for t in process.threads if _watches(t, key, wanted.direction))
        request = replace(
            request,
            involved=request.involved.union((t.tid for t in reachers), watching),
            excluded=frozenset(excluded),
            for_python=process.info.python is not None and (pipe or bool(reachers)),
        )
        self._link.ways.append(Way(self._candidates.of(process, request)))
        if not pipe and len(process.threads) == 1:
            self.named[process.threads[0]] = None


def _watches(thread: Thread, key: str, direction: str) -> bool:
    """Whether it waits on the opposite end."""
    wait, files = thread.wait or thread.sample.wait, thread.process.files
    return wait is not None and any(
        each.direction != direction and each.fd in files and files[each.fd].key == key
        for each in wait.files
    )
