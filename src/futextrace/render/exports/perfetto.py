"""A Perfetto trace: waits as slices, wake-ups and messages as flows, CUDA calls and findings.

It is written as the events are read, so memory does not grow with the recording.
"""

import contextlib
import itertools
import sqlite3
from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from futextrace.model.errors import FutextraceError
from futextrace.model.events import Activity, Event, Exited, LongWait, ProcessSample, Spawned
from futextrace.model.gpu import DriverCall, GpuSample
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot
from futextrace.render.exports import perfetto_wire as wire
from futextrace.render.exports.history import History, Span, ThreadHistory
from futextrace.render.exports.messages import Messages
from futextrace.render.exports.source import Source
from futextrace.render.frames import frame_text, location
from futextrace.render.report import title

_Details = dict[str, str | int | None]
_STACK_FRAMES = 40
_HELD_BACK = 1024  # exits and CUDA calls, of which later events may still say more


def export(source: Source) -> Iterator[bytes]:
    ids = itertools.count(1)
    several_hosts = len({recording.started.host for recording in source.recordings}) > 1
    # A send and its receive may be in different traces. SQLite spills to a temporary file.
    try:
        with contextlib.closing(sqlite3.connect("")) as transfers:
            transfers.execute("CREATE TABLE transfer (key, sent, track, at, connection, total)")
            for recording in source.recordings:
                yield from _Part(recording, ids, several_hosts, transfers).packets()
            yield from _messages(transfers, ids)
    except sqlite3.OperationalError as error:
        cause = f"Cannot keep the trace's messages in a temporary file: {error}."
        raise FutextraceError(cause, "Set TMPDIR to a folder with room.") from error
    yield from _findings(source.diagnose(), ids)


