"""What an export may draw on."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from futextrace.model.events import Event
from futextrace.model.recording import Recording
from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline


class Source(Protocol):
    """A job's traces. The diagnosis and the timeline are worked out only if asked for."""

    @property
    def recordings(self) -> Sequence[Recording]: ...

    def diagnose(self) -> Snapshot: ...

    def timeline(self) -> Timeline: ...


class JobEvent(NamedTuple):
    """An event, placed in the whole job."""

    at: float  # seconds since the start of the job's recording
    host: str
    event: Event


def job_events(recordings: Sequence[Recording]) -> Iterator[JobEvent]:
    """Each recording's events in the order written, interleaved by time."""
    return heapq.merge(*map(_placed, recordings), key=lambda placed: placed.at)


def _placed(recording: Recording) -> Iterator[JobEvent]:
    for event in recording.events():
        yield JobEvent(event.t + recording.offset, recording.started.host, event)
