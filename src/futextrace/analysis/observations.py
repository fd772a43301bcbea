"""A bounded store of one recorder's events: all that a diagnosis or a keyframe needs."""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from futextrace.model import events as ev

E = TypeVar("E", bound=ev.Event)

_RECENT_SAMPLES = 8  # kept in a row; older ones are thinned out
_SAMPLES = 16
_PROFILE_SAMPLES = 400
_LONG_WAITS = 16
_ENDED_PROCESSES = 128
_ENDED_THREADS = 64
_HISTORY_ENTRIES = 4096
_BLIND_SPOTS = 64


def _remember(table: dict[Any, E], key: Hashable, event: E, limit: int) -> None:
    """Keep the `limit` entries that changed last."""
    table.pop(key, None)
    table[key] = event
    if len(table) > limit:
        del table[next(iter(table))]


def _settled(earlier: ev.ProcessSample, later: ev.ProcessSample) -> int:
    """How many threads slept from one sample to the other."""
    sleeps = {(thread.tid, thread.sleeps) for thread in earlier.threads}
    return sum((thread.tid, thread.sleeps) in sleeps for thread in later.threads)


@dataclass(slots=True)
class ProcessRecord:
    pid: int
    info: ev.ProcessInfo | None = None
    exit: ev.Exited | None = None
    samples: list[ev.ProcessSample] = field(default_factory=list)
    profile: list[ev.RunningStack] = field(default_factory=list)
    long_waits: list[ev.LongWait] = field(default_factory=list)
    spawns: dict[int, ev.Spawned] = field(default_factory=dict)
    thread_exits: dict[int, ev.Exited] = field(default_factory=dict)
    activity: dict[int, ev.Activity] = field(default_factory=dict)
    wakeups: dict[tuple[int, int, int, bool], ev.Wakeups] = field(default_factory=dict)
    traffic: dict[tuple[int, int], ev.Traffic] = field(default_factory=dict)
    raised: dict[int | None, ev.Raised] = field(default_factory=dict)  # by tid
    left_out: int = 0  # idle threads that `grouping` has taken from its samples
    _settled_at: dict[float, int] = field(default_factory=dict)

    def add(self, event: ev.Event) -> None:
        match event:
            case ev.ProcessSample():
                self._add_sample(event)
            case ev.RunningStack():
                self.profile.append(event)
                del self.profile[:-_PROFILE_SAMPLES]
            case ev.LongWait():
                self.long_waits.append(event)
                del self.long_waits[:-_LONG_WAITS]
            case ev.Activity():
                _remember(self.activity, event.tid, event, _HISTORY_ENTRIES)
            case ev.Wakeups():
                site = (event.tid, event.stack_pointer, event.waker, event.timed)
                _remember(self.wakeups, site, event, _HISTORY_ENTRIES)
            case ev.Traffic():
                _remember(self.traffic, (event.tid, event.inode), event, _HISTORY_ENTRIES)
            case ev.Raised():
                _remember(self.raised, event.tid, event, _ENDED_THREADS)
            case ev.ProcessInfo():
                self.info = event
            case ev.Spawned():
                self.thread_exits.pop(event.tid, None)
                _remember(self.spawns, event.tid, event, _HISTORY_ENTRIES)
            case ev.Executed():
                self.samples.clear()
                self.profile.clear()
                self.wakeups.clear()
            case ev.Exited(tid=None):
                # The probes and the sampler may both report it: keep the one that knows how.
                if self.exit is None or self.exit.status is self.exit.signal is None:
                    self.exit = event
                del self.samples[:-1]
                self.profile.clear()
            case ev.Exited(tid=int(tid)):
                _remember(self.thread_exits, tid, event, _ENDED_THREADS)
                if tid != self.pid:
                    self.spawns.pop(tid, None)

    def forget_stillness(self) -> None:
        """Time for which everything was suspended is not time without progress."""
        if self.exit is None:
            self.samples.clear()
            self.activity.clear()

    def _add_sample(self, sample: ev.ProcessSample) -> None:
        if self.samples and sample.t <= self.samples[-1].t:
            return
        if self.samples and sample.files == self.samples[-1].files:  # there can be thousands
            sample = replace(sample, files=self.samples[-1].files)
        self.samples.append(sample)
        if len(self.samples) > _SAMPLES:
            self._thin_samples(sample.t)
            self._forget_ended(sample)

    def _thin_samples(self, now: float) -> None:
        """Drop the old sample that says least, sparing those at which threads came to rest."""
        samples = self.samples
        known = self._settled_at
        self._settled_at = settled = {
            a.t: known[a.t] if a.t in known else _settled(a, b)
            for a, b in itertools.pairwise(samples)
        }

        def worth(index: int) -> float:
            before, this, after = (sample.t for sample in samples[index - 1 : index + 2])
            onset = settled[this] > settled[before] and settled[this] >= settled[samples[-2].t]
            return (after - before) / (now - before) * (100 if onset else 1)

        del samples[min(range(1, len(samples) - _RECENT_SAMPLES), key=worth)]

    def _forget_ended(self, sample: ev.ProcessSample) -> None:
        """Drop the history of threads and sockets that went some samples ago."""
        horizon = self.samples[-_RECENT_SAMPLES].t
        tids = {thread.tid for thread in sample.threads}
        inodes = {socket.inode for socket in sample.sockets}
        self.activity = {k: e for k, e in self.activity.items() if k in tids or e.t > horizon}
        self.wakeups = {k: e for k, e in self.wakeups.items() if e.tid in tids or e.t > horizon}
        self.traffic = {k: e for k, e in self.traffic.items() if e.inode in inodes or e.t > horizon}

    def events(self) -> Iterator[ev.Event]:
        if self.pid in self.spawns:
            yield self.spawns[self.pid]  # first, since it starts a new process
        if self.info:
            yield self.info
        yield from (spawn for tid, spawn in self.spawns.items() if tid != self.pid)
        for table in (self.thread_exits, self.activity, self.wakeups, self.traffic, self.raised):
            yield from table.values()
        yield from (*self.samples, *self.profile, *self.long_waits)
        if self.exit:
            yield self.exit