class _Part:
    """The tracks and slices of one recording."""

    def __init__(
        self,
        recording: Recording,
        ids: Iterator[int],
        several_hosts: bool,
        transfers: sqlite3.Connection,
    ) -> None:
        self._transfers = transfers
        self._messages = Messages(recording)
        self._pids: dict[int, int] = {}  # by tid
        self._recording = recording
        self._ids = ids
        self._several_hosts = several_hosts
        self._history = History(recording)
        self._tracks: dict[Hashable, int] = {}
        self._descriptors: list[bytes] = []

    def packets(self) -> Iterator[bytes]:
        for packet in self._events():
            yield from self._descriptors  # a track is described before its first use
            self._descriptors.clear()
            yield packet
        yield from self._descriptors

    def _events(self) -> Iterator[bytes]:
        history = self._history
        calls: dict[tuple[int, int, float], DriverCall] = {}
        exits: deque[Exited] = deque()
        for event in self._recording.events():
            history.add(event)
            self._messages.add(event)
            self._store_transfers(finished=False)
            for thread in self._threads_in(event):
                yield from self._waits(thread, history.take_old_spans(thread))
            if isinstance(event, DriverCall):
                calls[event.pid, event.tid, event.began] = event
                if len(calls) > 2 * _HELD_BACK:
                    for key in [k for k, call in calls.items() if _is_over(call)][:_HELD_BACK]:
                        yield from self._driver_call(calls.pop(key))
            elif isinstance(event, GpuSample):
                yield from self._gpu_counters(event)
            elif isinstance(event, Exited):
                exits.append(event)
                if len(exits) > _HELD_BACK:
                    yield from self._retire(exits.popleft())
        for thread in list(history.threads.values()):
            self._thread_track(thread.pid, thread.tid)
            yield from self._waits(thread, history.spans(thread))
        for call in sorted(calls.values(), key=lambda call: call.began):
            yield from self._driver_call(call)
        yield from (self._exit(exit) for exit in exits if exit.tid is None)
        self._store_transfers(finished=True)

    def _threads_in(self, event: Event) -> list[ThreadHistory]:
        if isinstance(event, ProcessSample):
            tids = [thread.tid for thread in event.threads]
        elif isinstance(event, Activity | LongWait | Spawned | Exited) and event.tid is not None:
            tids = [event.tid]
        else:
            return []
        self._pids.update(dict.fromkeys(tids, event.pid))
        return [self._history.thread(event.pid, tid) for tid in tids]

    def _retire(self, exit: Exited) -> Iterator[bytes]:
        """Write the rest of what ended long ago, and forget it, unless its id is in use again."""
        history, pid = self._history, exit.pid
        if exit.tid is None:
            yield self._exit(exit)
            gone = [t for t in history.threads.values() if t.pid == pid and history.has_ended(pid)]
        else:
            thread = history.threads.get((pid, exit.tid))
            gone = [thread] if thread and thread.ended is not None else []
        for thread in gone:
            self._thread_track(pid, thread.tid)
            yield from self._waits(thread, history.spans(thread))
            history.forget(thread)
            del self._tracks[pid, thread.tid]
            if self._pids.get(thread.tid) == pid:
                del self._pids[thread.tid]
        if exit.tid is None and history.has_ended(pid):
            history.forget_process(pid)
            del self._tracks[pid]

    def _exit(self, exit: Exited) -> bytes:
        details: _Details = {"status": exit.status, "signal": exit.signal}
        track, at = self._process_track(exit.pid), self._time(exit.t)
        return wire.event(wire.INSTANT, track, at, "exited", "process", details)

    def _store_transfers(self, *, finished: bool) -> None:
        for each in self._messages.take(finished=finished):
            if each.at >= self._recording.begin:
                # A thread that has been forgotten is not brought back for this.
                tid = each.tid if self._pids.get(each.tid or 0) == each.pid or finished else None
                place = self._thread_track(each.pid, tid), str(self._time(each.at))
                row = repr(each.key), each.sent, *place, each.connection, str(each.total)
                self._transfers.execute("INSERT INTO transfer VALUES (?, ?, ?, ?, ?, ?)", row)

    def _waits(self, thread: ThreadHistory, spans: Iterable[Span]) -> Iterator[bytes]:
        for span in spans:
            track = self._thread_track(thread.pid, thread.tid)
            yield from self._wait(track, span)
            if span.waker in self._pids:
                yield from self._wakeup(self._pids[span.waker], span.waker, track, span)

    def _wait(self, track: int, span: Span) -> Iterator[bytes]:
        details: _Details = {
            "where": location(span.stack),
            "stack": " < ".join(map(frame_text, span.stack[:_STACK_FRAMES])),
            "timing": "exact" if span.exact else "from samples",
            "wake-ups": span.wakeups or None,
            "waker": span.waker,
        }
        name = f"{span.label} (repeatedly)" if span.wakeups else span.label
        yield wire.event(wire.SLICE_BEGIN, track, self._time(span.began), name, "wait", details)
        yield wire.event(wire.SLICE_END, track, self._time(span.ended))

    def _wakeup(self, pid: int, tid: int, woken: int, span: Span) -> Iterator[bytes]:
        flow, at, waker = next(self._ids), self._time(span.ended), self._thread_track(pid, tid)
        yield wire.event(wire.INSTANT, waker, at, "wakes", "wake-up", starts_flow=flow)
        yield wire.event(wire.INSTANT, woken, at, "woken", "wake-up", ends_flow=flow)

    def _driver_call(self, call: DriverCall) -> Iterator[bytes]:
        # Not on the thread's own track, where slices would have to nest with its waits.
        name = f"CUDA calls of thread {call.tid}"
        track = self._named_track(name, self._process_track(call.pid))
        ended = self._recording.end if call.ended is None else call.ended
        details: _Details = {
            "stream": None if call.stream is None else hex(call.stream),
            "result": "not returned" if call.ended is None else call.result,
        }
        began = self._time(call.began)
        if call.site is not None:
            details["result"] = "its return is not seen"
            yield wire.event(wire.INSTANT, track, began, call.function, "cuda", details)
            return
        yield wire.event(wire.SLICE_BEGIN, track, began, call.function, "cuda", details)
        yield wire.event(wire.SLICE_END, track, max(began, self._time(ended)))

    def _gpu_counters(self, sample: GpuSample) -> Iterator[bytes]:
        for gpu in sample.devices:
            for what, value in ("utilization %", gpu.utilization), ("bytes used", gpu.memory_used):
                if value is not None:
                    name = f"{self._recording.started.host} GPU {gpu.index} {what}"
                    track = self._named_track(name, counter=True)
                    yield wire.event(wire.COUNTER, track, self._time(sample.t), value=value)

    def _process_track(self, pid: int) -> int:
        if pid not in self._tracks:
            uuid = self._tracks[pid] = next(self._ids)
            name = self._history.process_name(pid)
            if self._several_hosts:
                name = f"{name} ({self._recording.started.host}/{pid})"
            process = self._history.processes.get(pid)
            if process and process.rank is not None:
                name = f"rank {process.rank} {name}"
            self._descriptors.append(wire.process_track(uuid, self._shown_id(pid, uuid), name))
        return self._tracks[pid]

    def _thread_track(self, pid: int, tid: int | None) -> int:
        process = self._process_track(pid)
        if tid is None:
            return process
        if (pid, tid) not in self._tracks:
            uuid = self._tracks[pid, tid] = next(self._ids)
            name = self._history.thread(pid, tid).name or "thread"
            if self._several_hosts:
                name = f"{name} ({tid})"
            ids = self._shown_id(pid, process), self._shown_id(tid, process if tid == pid else uuid)
            self._descriptors.append(wire.thread_track(uuid, *ids, name))
        return self._tracks[pid, tid]

    def _named_track(self, name: str, parent: int | None = None, counter: bool = False) -> int:
        if (name, parent) not in self._tracks:
            uuid = self._tracks[name, parent] = next(self._ids)
            self._descriptors.append(wire.named_track(uuid, name, parent, counter))
        return self._tracks[name, parent]

    def _shown_id(self, real: int, uuid: int) -> int:
        # Perfetto takes equal pids for one process, and hosts use the same pids.
        return uuid if self._several_hosts else real

    def _time(self, moment: float) -> int:
        return _nanoseconds(moment + self._recording.offset)


