"""What was read from dumps and logs, as a recording."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from futextrace import __version__
from futextrace.model.events import BlindSpot, Event, RankDump, Started, Stopped
from futextrace.model.recording import Recording


class Unreadable(Exception):
    """Why a file cannot be used, as the end of a sentence that begins with its name."""


class Reading(Struct):
    """What the files of one kind gave."""

    ranks: list[RankDump] = []
    refused: list[tuple[str, str]] = []  # a path, and the rest of a sentence about it
    doubts: list[str] = []
    written: float = 0.0  # the wall time from which this has been the ranks' state; 0 if unknown


class DumpRecording:
    """One look at each rank, placed on the time axis of the traces that came with it."""

    problems: Sequence[str] = ()

    def __init__(
        self,
        job: str,
        readings: Sequence[Reading],
        blind_spots: Sequence[str],
        traces: Sequence[Recording] = (),
    ) -> None:
        self.offset = min((trace.begin + trace.offset for trace in traces), default=0.0)
        self.begin = 0.0
        wall_time = max((reading.written for reading in readings), default=0.0)
        length = 0.0
        if traces:
            first = traces[0]
            wall_time = first.started.wall_time - first.started.t - first.offset + self.offset
            length = max(trace.end + trace.offset for trace in traces) - self.offset
        self.started = Started(0.0, "dumps", "", 0, wall_time, "dump", __version__, job)
        events: list[Event] = [self.started, *(BlindSpot(0.0, text) for text in blind_spots)]
        for reading in sorted(readings, key=lambda reading: reading.written):
            moment = min(max(reading.written - wall_time, 0.0), length)
            events += (replace(dump, t=moment) for dump in reading.ranks)
        self.end = events[-1].t
        self._events = [*events, Stopped(self.end, "job ended")]

    def events(self) -> Iterator[Event]:
        return iter(self._events)

    def events_for(self, moment: float) -> Iterator[Event]:
        return (event for event in self._events if event.t <= moment)
