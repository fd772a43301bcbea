"""Builds the timeline: for each thread, when it moved and when it waited.

Samples say what a thread did between two looks. The probes' long waits have exact ends, so they
are laid over the stretches in which the samples only show that something changed.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from futextrace.analysis.progress import counters_moved
from futextrace.model.events import (
    Activity,
    Event,
    Executed,
    Exited,
    LongWait,
    ProcessInfo,
    ProcessSample,
    Spawned,
)
from futextrace.model.recording import Recording
from futextrace.model.state import ThreadSample
from futextrace.model.timeline import Lane, Phase, State, Timeline

MAX_LANES = 4000
MAX_PHASES = 160  # for each lane and source
SHORTEST_WAIT = 0.25  # seconds; shorter waits are part of moving
QUIET_SHARE = 0.02  # of a core: at most this much is a timer's bookkeeping
COMPUTING_SHARE = 0.2  # low, because a thread that never sleeps may be sharing its core

_at = attrgetter("at")


def build_timeline(recordings: Sequence[Recording]) -> Timeline:
    """Read every event of the recordings."""
    builder = TimelineBuilder(len(recordings))
    for _ in builder.read(recordings):
        pass
    return builder.timeline()


class TimelineBuilder:
    """Grows a timeline of bounded size. `timeline()` is cheap enough to call at any time."""

    def __init__(self, recorders: int = 1) -> None:
        self._room = max(2, MAX_LANES // max(1, recorders))
        self._parts: list[RecorderLanes] = []

    def recorder(
        self, host: str, offset: float, begin: float, end: float = math.inf
    ) -> "RecorderLanes":
        """Where one recorder's events go. `begin` and `end` are on its clock."""
        self._parts.append(RecorderLanes(host, offset, begin, end, self._room))
        return self._parts[-1]

    def read(self, recordings: Sequence[Recording]) -> Iterator[float]:
        """Add whole recordings, yielding the share that is done after each event."""
        for index, recording in enumerate(recordings):
            part = self.recorder(
                recording.started.host, recording.offset, recording.begin, recording.end
            )
            length = max(recording.end - recording.begin, 1e-9)
            for event in recording.events():
                part.add(event)
                yield (index + min(1.0, (part.end - part.begin) / length)) / len(recordings)

    def timeline(self) -> Timeline:
        # Two recorders may have read the same process; a lane's id must stay unique.
        lanes = {lane.id: lane for part in self._parts for lane in part.lanes()}
        return Timeline(
            begin=min((part.begin for part in self._parts), default=0.0),
            end=max((part.end for part in self._parts), default=0.0),
            lanes=tuple(sorted(lanes.values(), key=_order)),
            omitted=sum(part.omitted for part in self._parts),
        )


def _order(lane: Lane) -> tuple[bool, int, str, int, int]:
    return lane.rank is None, lane.rank or 0, lane.host, lane.pid, lane.tid or 0


