"""Diagnoses recordings at a chosen moment, or at the moment that tells most."""

from collections.abc import Sequence

from msgspec.structs import replace

from futextrace.analysis.diagnosis import diagnose
from futextrace.analysis.observations import Observations
from futextrace.analysis.wording import ending
from futextrace.model.events import Exited
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot

_ONE_ENDING = 1.0  # exits closer together than this have one cause
_ENDINGS_TRIED = 4
_CLEAN_UP = 15.0  # an interrupted job may take this long to unwind before it exits
_INSTANT = 1e-6


def _observe(recording: Recording, moment: float) -> Observations:
    observed = Observations(recording.offset, recording.events_for(max(moment, recording.begin)))
    observed.started = observed.started or recording.started
    observed.problems = tuple(recording.problems)
    return observed


class Cursor:
    """Times are seconds since the start of the job's recording."""

    def __init__(self, recordings: Sequence[Recording], hang_after: float | None = None) -> None:
        self._recordings = recordings
        self._hang_after = hang_after

    @property
    def begin(self) -> float:
        return min(recording.begin + recording.offset for recording in self._recordings)

    @property
    def end(self) -> float:
        return max(recording.end + recording.offset for recording in self._recordings)

    def observe(self, at: float) -> list[Observations]:
        # Adding the offset and taking it off again must not lose the last event to rounding.
        return [_observe(r, at - r.offset + _INSTANT / 10) for r in self._recordings]

    def seek(self, at: float) -> Snapshot:
        at = min(max(at, self.begin), self.end)
        return replace(diagnose(self.observe(at), self._hang_after), at=at)


def final_snapshot(recordings: Sequence[Recording], hang_after: float | None = None) -> Snapshot:
    """The job at the end of its recording or, if it hung and was then ended, while it hung."""
    cursor = Cursor(recordings, hang_after)
    observed = cursor.observe(cursor.end)
    chosen = diagnose(observed, hang_after)
    exits = sorted(
        (
            (record.exit.t + source.offset, host, record.exit)
            for source in observed
            if source.started and (host := source.started.host) is not None
            for record in source.processes.values()
            if record.exit and record.info
        ),
        key=lambda item: item[0],
    )
    del observed  # thousands of ranks must not be in memory twice
    endings: list[list[tuple[float, str, Exited]]] = []
    for item in exits:
        if not endings or item[0] - endings[-1][-1][0] > _ONE_ENDING:
            endings.append([])
        endings[-1].append(item)
    violent = [each for each in endings if any(exit.status != 0 for _, _, exit in each)]
    for each in reversed(violent[-_ENDINGS_TRIED:]):
        if earlier := _before_ending(cursor, each, chosen):
            chosen = earlier
    return chosen


def _before_ending(
    cursor: Cursor, exits: list[tuple[float, str, Exited]], later: Snapshot
) -> Snapshot | None:
    """The job just before these processes went, if one of them was stuck then."""
    at, _, first = next(item for item in exits if item[2].status != 0)
    gone = {(host, exit.pid) for _, host, exit in exits}
    job_is_over = not any(process.in_job and not process.ended for process in later.processes)
    # One worker's death long ago need not be examined in a job that has since gone on working.
    for lead in (_INSTANT, 2.0, 5.0, _CLEAN_UP) if job_is_over else (_INSTANT,):
        for moment in dict.fromkeys((at - lead, exits[0][0] - lead)):
            if moment < cursor.begin:
                continue
            snapshot = cursor.seek(moment)
            if _was_stuck(snapshot, gone, later, just_before=lead == _INSTANT):
                names = {p.pid: p.name for p in snapshot.processes}
                how = f"{names.get(first.pid, 'process')} {first.pid} {ending(first)} at {at:.1f} s"
                return replace(snapshot, ending=f"{how}; this is the job as it was before that.")
    return None


def _was_stuck(
    snapshot: Snapshot, gone: set[tuple[str, int]], later: Snapshot, just_before: bool
) -> bool:
    # A stall that ended in death is worth showing too, if there is nothing else to show.
    stalled = just_before and snapshot.verdict in ("stalled", "busy") and not later.threads
    if snapshot.verdict != "hung" and not stalled:
        return False
    finding = snapshot.findings[0]
    stuck = (snapshot.threads[id] for id in (*finding.culprits, *finding.victims))
    return any((thread.host.partition("~")[0], thread.pid) in gone for thread in stuck)
