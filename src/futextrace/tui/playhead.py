"""Which moment the user is looking at."""

from dataclasses import dataclass

from futextrace.model.snapshot import Snapshot

ROUND_TIMES = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


def round_time(at_least: float) -> float:
    return next((time for time in ROUND_TIMES if time >= at_least), at_least)


@dataclass
class Playhead:
    live: bool
    begin: float = 0.0
    end: float = 0.0
    pinned: float | None = None  # None: at the source's own diagnosis, which a live job renews
    playing: bool = False
    latest: Snapshot | None = None
    sought: Snapshot | None = None

    @property
    def shown(self) -> Snapshot | None:
        return self.latest if self.pinned is None else self.sought

    @property
    def at(self) -> float:
        if self.pinned is not None:
            return self.pinned
        return self.latest.at if self.latest else self.begin

    @property
    def step(self) -> float:
        """A round number of seconds that crosses the recording in about a hundred steps."""
        return round_time((self.end - self.begin) / 100)

    @property
    def speed(self) -> float:
        return max(1.0, self.step)

    @property
    def stall(self) -> Snapshot | None:
        """A snapshot whose first finding says when progress stopped."""
        for snapshot in (self.latest, self.shown):
            if snapshot and snapshot.findings and snapshot.findings[0].still_for is not None:
                return snapshot
        return None

    @property
    def hang_began(self) -> float | None:
        """When the first finding's threads last made progress, at the latest."""
        stall = self.stall
        return max(self.begin, stall.at - (stall.findings[0].still_for or 0)) if stall else None

    def pin(self, at: float) -> float:
        """Move to a time. What is shown stays until the snapshot for that time arrives."""
        self.sought = self.shown
        self.pinned = min(max(at, self.begin), self.end)
        return self.pinned

    def release(self) -> None:
        self.pinned, self.sought, self.playing = None, None, False
