"""The recorders of one run, judged as one job.

A recorder that is silent, stopped or not there yet may hide a rank that advances. Its old samples
are left out, and while there is such a gap elapsed time makes no hang of anything.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from futextrace.analysis.job import Job
from futextrace.analysis.parallel.launches import launches
from futextrace.diagnosis import Cursor, diagnose, final_snapshot
from futextrace.model.errors import TraceError
from futextrace.model.events import BlindSpot, ProgressSample
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot, Suspect
from futextrace.monitor.cluster.folder import SILENT_AFTER, Feed, Folder
from futextrace.record.progress import ProgressFile
from futextrace.trace.reader import open_trace

_POLL = 0.25
_BUSY_SHARE = 0.25  # of a core, at most, for a large job
_NEVER = 1e12  # as a --hang-after, it overrides the recorders' own
_PROGRESS_EVERY = 1.0
# For recorders that start late. The longer wait is for ranks that are known to be missing.
_ENDED_AFTER = (2.0, 15.0)


class JointView:
    """Call `update()` every `pause` seconds."""

    def __init__(self, folder: str, hang_after: float | None, progress: str | None = None) -> None:
        self.folder = Folder(folder)
        self.live: list[Feed] = []
        self.missing: list[Feed] = []  # their processes may be running, and are not seen
        self.lagging: set[Feed] = set()  # live, but left out until their next sample
        self.whole = False  # no recorder or rank is missing; known only under the verdict `hung`
        self.pause = _POLL
        self._hang_after = hang_after
        self._progress = ProgressFile(progress) if progress else None
        self._progress_due = self._progress_changed = 0.0
        self._counted_from: dict[Feed, float] = {}
        self._progress_state: ProgressSample | None = None
        self._progress_problem: list[str] = []
        self._failure: list[str] = []
        self._ended: list[Feed] = []
        self.snapshot = self._diagnose()

    @property
    def hang_after(self) -> float | None:
        recorded = (feed.started.hang_after for feed in self.folder.run)
        return self._hang_after or max(filter(None, recorded), default=None)

    @property
    def problems(self) -> list[str]:
        return [*self.folder.problems.values(), *self._progress_problem, *self._failure]

    @property
    def is_over(self) -> bool:
        """Silence is no end, as of a suspended job, unless a recorder finished after it began."""
        if self.live or not self.folder.run:
            return False
        run, now = self.folder.run, time.monotonic()
        last = max(run, key=lambda feed: feed.span[1])
        quiet = now - max(last.heard or 0, last.span[1])
        # One that was there before the watch began may be between two samples.
        may_write = any(not feed.stopped and now - feed.span[1] < SILENT_AFTER for feed in run)
        if may_write or not last.stopped or quiet < _ENDED_AFTER[0]:
            return False
        return quiet > _ENDED_AFTER[1] or not _has_unseen_ranks(self.folder.run)

    def update(self) -> bool:
        """True if there is a new diagnosis."""
        cpu = time.thread_time()
        grew, now = self.folder.refresh(), time.monotonic()
        live = [feed for feed in self.folder.run if feed.is_live(now)]
        changed = self._check_progress(now) or grew or live != self.live
        if changed:
            self._sort(live)
            self._failure = []
            try:
                self.snapshot = self._diagnose()
            except Exception as error:  # the next samples may do, and the old verdict must not stay
                self._failure = [f"the diagnosis failed, and is tried again: {error!r}"]
                self.snapshot = self._with_gaps(_unknown("The job could not be judged"), ())
        self.pause = max(_POLL, (time.thread_time() - cpu) * (1 / _BUSY_SHARE - 1))
        return changed

    def final(self) -> Snapshot:
        """Of a job that is over: as it was while it hung, if it was ended in a hang."""
        self.lagging = set()
        stopped = [feed for feed in self.folder.run if feed.stopped]
        silent = [feed for feed in self.missing if not feed.stopped]
        recordings = self.recordings(stopped)
        if not recordings:
            return self.snapshot
        is_timed = not (silent or self._progress or _has_unseen_ranks(stopped))
        snapshot = final_snapshot(recordings, self.hang_after if is_timed else _NEVER)
        return self._with_gaps(snapshot, silent)

    def at(self, moment: float) -> Snapshot:
        """The job at an earlier moment, read from the traces."""
        recordings = self.recordings(self.folder.run)
        if not recordings:
            return self.snapshot
        seen = [
            recording
            for recording in recordings
            if recording.end + recording.offset > moment - SILENT_AFTER
            or any(recording.started == feed.started for feed in self._ended)
        ]
        is_timed = len(seen) == len(recordings) and not self._progress
        return Cursor(seen or recordings, self.hang_after if is_timed else _NEVER).seek(moment)

    def recordings(self, feeds: Sequence[Feed]) -> list[Recording]:
        """Their traces as they are now, on the run's time axis."""
        found: list[Recording] = []
        offsets = self.offsets()
        for feed in feeds:
            try:
                recording = open_trace(feed.trace.path)
            except TraceError:
                continue  # it was removed, and what was read of it is still in `snapshot`
            recording.offset = offsets.get(feed, recording.offset)
            found.append(recording)
        return found

    def offsets(self) -> dict[Feed, float]:
        run, boots = self.folder.run, dict[str, float]()
        # The recorders of one boot share a clock, so their order of events is kept exactly.
        for feed in sorted(run, key=lambda feed: (feed.heard is None, feed.behind)):
            boots.setdefault(feed.started.boot_id or feed.name, feed.behind)
        behind = {feed: boots[feed.started.boot_id or feed.name] for feed in run}
        zero = min((feed.started.t + behind[feed] for feed in run), default=0.0)
        return {feed: behind[feed] - zero for feed in run}

    def close(self) -> None:
        if self._progress:
            self._progress.close()

    def _sort(self, live: list[Feed]) -> None:
        self.live, self._ended, self.missing = live, [], []
        covered, is_live = {each for feed in live for each in _running(feed)}, set(live)
        for feed in self.folder.run:
            if feed.stopped == "job ended":
                self._ended.append(feed)
            elif feed not in is_live and not (_running(feed) and _running(feed) <= covered):
                self.missing.append(feed)

    def _diagnose(self) -> Snapshot:
        self.whole, live, missing = False, self.live, self.missing
        snapshot = self._judge(live, _NEVER if missing else self.hang_after)
        lagging = self.lagging = _lagging(live, snapshot) if snapshot.verdict == "hung" else set()
        if lagging:
            snapshot = self._judge([feed for feed in live if feed not in lagging], _NEVER)
        elif snapshot.verdict == "hung" and not missing:
            self.whole = not _has_unseen_ranks([*live, *self._ended])
            snapshot = snapshot if self.whole else self._judge(live, _NEVER)
        return self._with_gaps(snapshot, missing)

    def _judge(self, live: Sequence[Feed], hang_after: float | None) -> Snapshot:
        if not live and (self.missing or not self._ended):
            return _unknown(f"No recorder is writing to {self.folder.path}")
        offsets = self.offsets()
        for feed in (*live, *self._ended):
            feed.observed.offset = offsets[feed]
        for feed in self._ended:
            feed.observed.progress = None  # its clock has stopped, and must not hold the others'
        for feed in live:
            if self._progress_state:
                self._pass_progress_to(feed, self._progress_state)
        return diagnose([feed.observed for feed in (*live, *self._ended)], hang_after)

    def _with_gaps(self, snapshot: Snapshot, missing: Sequence[Feed]) -> Snapshot:
        spots = self.problems
        for feed in sorted(self.lagging, key=lambda feed: feed.name)[:3]:
            spots.append(f"{feed.name} was left out, as its last sample is older than this wait")
        if self.folder.others and not self.folder.run:
            spots.append(
                "the traces here are of an earlier run, or have not grown yet;"
                " `futextrace report` reads them"
            )
        suspects = tuple(dict.fromkeys(map(_suspect, missing)))
        if suspects and snapshot.verdict == "idle":
            summary = "The processes in sight are waiting, perhaps for those that are not"
            snapshot = replace(snapshot, verdict="unknown", summary=summary)
        return replace(snapshot, blind_spots=(*spots, *snapshot.blind_spots), suspects=suspects)

    def _check_progress(self, now: float) -> bool:
        """True if the file has changed. Each recorder's rounds then count the time anew."""
        if self._progress is None or now < self._progress_due:
            return False
        self._progress.check()
        self._progress_due = time.monotonic() + _PROGRESS_EVERY
        sample, *problems = self._progress.events(0.0)
        assert isinstance(sample, ProgressSample)
        if sample == self._progress_state:
            return False
        self._progress_state = sample
        self._progress_problem = [each.text for each in problems if isinstance(each, BlindSpot)]
        self._progress_changed = time.monotonic()
        return True

    def _pass_progress_to(self, feed: Feed, state: ProgressSample) -> None:
        """Only time in which a recorder took samples of an unpaused job counts against it."""
        observed = feed.observed
        was_paused = observed.progress is None or feed not in self._counted_from
        since = self._counted_from[feed] = max(
            observed.last_round if was_paused else self._counted_from[feed],
            observed.resumed or 0.0,
            self._progress_changed - feed.behind,
        )
        until = max(since, observed.last_round)
        observed.progress = replace(state, t=since), replace(state, t=until)


def _unknown(summary: str) -> Snapshot:
    return Snapshot(0.0, "unknown", summary, "ptrace")


def _running(feed: Feed) -> set[tuple[str, int, int, int]]:
    space = feed.started.boot_id, feed.started.pid_namespace
    infos = (record.info for record in feed.observed.processes.values() if not record.exit)
    return {(*space, info.pid, info.started) for info in infos if info and info.in_job}


def _has_unseen_ranks(feeds: Sequence[Feed]) -> bool:
    return any(launch.unseen for launch in launches(Job([feed.observed for feed in feeds])))


def _lagging(live: Sequence[Feed], snapshot: Snapshot) -> set[Feed]:
    """Those last sampled before the others stood still. They may have gone on since."""
    first = snapshot.findings[0]
    if first.confidence == "proven" or not live:
        return set()
    since = max(feed.sampled_at for feed in live) - (first.still_for or 0)
    return {feed for feed in live if feed.sampled_at < since}


def _suspect(feed: Feed) -> Suspect:
    if feed.stopped:
        return Suspect(feed.started.host, "stopped", f"is no longer recorded in {feed.name}")
    return Suspect(feed.started.host, "silent", f"has written no recent sample to {feed.name}")