_PER_PROCESS = (
    ev.ProcessSample,
    ev.RunningStack,
    ev.LongWait,
    ev.Activity,
    ev.Wakeups,
    ev.Traffic,
    ev.ProcessInfo,
    ev.Spawned,
    ev.Executed,
    ev.Exited,
    ev.Raised,
)


class Observations:
    """Feed it one recorder's events in order."""

    def __init__(self, offset: float | None = None, events: Iterable[ev.Event] = ()) -> None:
        self.started: ev.Started | None = None
        self.now = 0.0
        self.last_round = 0.0
        self.dropped = 0
        self.processes: dict[int, ProcessRecord] = {}
        self.blind_spots: dict[str, ev.BlindSpot] = {}
        self.dumps: list[ev.RankDump] = []
        self.problems: tuple[str, ...] = ()  # with the file, set by whoever reads it
        self.resumed: float | None = None  # when the job or the recorder was last seen paused
        # The first and the latest sample of the --progress file as it is now.
        self.progress: tuple[ev.ProgressSample, ev.ProgressSample] | None = None
        self._offset = offset
        self._ended: deque[ProcessRecord] = deque()
        self._latest: dict[type[ev.Event], dict[Hashable, Any]] = {}
        for event in events:
            self.add(event)

    @property
    def offset(self) -> float:
        """Add this to a time to get seconds since the start of the job's recording."""
        if self._offset is not None:
            return self._offset
        return -self.started.t if self.started else 0.0

    @offset.setter
    def offset(self, offset: float) -> None:
        self._offset = offset

    def add(self, event: ev.Event) -> None:
        self.now = max(self.now, event.t)
        if isinstance(event, ev.Resumed):
            self.resumed, self.progress = event.t, None
            for each in self.processes.values():
                each.forget_stillness()
        elif isinstance(event, ev.ProgressSample):
            first = self.progress[0] if self.progress else event
            unchanged = (first.size, first.modified) == (event.size, event.modified)
            self.progress = first if unchanged else event, event
        elif isinstance(event, _PER_PROCESS):
            record = self._record_for(event.pid, event)
            was_alive = record.exit is None
            record.add(event)
            if isinstance(event, ev.ProcessSample):
                self.last_round = max(self.last_round, event.t)
                self._note_pause(event, record)
            elif was_alive and record.exit:
                self._retire(record)
        elif isinstance(event, ev.Started):
            self.started = event
        elif isinstance(event, ev.RankDump):
            self.dumps.append(event)
        elif isinstance(event, ev.Dropped):
            self.dropped = max(self.dropped, event.count)
        elif isinstance(event, ev.BlindSpot):
            _remember(self.blind_spots, event.text, event, _BLIND_SPOTS)
        else:
            _remember(
                self._latest.setdefault(type(event), {}), _key(event), event, _HISTORY_ENTRIES
            )

    def latest(self, kind: type[E]) -> list[E]:
        """The newest event for each `key()`, of a type that has no store of its own."""
        return list(self._latest.get(kind, {}).values())

    def keyframe(self) -> list[ev.Event]:
        """Events that rebuild this store, so that everything before them can be dropped."""
        events: list[ev.Event] = [self.started] if self.started else []
        if self.resumed is not None:
            events.append(ev.Resumed(self.resumed))
        for record in self.processes.values():
            events += record.events()
        events += (*(self.progress or ()), *self.dumps)
        events += self.blind_spots.values()
        for table in self._latest.values():
            events += table.values()
        if self.dropped:
            events.append(ev.Dropped(self.now, self.dropped))
        return events

    def _note_pause(self, sample: ev.ProcessSample, record: ProcessRecord) -> None:
        if record.info and not record.info.in_job:
            return
        # A stop wakes every thread and so resets its age, but a freezer need not.
        if sample.frozen:
            self.resumed = max(self.resumed or sample.t, sample.t)
        if sample.frozen or any(thread.state in "Tt" for thread in sample.threads[:1]):
            self.progress = None

    def _record_for(self, pid: int, event: ev.Event) -> ProcessRecord:
        record = self.processes.get(pid)
        if record is None or _is_another_process(record, event):
            record = self.processes[pid] = ProcessRecord(pid)
        return record

    def _retire(self, record: ProcessRecord) -> None:
        # A rank that has gone explains a hang however many helpers have come and gone since.
        if record.info and record.info.rank is not None and len(self._ended) < _ENDED_PROCESSES:
            return
        self._ended.append(record)
        if len(self._ended) > _ENDED_PROCESSES:
            oldest = self._ended.popleft()
            if self.processes.get(oldest.pid) is oldest:
                del self.processes[oldest.pid]


def _is_another_process(record: ProcessRecord, event: ev.Event) -> bool:
    """Whether the event shows that the pid has been reused."""
    if isinstance(event, ev.Spawned):
        return event.tid == event.pid and record.exit is not None and record.exit.t < event.t
    if isinstance(event, ev.ProcessInfo):
        return record.info is not None and record.info.started != event.started
    return False


def _key(event: ev.Event) -> Hashable:
    if isinstance(event, ev.CondvarUse):
        return event.pid, event.address
    key = getattr(event, "key", None)
    if callable(key):
        value: Hashable = key()
        return value
    return getattr(event, "pid", None), getattr(event, "tid", None)
