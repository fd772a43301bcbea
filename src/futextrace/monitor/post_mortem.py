"""The diagnosis of core files, as the ranks of one job."""

from collections.abc import Sequence

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model.errors import UsageError
from futextrace.model.events import Event, Stopped
from futextrace.model.snapshot import Snapshot


def judge(recordings: Sequence[Sequence[Event]]) -> Snapshot:
    return diagnose([Observations(0.0, events) for events in recordings])


def save(recordings: Sequence[Sequence[Event]], path: str, *, force: bool) -> tuple[str, list[str]]:
    """The trace's name, and what went wrong with it."""
    from futextrace.monitor.recorder import open_writer

    if len(recordings) > 1:
        raise UsageError(
            "One trace cannot hold two cores that have the same pid.",
            "Save each by itself, and give all the traces to `futextrace report`.",
        )
    writer = open_writer(path, force=force)
    try:
        writer.write([*recordings[0], Stopped(0.0, "job ended")])
    finally:
        writer.close()
    return str(writer.path), list(writer.recording().problems)
