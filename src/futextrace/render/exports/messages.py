"""Sends and receives, paired where the byte counts at both ends of a connection agree."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import TypeVar

from msgspec import Struct

from futextrace.model.events import Event, ProcessSample, Traffic
from futextrace.model.recording import Recording
from futextrace.model.state import Socket

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 8192  # sockets and counters; those that changed longest ago are forgotten
_HELD_BACK = 4096  # transfers, in case a sample has yet to name their sockets


class Transfer(Struct, frozen=True):
    """The latest send or receive on a socket, as of one look at its counters."""

    at: float  # on the recorder's clock
    pid: int
    tid: int | None  # None if only the socket's own counters tell of it
    sent: bool
    total: int  # bytes so far
    connection: str
    key: Hashable  # equal for a send and the receive of the same last byte


class Messages:
    def __init__(self, recording: Recording) -> None:
        self._boot = recording.started.boot_id
        self._probed = recording.started.traffic_source is not None
        self._sockets: dict[int, Socket] = {}
        self._by_thread: dict[tuple[int, bool, int], int] = {}
        self._totals: dict[tuple[int, bool], int] = {}
        self._traffic: deque[tuple[float, int, int, bool, int, int]] = deque()
        self._counted: list[Transfer] = []
        self._last_counted: dict[tuple[Hashable, bool], int] = {}

    def add(self, event: Event) -> None:
        if isinstance(event, Traffic):
            self._add_traffic(event, True, event.sent, event.last_sent)
            self._add_traffic(event, False, event.received, event.last_received)
        elif isinstance(event, ProcessSample):
            own = {file.key for file in event.files}
            for end in event.sockets:
                _remember(self._sockets, end.inode, end)
                if f"socket:{end.inode}" in own and not (self._probed and _is_local(end)):
                    self._add_counters(event, end)

    def take(self, *, finished: bool) -> Iterator[Transfer]:
        """The transfers that are known in full. Each is given once."""
        counted, self._counted = self._counted, []
        yield from counted
        while len(self._traffic) > (0 if finished else _HELD_BACK):
            at, pid, tid, sent, inode, total = self._traffic.popleft()
            end = self._sockets.get(inode, Socket(inode, "unix", "", "", ""))
            key = "since the attach", self._stream(end, sent), total
            yield Transfer(at, pid, tid, sent, total, _describe(end), key)

    def _add_traffic(self, event: Traffic, sent: bool, amount: int, at: float | None) -> None:
        more = amount - self._by_thread.get((event.inode, sent, event.tid), 0)
        if more > 0 and at is not None:
            total = self._totals.get((event.inode, sent), 0) + more
            _remember(self._by_thread, (event.inode, sent, event.tid), amount)
            _remember(self._totals, (event.inode, sent), total)
            self._traffic.append((at, event.pid, event.tid, sent, event.inode, total))

    def _add_counters(self, sample: ProcessSample, end: Socket) -> None:
        left = (end.written or 0) - (end.unsent or 0)
        arrived = (end.read or 0) + (end.unread or 0)
        for sent, total, ago in (True, left, end.since_sent), (False, arrived, end.since_received):
            stream = self._stream(end, sent)
            if total > 0 and ago is not None and self._last_counted.get((stream, sent)) != total:
                _remember(self._last_counted, (stream, sent), total)
                at, key = sample.t - ago, (stream, total)
                self._counted.append(
                    Transfer(at, sample.pid, None, sent, total, _describe(end), key)
                )

    def _stream(self, end: Socket, sent: bool) -> Hashable:
        """One direction of a connection, named alike at both of its ends."""
        ends: tuple[object, object] = end.local, end.remote
        if end.protocol == "unix":
            ends = end.inode, end.peer_inode
        scope = (self._boot, end.network) if _is_local(end) else None
        return scope, ends if sent else ends[::-1]


def _remember(table: dict[K, V], key: K, value: V) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]


def _is_local(end: Socket) -> bool:
    near, far = (address.rpartition(":")[0] for address in (end.local, end.remote))
    return end.protocol == "unix" or near == far or far.startswith("127.")


def _describe(end: Socket) -> str:
    if end.protocol == "unix":
        return end.local or end.remote or f"socket {end.inode}"
    return f"{end.protocol} {end.local} ↔ {end.remote}"
