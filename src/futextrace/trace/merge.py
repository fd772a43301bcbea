"""Opens the traces of one job and puts them on one time axis."""

import os
from collections.abc import Iterable

from futextrace.model.errors import UsageError
from futextrace.model.recording import Recording
from futextrace.model.work import counted
from futextrace.trace.clocks import align
from futextrace.trace.reader import open_trace
from futextrace.trace.recording import ChunkRecording


def open_traces(paths: Iterable[str | os.PathLike[str]]) -> list[Recording]:
    """One recording per distinct trace, in the order given, with `offset` set."""
    distinct: dict[object, ChunkRecording] = {}
    for path in counted(list(paths), "opening traces"):
        recording = open_trace(path)
        # By content, so that a link or a copy counts once, even one made while the trace grew.
        identity = recording.started, *(chunk.checksum for chunk in recording.chunks[:2])
        if identity not in distinct or recording.end > distinct[identity].end:
            distinct[identity] = recording
    if not distinct:
        raise UsageError("No trace was given.", "Name one or more .ftx files.")
    align(list(distinct.values()))
    return list(distinct.values())
