"""The one way from events to a snapshot: now, at a chosen moment, or at the one that tells most."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from futextrace.analysis.grouping import Grouping
from futextrace.analysis.observations import Observations
from futextrace.analysis.verdict import judge_job
from futextrace.model.events import Event, Exited, Started
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot
from futextrace.model.work import announce, counted
from futextrace.render.explain.snapshot import snapshot_of
from futextrace.render.explain.wording import ending

_ONE_ENDING = 1.0  # exits closer together than this have one cause
_ENDINGS_TRIED = 4
_CLEAN_UP_TIMES = (2.0, 5.0, 15.0)  # an interrupted job may unwind for this long before it exits
_RECOVERED_AFTER = 30.0
_INSTANT = 1e-6
_GROUPED_FROM = 32  # recordings


def diagnose(observed: Sequence[Observations], hang_after: float | None = None) -> Snapshot:
    """`hang_after` overrides the one that the job was recorded with."""
    announce("finding the cause")
    return replace(snapshot_of(judge_job(observed, hang_after)), denied=_is_denied(observed))


def _diagnose_grouped(
    observed: Sequence[Observations], grouping: Grouping, hang_after: float | None
) -> Snapshot | None:
    """None if the threads that were left out may matter after all."""
    announce("finding the cause")
    judgement = judge_job(observed, hang_after)
    if not grouping.is_exact(judgement):
        return None
    examples = grouping.examples(judgement.graph.job)
    snapshot = snapshot_of(judgement, sum(examples.values()))
    for thread, others in examples.items():
        snapshot.threads[thread.id] = replace(snapshot.threads[thread.id], unread=others)
    return replace(snapshot, denied=_is_denied(observed))


def _is_denied(observed: Sequence[Observations]) -> bool:
    latest = [
        record.samples[-1]
        for source in observed
        for record in source.processes.values()
        if record.samples and record.info and record.info.in_job
    ]
    return bool(latest) and all(sample.denied for sample in latest)


class _WithCode:
    """A recording, as if it had been made with more of --code."""

    def __init__(self, recording: Recording, code: Sequence[str]) -> None:
        self._recording = recording
        merged = tuple(dict.fromkeys((*recording.started.code, *code)))
        self.started = replace(recording.started, code=merged)
        self.begin, self.end, self.offset = recording.begin, recording.end, recording.offset

    @property
    def problems(self) -> Sequence[str]:
        return self._recording.problems

    def events(self) -> Iterator[Event]:
        return map(self._amended, self._recording.events())

    def events_for(self, moment: float) -> Iterator[Event]:
        return map(self._amended, self._recording.events_for(moment))

    def _amended(self, event: Event) -> Event:
        return self.started if isinstance(event, Started) else event


def with_code(recordings: Sequence[Recording], code: Sequence[str]) -> Sequence[Recording]:
    """Add to the folders and packages that were recorded as the user's code."""
    return [_WithCode(recording, code) for recording in recordings] if code else recordings


def _observe(recording: Recording, moment: float) -> Observations:
    observed = Observations(recording.offset, recording.events_for(max(moment, recording.begin)))
    observed.started = observed.started or recording.started
    observed.problems = tuple(recording.problems)
    return observed


class Cursor:
    """Times are seconds since the start of the job's recording."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        hang_after: float | None = None,
        *,
        brief: bool = False,
    ) -> None:
        """`brief` lets a large job's idle library threads be counted instead of listed."""
        self._recordings = recordings
        self._hang_after = hang_after
        self._groups = brief and len(recordings) >= _GROUPED_FROM

    @property
    def begin(self) -> float:
        return min(recording.begin + recording.offset for recording in self._recordings)

    @property
    def end(self) -> float:
        return max(recording.end + recording.offset for recording in self._recordings)

    def observe(self, at: float, grouping: Grouping | None = None) -> list[Observations]:
        observed = []
        for recording in counted(self._recordings, "reading traces"):
            # Adding the offset and taking it off again must not lose the last event to rounding.
            observed.append(_observe(recording, at - recording.offset + _INSTANT / 10))
            if grouping:
                grouping.add(observed[-1])
        return observed

    def examine(self, at: float) -> tuple[list[Observations], Snapshot]:
        if self._groups:
            observed = self.observe(at, grouping := Grouping())
            if snapshot := _diagnose_grouped(observed, grouping, self._hang_after):
                return observed, snapshot
        observed = self.observe(at)
        return observed, diagnose(observed, self._hang_after)

    def seek(self, at: float) -> Snapshot:
        at = min(max(at, self.begin), self.end)
        return replace(self.examine(at)[1], at=at)


