"""What the UI needs from whoever reads and analyses the job."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline


@dataclass(frozen=True)
class Diagnosis:
    """The newest diagnosis of a live job, or the last word on a trace."""

    snapshot: Snapshot
    begin: float  # the times that `seek` can reach
    end: float


@dataclass(frozen=True)
class Progress:
    doing: str
    done: float | None = None  # 0 to 1, if known


@dataclass(frozen=True)
class Notice:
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
