"""Feeds the terminal UI from the traces that recorders are writing to a folder."""

import contextlib
import os
import time
from collections.abc import Iterator

from futextrace.analysis.timeline import RecorderLanes, TimelineBuilder
from futextrace.model.errors import TraceError
from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline
from futextrace.monitor.cluster.folder import Feed
from futextrace.monitor.cluster.joint_view import JointView
from futextrace.trace.growing import GrowingTrace
from futextrace.tui.source import Diagnosis, Notice, Progress, Update

_OUT_OF_LINE = 1.0  # seconds by which a trace may shift before the timeline is drawn anew


class FolderSource:
    live = True

    def __init__(self, view: JointView) -> None:
        self.title = os.path.basename(os.path.abspath(view.folder.path))
        self._view = view
        self._builder = TimelineBuilder()
        self._offsets: dict[Feed, float] = {}
        self._lanes: list[tuple[GrowingTrace, RecorderLanes]] = []

    def updates(self) -> Iterator[Update]:
        view = self._view
        yield Progress("Waiting for a trace to grow")
        while not view.is_over:
            if view.update() and view.folder.run:
                yield from self._news(view.snapshot)
            time.sleep(view.pause)
        yield from self._news(view.final())
        yield Notice("The recorders have finished.")

    def seek(self, at: float) -> Snapshot:
        return self._view.at(at)

    def save(self) -> str:
        return f"The traces are in {self._view.folder.path} already."

    def _news(self, snapshot: Snapshot) -> Iterator[Update]:
        timeline = self._timeline()
        yield Diagnosis(snapshot, timeline.begin, max(snapshot.at, timeline.end))
        yield timeline

    def _timeline(self) -> Timeline:
        offsets, known = self._view.offsets(), self._offsets
        is_valid = offsets.keys() == known.keys() and all(
            abs(offsets[feed] - known[feed]) < _OUT_OF_LINE for feed in known
        )
        if not (is_valid and all(self._read_on(*each) for each in self._lanes)):
            self._builder, self._offsets, self._lanes = TimelineBuilder(len(offsets)), offsets, []
            for feed, offset in offsets.items():
                with contextlib.suppress(TraceError):
                    self._read_whole(GrowingTrace(feed.trace.path), offset)
        return self._builder.timeline()

    def _read_whole(self, trace: GrowingTrace, offset: float) -> None:
        recording = trace.recording
        lanes = self._builder.recorder(recording.started.host, offset, recording.begin)
        for event in recording.events():
            lanes.add(event)
        self._lanes.append((trace, lanes))

    @staticmethod
    def _read_on(trace: GrowingTrace, lanes: RecorderLanes) -> bool:
        events = trace.more()
        for event in events or ():
            lanes.add(event)
        return events is not None
