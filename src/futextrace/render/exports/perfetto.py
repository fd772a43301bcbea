"""A Perfetto trace: waits as slices, wake-ups and messages as flows, CUDA calls and findings."""

import itertools
from collections.abc import Hashable, Iterator

from futextrace.model.events import Exited
from futextrace.model.gpu import DriverCall, GpuSample
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot
from futextrace.render.exports import perfetto_wire as wire
from futextrace.render.exports.history import History, Span
from futextrace.render.exports.messages import Messages, Transfer
from futextrace.render.exports.source import Source
from futextrace.render.frames import frame_text, location
from futextrace.render.report import title

_Details = dict[str, str | int | None]
_STACK_FRAMES = 40


def export(source: Source) -> Iterator[bytes]:
    ids = itertools.count(1)
    several_hosts = len({recording.started.host for recording in source.recordings}) > 1
    transfers: list[tuple[Transfer, int, int]] = []
    for recording in source.recordings:
        part = _Part(recording, ids, several_hosts)
        yield from part.packets()
        transfers += part.transfers
    yield from _messages(transfers, ids)
    yield from _findings(source.diagnose(), ids)


class _Part:
    """The tracks and slices of one recording."""

    def __init__(self, recording: Recording, ids: Iterator[int], several_hosts: bool) -> None:
        self.transfers: list[tuple[Transfer, int, int]] = []  # each with its track and time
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
        messages = Messages(self._recording)
        calls: dict[tuple[int, int, float], DriverCall] = {}
        exits: list[Exited] = []
        for event in self._recording.events():
            self._history.add(event)
            messages.add(event)
            if isinstance(event, DriverCall):
                calls[event.pid, event.tid, event.began] = event
            elif isinstance(event, GpuSample):
                yield from self._gpu_counters(event)
            elif isinstance(event, Exited) and event.tid is None:
                exits.append(event)
        pids = {tid: pid for pid, tid in self._history.threads}
        for thread in list(self._history.threads.values()):
            track = self._thread_track(thread.pid, thread.tid)
            for span in self._history.spans(thread):
                yield from self._wait(track, span)
                if span.waker in pids:
                    yield from self._wakeup(pids[span.waker], span.waker, track, span)
        for call in sorted(calls.values(), key=lambda call: call.began):
            yield from self._driver_call(call)
        for exit in exits:
            details: _Details = {"status": exit.status, "signal": exit.signal}
            track, at = self._process_track(exit.pid), self._time(exit.t)
            yield wire.event(wire.INSTANT, track, at, "exited", "process", details)
        for each in messages.transfers():
            if each.at >= self._recording.begin:
                track = self._thread_track(each.pid, each.tid)
                self.transfers.append((each, track, self._time(each.at)))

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


def _messages(transfers: list[tuple[Transfer, int, int]], ids: Iterator[int]) -> Iterator[bytes]:
    sends = {transfer.key: at for transfer, _, at in transfers if transfer.sent}
    flows = {t.key: next(ids) for t, _, _ in transfers if not t.sent and t.key in sends}
    for transfer, track, at in transfers:
        details: _Details = {"connection": transfer.connection, "bytes so far": transfer.total}
        flow = flows.get(transfer.key)
        if transfer.sent:
            yield wire.event(wire.INSTANT, track, at, "send", "message", details, starts_flow=flow)
        else:
            # Coarse counters can put the arrival first, and Perfetto would drop such a flow.
            at = max(at, sends[transfer.key] + 1) if flow else at
            yield wire.event(wire.INSTANT, track, at, "receive", "message", details, ends_flow=flow)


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
