"""The diagnosis of core files, as the ranks of one job."""

from collections.abc import Sequence

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model.errors import UsageError
from futextrace.model.events import Event, Stopped
from futextrace.model.snapshot import Snapshot


def judge(recordings: Sequence[Sequence[Event]]) -> Snapshot:
    return diagnose([Observations(0.0, events) for events in recordings])


def events_to_save(recordings: Sequence[Sequence[Event]]) -> list[Event]:
    if len(recordings) > 1:
        raise UsageError(
            "One trace cannot hold two cores that have the same pid.",
            "Save each by itself, and give all the traces to `futextrace report`.",
        )
    return [*recordings[0], Stopped(0.0, "job ended")]
