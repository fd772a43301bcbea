"""Pairs the ends of sockets and pipes, across processes and hosts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.job import Job
from futextrace.model.events import Traffic
from futextrace.model.state import OpenFile, Socket

_LOOPBACK = ("127.", "[::1]")
_FIRST_EPHEMERAL_PORT = 32768


@dataclass(eq=False)
class End:
    """One end of a connection, or a listener."""

    socket: Socket
    seen_by: Process  # whose sample it is from
    holders: list[Process] = field(default_factory=list)  # those that have it open
    former_holder: Process | None = None  # if it has been closed since it was seen
    peer: End | None = None
    readers: list[Thread] = field(default_factory=list)  # threads that wait to read it
    writers: list[Thread] = field(default_factory=list)
    watchers: list[Thread] = field(default_factory=list)  # those, and any just passing through

    @property
    def traffic(self) -> list[tuple[Process, Traffic]]:
        processes = self.holders or ([self.former_holder] if self.former_holder else [])
        return [
            (process, traffic)
            for process in processes
            for traffic in process.traffic_by_inode.get(self.socket.inode, ())
        ]

    def last_sent(self) -> tuple[Process, Traffic] | None:
        sent = [pair for pair in self.traffic if pair[1].last_sent is not None]
        return max(sent, key=lambda pair: pair[1].last_sent or 0, default=None)

    def last_received(self) -> tuple[Process, Traffic] | None:
        received = [pair for pair in self.traffic if pair[1].last_received is not None]
        return max(received, key=lambda pair: pair[1].last_received or 0, default=None)

    def spoke_last(self) -> bool | None:
        """Whether its last act was to send rather than to receive; None if that is unknown."""
        sent, received = self.last_sent(), self.last_received()
        if sent and received:
            return (sent[1].last_sent or 0) > (received[1].last_received or 0)
        if sent or received:
            return sent is not None
        socket = self.socket
        if socket.written is not None and bool(socket.written) != bool(socket.read):
            return bool(socket.written)
        if socket.since_sent is None or socket.since_received is None:
            return None
        # Both are counted in jiffies from one instant, so only a tie says nothing.
        lead = socket.since_received - socket.since_sent
        return lead > 0 if lead else None

    @property
    def is_unaccepted(self) -> bool:
        return not (self.socket.inode or self.former_holder) and self.socket.state == "established"

    def lasted(self, holds: Callable[[Socket], bool]) -> float:
        """For how long the socket has been seen in this condition."""
        ages = [age for age, _ in takewhile(lambda then: holds(then[1]), self._earlier())]
        return ages[-1] if ages else 0.0

    def _earlier(self) -> Iterator[tuple[float, Socket]]:
        """How long ago it was sampled and what it showed then, newest first."""
        samples = self.seen_by.record.samples
        for sample in reversed(samples):
            same = [s for s in sample.sockets if _identity(s) == _identity(self.socket)]
            if not same:
                return
            yield samples[-1].t - sample.t, same[0]


@dataclass(eq=False)
class Channel:
    """A pipe or an eventfd."""

    file: OpenFile
    reading: list[Process] = field(default_factory=list)  # those that have that end open
    writing: list[Process] = field(default_factory=list)


def _identity(socket: Socket) -> tuple[object, ...]:
    if socket.protocol == "unix" or (socket.inode and not socket.local):
        return socket.inode, socket.peer_inode if not socket.inode else None
    return socket.network, socket.protocol, socket.local, socket.remote, _listener_inode(socket)


def _listener_inode(socket: Socket) -> int:
    """Tells apart listeners that share a port."""
    return socket.inode if socket.state == "listen" else 0


class Connections:
    def __init__(self, job: Job) -> None:
        self._ends: dict[tuple[object, ...], End] = {}
        self._by_key: dict[tuple[str, str], End] = {}
        self._listeners: dict[tuple[object, ...], End] = {}
        self.channels: dict[tuple[str, str], Channel] = {}
        self._channels: dict[str, dict[str, Channel]] = defaultdict(dict)  # the same, by machine
        for process in job.live:
            self._add_open(process)
        for process in job.processes:
            self._add_closed(process)
        self.ends = list(self._ends.values())
        self._pair()
        for thread in job.threads:
            wait = thread.wait or thread.sample.wait
            for wanted in wait.files if wait else ():
                if end := self.end(thread.process, wanted.fd):
                    end.watchers.append(thread)
                    if thread.wait:
                        (end.readers if wanted.direction == "read" else end.writers).append(thread)
        for end in self.ends:
            if len(end.holders) > 1:  # one that merely inherited it comes after one that uses it
                users = {process for process, _ in end.traffic}
                users.update(thread.process for thread in (*end.readers, *end.writers))
                end.holders.sort(key=users.__contains__, reverse=True)

    def end(self, process: Process, fd: int) -> End | None:
        file = process.files.get(fd)
        return self._by_key.get((process.machine, file.key)) if file else None

    def of(self, process: Process) -> list[End]:
        """Its ends, and those that it has closed lately."""
        return self._by_process.get(process, [])

    @cached_property
    def _by_process(self) -> dict[Process | None, list[End]]:
        table = defaultdict(list)
        for end in self.ends:
            table[end.holders[0] if end.holders else end.former_holder].append(end)
        return table

    def channel(self, process: Process, fd: int) -> Channel | None:
        file = process.files.get(fd)
        return self.channels.get((process.machine, file.key)) if file else None

    def listener(self, end: End) -> End | None:
        """The listener that this end was, or is yet to be, accepted from."""
        return self._listeners.get(_service(end))

    def is_server(self, end: End) -> bool:
        """Whether this end is known to have been accepted."""
        if end.socket.protocol == "unix":
            return bool(end.socket.local)
        return self.listener(end) is not None

    def is_client(self, end: End) -> bool:
        """Whether this end is known to be the one that asks. Neither may be."""
        socket = end.socket
        if self.is_server(end):
            return False
        if end.peer and self.is_server(end.peer):
            return True
        if socket.protocol == "unix":
            return False
        # With no listener in sight, go by who has a passing port, or alone has spoken.
        local, remote = (
            _port(address) >= _FIRST_EPHEMERAL_PORT for address in (socket.local, socket.remote)
        )
        return local and (
            not remote or end.peer is None or (bool(socket.written) and not socket.read)
        )

    def _add_open(self, process: Process) -> None:
        sample, machine = process.sample, process.machine
        if sample is None:
            return
        open_keys = {file.key for file in sample.files} if sample.sockets else set()
        for socket in sample.sockets:
            end = self._ends.setdefault((machine, *_identity(socket)), End(socket, process))
            key = f"socket:{socket.inode}"
            if key in open_keys:
                if not end.holders:  # its own process's reading goes with that process's threads
                    end.socket, end.seen_by = socket, process
                end.holders.append(process)
            if socket.inode:
                self._by_key[machine, key] = end
            if socket.state == "listen":
                self._listeners[_service(end)] = end
        channels = self._channels[machine]
        for file in sample.files:
            if file.kind not in ("pipe", "eventfd"):
                continue
            channel = channels.get(file.key)
            if channel is None:
                channel = channels[file.key] = self.channels[machine, file.key] = Channel(file)
            elif file.queued is not None and channel.file.queued is None:
                channel.file = file
            if file.readable and not (channel.reading and channel.reading[-1] is process):
                channel.reading.append(process)
            if file.writable and not (channel.writing and channel.writing[-1] is process):
                channel.writing.append(process)

    def _add_closed(self, process: Process) -> None:
        """Sockets that an ended process had, or that a live one has closed lately."""
        for sample in reversed(process.record.samples[-1 if process.ended else -8 :]):
            keys = {file.key for file in sample.files} if sample.sockets else set()
            for socket in sample.sockets:
                if f"socket:{socket.inode}" in keys and socket.state != "listen":
                    identity = (process.machine, *_identity(socket))
                    end = self._ends.setdefault(identity, End(socket, process))
                    if not end.holders and not end.former_holder:
                        end.former_holder = process
                        self._by_key.setdefault((process.machine, f"socket:{socket.inode}"), end)

    def _pair(self) -> None:
        by_address: dict[tuple[str, str, str], list[End]] = defaultdict(list)
        for end in self.ends:
            socket, machine = end.socket, end.seen_by.machine
            if socket.protocol == "unix":
                if peer := self._by_key.get((machine, f"socket:{socket.peer_inode}")):
                    end.peer = peer
                    peer.peer = peer.peer or end
                elif socket.peer_inode == 0 and socket.remote and not socket.peer_closed:
                    # Until it is accepted, the other end has no inode to be looked up by.
                    queued = Socket(0, "unix", "established", socket.remote, "", socket.network)
                    end.peer = End(queued, end.seen_by, peer=end)
            elif socket.state != "listen" and socket.remote:
                by_address[socket.protocol, socket.local, socket.remote].append(end)
        for (protocol, local, remote), ends in by_address.items():
            for end in ends:
                network = (end.seen_by.machine, end.socket.network)
                opposite = self._ends.get((*network, protocol, remote, local, 0))
                elsewhere = by_address.get((protocol, remote, local), [])
                # Private addresses repeat between clusters and containers: never guess.
                if opposite is None and len(ends) == len(elsewhere) == 1:
                    opposite = None if local.startswith(_LOOPBACK) else elsewhere[0]
                end.peer = opposite


def _port(address: str) -> int:
    port = address.rpartition(":")[2]
    return int(port) if port.isascii() and port.isdigit() and len(port) <= 5 else 0


def _service(end: End) -> tuple[object, ...]:
    socket = end.socket
    name = socket.local if socket.protocol == "unix" else socket.local.rpartition(":")[2]
    return end.seen_by.machine, socket.network, socket.protocol, name