class RecorderLanes:
    """The lanes of one recorder."""

    def __init__(self, host: str, offset: float, begin: float, end: float, room: int) -> None:
        self.begin = self.end = begin + offset
        self._limit = end + offset
        self._host = host
        self._offset = offset
        self._room = room
        self._alive: dict[int, dict[int, _History]] = {}
        self._living = 0
        self._ended: dict[tuple[int, int], _History] = {}  # oldest first
        self._infos: dict[int, ProcessInfo] = {}
        self._dropped = 0
        self._refused: dict[int, int] = {}  # by pid, as of its latest sample

    @property
    def omitted(self) -> int:
        return self._dropped + sum(self._refused.values())

    def lanes(self) -> list[Lane]:
        alive = (history for threads in self._alive.values() for history in threads.values())
        return [history.lane(self._host) for history in (*self._ended.values(), *alive)]

    def add(self, event: Event) -> None:
        now = self._time(event.t)
        self.end = max(self.end, now)
        if isinstance(event, ProcessSample):
            self._add_sample(event, now)
        elif isinstance(event, Activity):
            if history := self._alive.get(event.pid, {}).get(event.tid):
                since = event.waiting_since
                history.add_activity(event, now, None if since is None else self._time(since))
        elif isinstance(event, LongWait):
            if history := self._alive.get(event.pid, {}).get(event.tid):
                wait = event.wait
                history.add_wait(self._time(wait.began), self._time(wait.ended), wait.syscall)
        elif isinstance(event, Spawned):
            self._history(event.pid, event.tid, now)
        elif isinstance(event, Exited):
            self._end(event.pid, event.tid, now, event.name)
        elif isinstance(event, Executed):
            for tid in set(self._alive.get(event.pid, ())) - {event.pid}:
                self._end(event.pid, tid, now)
        elif isinstance(event, ProcessInfo):
            self._infos[event.pid] = event
            for history in self._alive.get(event.pid, {}).values():
                history.describe(event)

    def _time(self, t: float) -> float:
        # A keyframe repeats events from before the part of a trace that was kept, and a
        # crafted trace can name any time at all.
        return min(self._limit, max(self.begin, t + self._offset))

    def _add_sample(self, event: ProcessSample, now: float) -> None:
        living = {thread.tid: thread for thread in event.threads if thread.state != "Z"}
        for tid, history in list(self._alive.get(event.pid, {}).items()):
            thread, before = living.get(tid), history.sample
            if before and (thread is None or thread.started != before.started):
                self._end(event.pid, tid, now)
        refused = 0
        for tid, thread in living.items():
            if found := self._history(event.pid, tid, now):
                found.add_sample(thread, now)
            else:
                refused += 1
        self._refused[event.pid] = refused

    def _history(self, pid: int, tid: int, now: float) -> "_History | None":
        if found := self._alive.get(pid, {}).get(tid):
            return found
        self._ended.pop((pid, tid), None)
        if self._living + len(self._ended) >= self._room:
            if not self._ended:
                return None
            del self._ended[next(iter(self._ended))]
            self._dropped += 1
        history = self._alive.setdefault(pid, {})[tid] = _History(pid, tid, now)
        self._living += 1
        if pid in self._infos:
            history.describe(self._infos[pid])
        return history

    def _end(self, pid: int, tid: int | None, now: float, name: str | None = None) -> None:
        threads = self._alive.get(pid, {})
        for each in list(threads) if tid is None else [tid]:
            if history := threads.pop(each, None):
                history.end(now, name)
                self._living -= 1
                self._ended[pid, each] = history
        if not threads:
            self._alive.pop(pid, None)
        if tid is None:
            self._infos.pop(pid, None)
            self._dropped += self._refused.pop(pid, 0)


