"""What analysis needs of a recording, whether it is in a file or in memory."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from futextrace.model.events import Event, Started


class Recording(Protocol):
    """The events of one recorder. Its times are on that recorder's clock."""

    @property
    def started(self) -> Started: ...

    @property
    def begin(self) -> float:
        """The earliest time that can be shown; later than `started.t` if the past was dropped."""

    @property
    def end(self) -> float: ...

    @property
    def offset(self) -> float:
        """Add this to a time to get seconds since the start of the (merged) job."""

    @property
    def problems(self) -> Sequence[str]:
        """Damage found so far: a cut-off end, skipped chunks."""

    def events(self) -> Iterator[Event]:
        """Every event once, in the order written. A keyframe is included only if it comes first."""

    def events_for(self, moment: float) -> Iterator[Event]:
        """The last keyframe at or before `moment`, then the later events with `t <= moment`."""
