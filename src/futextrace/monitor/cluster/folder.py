"""The traces in a folder: which belong to the present run, and how recent each one's news is.

Hosts' clocks may disagree, so a recorder's times are put on the watcher's own clock by when its
writes arrive. A run is a set of traces whose times overlap, and the present one is that which was
last seen to grow. An earlier run, as before a requeue, overlaps none of them.
"""

import math
import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property

from futextrace.analysis.observations import Observations
from futextrace.model.errors import FutextraceError, TraceError
from futextrace.model.events import Event, Stopped
from futextrace.trace.growing import GrowingTrace

SILENT_AFTER = 30.0  # seconds; a recorder samples more often, unless its job is very large
_REMEMBERED = 16  # arrivals: enough to find a prompt one, and few enough to follow a clock's drift
_CLOCKS_WITHIN = 300.0  # of the watcher's, for a trace that was never seen to grow


class Feed:
    """One recorder's trace."""

    def __init__(self, trace: GrowingTrace, *, appeared: bool) -> None:
        self.trace = trace
        self.started = trace.recording.started
        self.name = trace.recording.name
        self.appeared = appeared  # after the watch began
        self.end = trace.recording.end  # on the recorder's clock
        self.heard: float | None = None  # when a sample, or its last word, was last seen to arrive
        self.behind = 0.0  # add this to the recorder's clock to get the watcher's
        self._delays: deque[float] = deque(maxlen=_REMEMBERED)
        self._gaps: deque[float] = deque([0.0], maxlen=_REMEMBERED)

    @cached_property
    def observed(self) -> Observations:
        """Built on demand, since a folder may hold thousands of old traces."""
        recording = self.trace.recording
        observed = Observations(None, recording.events_for(recording.end))
        observed.started = observed.started or self.started
        return observed

    @property
    def stopped(self) -> str | None:
        return next((event.reason for event in self.observed.latest(Stopped)), None)

    @property
    def span(self) -> tuple[float, float]:
        return self.started.t + self.behind, self.end + self.behind

    @property
    def sampled_at(self) -> float:
        return self.observed.last_round + self.behind

    def is_live(self, now: float) -> bool:
        patience = max(SILENT_AFTER, 2 * max(self._gaps))
        return self.heard is not None and not self.stopped and now - self.heard < patience

    def take(self, events: Iterable[Event], reopened: GrowingTrace | None = None) -> None:
        before, was_stopped = self.observed.last_round, self.stopped
        if reopened:
            self.trace = reopened
            del self.observed
            self.end = max(self.end, reopened.recording.end)
        for event in events:
            self.observed.add(event)
            self.end = max(self.end, event.t)
        if self.observed.last_round <= before and self.stopped == was_stopped:
            return
        now = time.monotonic()
        # A large job is sampled seldom, and a network file system passes writes on in bursts.
        if self.heard is not None:
            self._gaps.append(min(now - self.heard, 2 * SILENT_AFTER))
        self.heard = now
        self._delays.append(now - self.end)
        self.behind = min(self._delays)


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.run: list[Feed] = []
        self.problems: dict[str, str] = {}  # by file
        self._feeds: dict[str, Feed] = {}
        self._refused: dict[str, tuple[int, int]] = {}  # with the size and time that they had
        self._first_listing = True
        try:
            os.scandir(path).close()
        except OSError as error:
            remedy = "Name the folder that `futextrace record -o` writes to, once it exists."
            raise FutextraceError(f"Cannot watch {path}: {error.strerror}.", remedy) from error

    @property
    def others(self) -> int:
        """How many traces are no part of the run."""
        return len(self._feeds) - len(self.run)

    def refresh(self) -> bool:
        """Read what is new. True if there was anything."""
        problems = dict(self.problems)
        news = [self._discover(), *map(self._read_on, list(self._feeds))]
        if any(news):
            self.run = _present_run(list(self._feeds.values()))
        return any(news) or problems != self.problems

    def _discover(self) -> bool:
        try:
            with os.scandir(self.path) as entries:
                # A recorder's partial file is hidden.
                new = [e for e in entries if e.name not in self._feeds and e.name[0] != "."]
            self.problems.pop(".", None)
        except OSError as error:
            self.problems["."] = f"{self.path} cannot be listed: {error.strerror}"
            return False
        known = len(self._feeds)
        for entry in new:
            if trace := self._open_if_changed(entry):
                self._feeds[entry.name] = Feed(trace, appeared=not self._first_listing)
        self._first_listing = False
        return len(self._feeds) > known

    def _open_if_changed(self, entry: os.DirEntry[str]) -> GrowingTrace | None:
        try:
            status = entry.stat()
        except OSError:
            return None
        state = status.st_size, status.st_ctime_ns
        if not entry.is_file() or self._refused.get(entry.name) == state:
            return None
        self._refused[entry.name] = state
        return self._open(entry.name) if status.st_size else None

    def _open(self, name: str) -> GrowingTrace | None:
        self.problems.pop(name, None)
        try:
            trace = GrowingTrace(os.path.join(self.path, name))
        except TraceError as error:
            if name.endswith(".ftx"):  # the job's logs may lie here too
                self.problems[name] = str(error)
            return None
        return trace if trace.recording.started.wall_time else None

    def _read_on(self, name: str) -> bool:
        feed = self._feeds[name]
        events = feed.trace.more()
        if events:
            feed.take(events)
        if events is not None:
            return bool(events)
        trace = self._open(name)
        if trace and trace.recording.started == feed.started:
            feed.take((), trace)
        elif trace:
            self._feeds[name] = Feed(trace, appeared=True)
        return trace is not None


def _present_run(feeds: Sequence[Feed]) -> list[Feed]:
    heard = [feed for feed in feeds if feed.heard is not None]
    quiet = [feed for feed in feeds if feed.heard is None]
    if not heard:
        # A short job can begin and end between two readings.
        recent = [
            f for f in quiet if f.appeared and abs(time.time() - _wall_end(f)) < _CLOCKS_WITHIN
        ]
        for feed in recent:
            feed.behind = time.monotonic() - time.time() + _wall_end(feed) - feed.end
        return recent
    latest = max(heard, key=lambda feed: feed.span[1])
    for feed in quiet:
        # Either clock may be wrong. It is the safer mistake to take a trace for an older one.
        by_hosts = _wall_end(latest) - _wall_end(feed)
        by_files = latest.trace.modified - feed.trace.modified
        feed.behind = latest.span[1] - max(0.0, by_hosts, by_files) - feed.end
    begin, run = math.inf, list[Feed]()
    for feed in sorted(feeds, key=lambda feed: (feed is not latest, -feed.span[1])):
        # One that is between two samples has not ended before a late recorder's start.
        # Nor is one that died before its first sample of an earlier run, if it began with this one.
        is_stub = feed.appeared and feed.heard is None and not feed.stopped
        since = begin - SILENT_AFTER if is_stub else begin
        if run and feed.span[1] < since and not feed.is_live(time.monotonic()):
            continue
        run.append(feed)
        if feed.heard is not None:
            begin = min(begin, feed.span[0])
    return sorted(run, key=lambda feed: feed.name)


def _wall_end(feed: Feed) -> float:
    return feed.started.wall_time + feed.end - feed.started.t
