"""Feeds the terminal UI from trace files."""

import os
import time
from collections.abc import Iterator, Sequence

from futextrace.analysis.timeline import TimelineBuilder
from futextrace.diagnosis import Cursor, final_snapshot, with_code
from futextrace.model.snapshot import Snapshot
from futextrace.monitor.inputs import open_inputs
from futextrace.tui.source import Diagnosis, Progress, Update

PROGRESS_INTERVAL = 0.1


class ReplaySource:
    live = False

    def __init__(self, paths: Sequence[str], code: Sequence[str] = ()) -> None:
        self._paths, self._code = paths, code
        others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        self.title = os.path.basename(os.path.abspath(paths[0])) + others

    def updates(self) -> Iterator[Update]:
        yield Progress("Opening")
        recordings = with_code(open_inputs(self._paths), self._code)
        yield Progress("Diagnosing")
        self._cursor = Cursor(recordings)
        yield Diagnosis(final_snapshot(recordings), self._cursor.begin, self._cursor.end)
        # Only the timeline needs every event, so it comes after the first screen.
        builder, told = TimelineBuilder(len(recordings)), time.monotonic()
        for done in builder.read(recordings):
            if time.monotonic() - told >= PROGRESS_INTERVAL:
                yield Progress("Reading the timeline", done)
                told = time.monotonic()
        yield builder.timeline()

    def seek(self, at: float) -> Snapshot:
        return self._cursor.seek(at)

    def save(self) -> str:
        return "This is a saved trace already."