class _Exit(NamedTuple):
    at: float
    last_seen: float
    host: str
    event: Exited


def final_snapshot(
    recordings: Sequence[Recording], hang_after: float | None = None, *, brief: bool = False
) -> Snapshot:
    """The job at the end of its recording or, if it hung and was then ended, while it hung."""
    cursor = Cursor(recordings, hang_after, brief=brief)
    observed, chosen = cursor.examine(cursor.end)
    endings = _violent_endings(observed)
    del observed  # thousands of ranks must not be in memory twice
    for exits in reversed(endings[-_ENDINGS_TRIED:]):
        chosen = _before_ending(cursor, exits, chosen) or chosen
    return chosen


def _violent_endings(observed: Sequence[Observations]) -> list[list[_Exit]]:
    """Runs of exits that came together, of which one at least was not a clean one."""
    exits = [
        _Exit(
            record.exit.t + source.offset,
            record.samples[-1].t + source.offset,
            source.started.host,
            record.exit,
        )
        for source in observed
        for record in source.processes.values()
        if source.started and record.exit and record.samples
    ]
    endings: list[list[_Exit]] = []
    for exit in sorted(exits, key=lambda exit: exit.at):
        if not endings or exit.at - endings[-1][-1].at > _ONE_ENDING:
            endings.append([])
        endings[-1].append(exit)
    return [each for each in endings if any(exit.event.status != 0 for exit in each)]


def _before_ending(cursor: Cursor, exits: list[_Exit], later: Snapshot) -> Snapshot | None:
    """The job just before these processes went, if one of them was stuck then."""
    first = next(exit for exit in exits if exit.event.status != 0)
    gone = {(exit.host, exit.event.pid): exit for exit in exits}
    job_is_over = not any(process.in_job and not process.ended for process in later.processes)
    if not job_is_over and _has_moved_on(later, first):
        return None
    # What ends a job wakes its threads first, so its last sample may say more than its last moment.
    just_before = [first.at - _INSTANT, first.last_seen, exits[0].at - _INSTANT]
    # One worker's death need not be examined further in a job that has gone on since.
    earlier = [first.at - lead for lead in _CLEAN_UP_TIMES] if job_is_over else []
    stall = None
    for moment in dict.fromkeys((*just_before, *earlier)):
        if moment < cursor.begin:
            continue
        snapshot = cursor.seek(moment)
        exit = _exit_of_the_stuck(snapshot, gone)
        if exit and snapshot.verdict == "hung":
            return _with_ending(snapshot, exit)
        # A stall that ended in death is worth showing too, if there is nothing else to show.
        if exit and job_is_over and moment in just_before and snapshot.verdict != "running":
            stall = stall or _with_ending(snapshot, exit)
    return stall


def _has_moved_on(later: Snapshot, exit: _Exit) -> bool:
    """It has gone back to work since, or has a hang of its own that no death can explain."""
    if later.verdict == "running":
        return later.at - exit.at > _RECOVERED_AFTER
    return later.verdict == "hung" and not later.ending and later.findings[0].kind == "deadlock"


def _exit_of_the_stuck(snapshot: Snapshot, gone: dict[tuple[str, int], _Exit]) -> _Exit | None:
    for finding in snapshot.findings[:1]:
        stuck = (snapshot.threads[id] for id in (*finding.culprits, *finding.victims))
        found = filter(None, (gone.get((t.host.partition("~")[0], t.pid)) for t in stuck))
        return min(found, key=lambda exit: (exit.event.status == 0, exit.at), default=None)
    return None


def _with_ending(snapshot: Snapshot, exit: _Exit) -> Snapshot:
    pid = exit.event.pid
    name = next((process.name for process in snapshot.processes if process.pid == pid), "process")
    how = f"{name} {pid} {ending(exit.event)} at {exit.at:.1f} s"
    return replace(snapshot, ending=f"{how}; this is the job as it was before that.")
