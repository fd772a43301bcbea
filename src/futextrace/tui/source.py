"""What the UI needs from whoever reads and analyses the job."""

from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline


class Diagnosis(Struct, frozen=True):
    """The newest diagnosis of a live job, or the last word on a trace."""

    snapshot: Snapshot
    begin: float  # the times that `seek` can reach
    end: float


class Progress(Struct, frozen=True):
    doing: str
    done: float | None = None  # 0 to 1, if known


class Notice(Struct, frozen=True):
    text: str


Update = Diagnosis | Timeline | Progress | Notice


class Source(Protocol):
    """A live job or some traces. Its methods may block, and may raise FutextraceError."""

    @property
    def title(self) -> str: ...

    @property
    def live(self) -> bool: ...

    def updates(self) -> Iterator[Update]:
        """Read by one worker thread until it ends."""

    def seek(self, at: float) -> Snapshot:
        """Called by a second worker thread."""

    def save(self) -> str:
        """Keep a trace of a live job and say where it is. Called by the second worker too."""
