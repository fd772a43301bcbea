"""What the two processes of `live` say to each other, besides the UI's own updates."""

from msgspec import Struct

from futextrace.model.errors import FutextraceError
from futextrace.model.timeline import Lane, Timeline

SAVE = "save"  # a request; any other is the time to seek to


class Attached(Struct, frozen=True):
    title: str


class Ended(Struct, frozen=True):
    """The job has, so there will be no more updates. Requests are still answered."""


class Detached(Struct, frozen=True):
    remarks: list[str]  # to print once the terminal is back


class Failure(Struct, frozen=True):
    cause: str
    remedy: str = ""
    exit_status: int = 1

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, FutextraceError):
            return cls(error.cause, error.remedy, error.exit_status)
        return cls(f"The recorder failed: {error!r}.", "`futextrace record` shows where.")

    def error(self) -> FutextraceError:
        error = FutextraceError(self.cause, self.remedy)
        error.exit_status = self.exit_status
        return error


class TimelineChanges(Struct, frozen=True):
    """A timeline with an id in the place of each lane that has not changed."""

    begin: float
    end: float
    lanes: list[Lane | str]
    omitted: int

    @classmethod
    def between(cls, old: Timeline, new: Timeline) -> "TimelineChanges":
        known = {lane.id: lane for lane in old.lanes}
        lanes: list[Lane | str] = [
            lane.id if known.get(lane.id) is lane else lane for lane in new.lanes
        ]
        return cls(new.begin, new.end, lanes, new.omitted)

    def applied_to(self, old: Timeline) -> Timeline:
        known = {lane.id: lane for lane in old.lanes}
        lanes = tuple(known[lane] if isinstance(lane, str) else lane for lane in self.lanes)
        return Timeline(self.begin, self.end, lanes, self.omitted)