def _is_over(call: DriverCall) -> bool:
    return call.ended is not None or call.site is not None


def _messages(transfers: sqlite3.Connection, ids: Iterator[int]) -> Iterator[bytes]:
    """Times and totals are stored as text, since they need not fit SQLite's integers."""
    rows = transfers.execute("SELECT * FROM transfer ORDER BY key, sent DESC")
    for _, same_bytes in itertools.groupby(rows, key=lambda row: row[0]):
        group = list(same_bytes)
        flow = next(ids) if group[0][1] and not group[-1][1] else None
        sent_at = 0
        for _, sent, track, at, connection, total in group:
            details: _Details = {"connection": connection, "bytes so far": int(total)}
            if sent:
                sent_at = int(at)
                yield wire.event(
                    wire.INSTANT, track, sent_at, "send", "message", details, starts_flow=flow
                )
            else:
                # Coarse counters can put the arrival first, and Perfetto would drop such a flow.
                arrived = max(int(at), sent_at + 1) if flow else int(at)
                yield wire.event(
                    wire.INSTANT, track, arrived, "receive", "message", details, ends_flow=flow
                )


def _findings(snapshot: Snapshot, ids: Iterator[int]) -> Iterator[bytes]:
    now = _nanoseconds(snapshot.at)
    for number, finding in enumerate(snapshot.findings, 1):
        track, began = next(ids), _nanoseconds(snapshot.at - (finding.still_for or 0.0))
        details: _Details = {
            "summary": finding.summary,
            "advice": finding.advice,
            "culprits": ", ".join(finding.culprits[:100]),
        }
        yield wire.named_track(track, f"Finding {number}")
        yield wire.event(wire.SLICE_BEGIN, track, began, title(finding), "finding", details)
        yield wire.event(wire.SLICE_END, track, now)
    track = next(ids)
    yield wire.named_track(track, "Verdict")
    details = {"summary": snapshot.summary}
    yield wire.event(wire.INSTANT, track, now, snapshot.verdict, "verdict", details)


def _nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e9))