class _History:
    """One thread's lane as it grows."""

    def __init__(self, pid: int, tid: int, now: float) -> None:
        self.sample: ThreadSample | None = None
        self._pid, self._tid = pid, tid
        self._name = self._process_name = ""
        self._rank: int | None = None
        self._sampled = self._counted = self._progressed = now
        self._activity: Activity | None = None
        self._phases = [Phase(now, "moving")]
        self._waits: list[tuple[float, float, str]] = []
        self._waiting_since: float | None = None
        self._ended: float | None = None
        self._lane: Lane | None = None

    def describe(self, info: ProcessInfo) -> None:
        self._process_name, self._rank, self._lane = info.name, info.rank, None

    def end(self, now: float, name: str | None) -> None:
        self._ended, self._lane = max(now, self._phases[-1].at), None
        self._name = self._name or name or ""

    def add_sample(self, thread: ThreadSample, now: float) -> None:
        if thread.name != self._name:
            self._name, self._lane = thread.name, None
        if self.sample and now > self._sampled:
            state = _state_between(self.sample, thread, now - self._sampled)
            if state == "ticking" and self._progressed > self._sampled:
                state = "moving"
            waited = state in ("waiting", "ticking")
            self._set(Phase(self._sampled, state, _label(thread) if waited else None))
        self.sample, self._sampled = thread, max(now, self._sampled)

    def add_activity(self, activity: Activity, now: float, waiting_since: float | None) -> None:
        before, self._activity = self._activity, activity
        if before and (activity.woken, activity.wakes) != (before.woken, before.wakes):
            wait = self.sample.wait if self.sample else None
            if not (wait and wait.restless):
                self._progressed = now
                self._set(Phase(max(self._counted, self._sampled), "moving"))
        self._counted = now
        if waiting_since != self._waiting_since:
            self._waiting_since, self._lane = waiting_since, None

    def add_wait(self, began: float, ended: float, syscall: str) -> None:
        if self._waiting_since is not None and self._waiting_since < ended:
            self._waiting_since, self._lane = None, None
        began = max(began, self._waits[-1][1]) if self._waits else began
        if ended - began < SHORTEST_WAIT:
            return
        seen = self.sample if began <= self._sampled <= ended else None
        self._waits.append((began, ended, (seen and _label(seen)) or syscall))
        if len(self._waits) > MAX_PHASES:
            longest = sorted(self._waits, key=lambda wait: wait[0] - wait[1])
            self._waits = sorted(longest[: MAX_PHASES // 2])
        self._lane = None

    def _set(self, phase: Phase) -> None:
        """From `phase.at` on, this is the state."""
        phases = self._phases
        last = phases[-1]
        if last.at <= phase.at and (last.state, last.label) == (phase.state, phase.label):
            return
        while phases and phases[-1].at >= phase.at:
            phases.pop()
        _append(phases, phase)
        if len(phases) > MAX_PHASES:
            self._phases = _coarser(phases)
        self._lane = None

    def lane(self, host: str) -> Lane:
        if self._lane is None:
            self._lane = Lane(
                id=f"{host}/{self._pid}/{self._tid}",
                host=host,
                pid=self._pid,
                tid=self._tid,
                name=self._name,
                process_name=self._process_name or self._name,
                rank=self._rank,
                phases=self._overlaid(),
                ended=self._ended,
            )
        return self._lane

    def _overlaid(self) -> tuple[Phase, ...]:
        """The sampled phases, with the probes' waits where the samples saw only movement."""
        exact: list[Phase] = []
        for began, ended, syscall in self._waits:
            exact += [Phase(began, "waiting", syscall), Phase(ended, "moving")]
        since = self._waiting_since
        if since is not None and self._counted - since >= SHORTEST_WAIT:
            label = _label(self.sample) if self.sample and self._sampled >= since else None
            exact.append(Phase(max(since, exact[-1].at) if exact else since, "waiting", label))
        first = self._phases[0].at
        merged: list[Phase] = []
        for at in sorted({max(first, phase.at) for phase in (*self._phases, *exact)}):
            if self._ended is not None and at > self._ended:
                break
            phase = self._phases[bisect_right(self._phases, at, key=_at) - 1]
            if phase.state == "moving" and (index := bisect_right(exact, at, key=_at)):
                phase = exact[index - 1]
            _append(merged, Phase(at, phase.state, phase.label))
        return tuple(merged)


def _append(phases: list[Phase], phase: Phase) -> None:
    if not phases or (phases[-1].state, phases[-1].label) != (phase.state, phase.label):
        phases.append(phase)


def _coarser(phases: list[Phase]) -> list[Phase]:
    """At most half as many phases: the short ones become movement, and the latest stay."""
    old, latest = phases[:-8], phases[-8:]
    by_length = sorted(range(len(old)), key=lambda index: phases[index].at - phases[index + 1].at)
    kept = set(by_length[: MAX_PHASES // 5])
    result: list[Phase] = []
    for index, phase in enumerate(old):
        _append(result, phase if index in kept else Phase(phase.at, "moving"))
    for phase in latest:
        _append(result, phase)
    return result


def _label(thread: ThreadSample) -> str | None:
    return thread.wait.label if thread.wait else thread.syscall


def _state_between(before: ThreadSample, after: ThreadSample, seconds: float) -> State:
    if before.state in "Tt" and after.state in "Tt":
        return "stopped"
    share = (after.cpu - before.cpu) / seconds
    slept = after.sleeps != before.sleeps
    worked = counters_moved(before, after)
    old, new = before.wait, after.wait
    same_wait = old and new and (old.key, old.version) == (new.key, new.version)
    if same_wait and new and new.restless:
        return "waiting"
    if not slept and not worked:
        asleep = before.state != "R" and after.state != "R"
        if asleep:
            return "waiting"
        return "computing" if share >= COMPUTING_SHARE or before.state == after.state else "moving"
    on_a_timer = new and (new.timeout is not None or new.nature == "sleep")
    if on_a_timer and before.stack == after.stack and share <= QUIET_SHARE and not worked:
        return "ticking"
    return "moving"
