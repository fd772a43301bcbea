"""The public Python API: open traces, iterate their events, get the findings.

>>> from futextrace.api import open_job
>>> for finding in open_job("hang.ftx").findings():  # doctest: +SKIP
...     print(finding.kind, finding.summary)
"""

import os
from collections.abc import Iterator, Sequence

from futextrace.analysis.timeline import build_timeline
from futextrace.diagnosis import Cursor, final_snapshot
from futextrace.model import events, gpu
from futextrace.model.errors import FutextraceError, TraceError, UsageError
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Finding, Snapshot
from futextrace.model.timeline import Timeline
from futextrace.monitor.inputs import open_inputs
from futextrace.render import exports
from futextrace.render.exports.source import JobEvent, job_events
from futextrace.render.json import render_json
from futextrace.render.markdown import render_markdown
from futextrace.render.text import render_text

__all__ = [
    "Finding",
    "FutextraceError",
    "Job",
    "JobEvent",
    "Snapshot",
    "Timeline",
    "TraceError",
    "UsageError",
    "events",
    "gpu",
    "open_job",
    "render_json",
    "render_markdown",
    "render_text",
]


def open_job(*paths: str | os.PathLike[str]) -> "Job":
    """Open the traces, dumps and logs of one job, or folders of them. Raises TraceError."""
    return Job(open_inputs(paths))


class Job:
    """One or more traces on one time axis. It holds no file open, so needs no closing."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.recordings = recordings
        self.begin = min(recording.begin + recording.offset for recording in recordings)
        self.end = max(recording.end + recording.offset for recording in recordings)

    @property
    def problems(self) -> list[str]:
        """Damage found so far. Damage inside a chunk is found when its events are read."""
        return [problem for recording in self.recordings for problem in recording.problems]

    def events(self) -> Iterator[JobEvent]:
        """Every event as `(at, host, event)`, read as it is needed."""
        return job_events(self.recordings)

    def diagnose(self, at: float | None = None) -> Snapshot:
        """The diagnosis at the end (as it hung, if it was then ended), or `at` seconds in."""
        if at is None:
            return final_snapshot(self.recordings)
        if not self.begin <= at <= self.end:
            raise UsageError(
                f"{at:g} s is outside the recording,",
                f"which runs from {self.begin:.3f} to {self.end:.3f} s.",
            )
        return Cursor(self.recordings).seek(at)

    def findings(self, at: float | None = None) -> tuple[Finding, ...]:
        """Root causes first."""
        return self.diagnose(at).findings

    def timeline(self) -> Timeline:
        """When each thread moved and when it waited."""
        return build_timeline(self.recordings)

    def export(self, format: str) -> Iterator[bytes]:
        """The pieces of an export, for `file.writelines`."""
        if format not in exports.FORMATS:
            choices = ", ".join(exports.FORMATS)
            raise UsageError(f"There is no export format {format!r}.", f"Use one of {choices}.")
        return exports.export(format, self)
