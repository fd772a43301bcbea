"""When to sample: soon after something stalls, seldom otherwise, and within a CPU budget."""

from dataclasses import dataclass

from futextrace.record.pulse import Beat, Spell

BUDGET = 0.015  # of a core, for rounds; the pulse and the probes' events take the rest
_ROUTINE_BUDGET = 0.004  # the part of it for rounds over a job that is simply working
_SAVINGS = 0.5  # seconds of CPU that can be saved up for when something stalls
CONFIRM_AFTER = (0.3, 0.8)  # the analysis needs three looks over a second
_BASELINE = 3.0
_LONGEST_GAP = 10.0
_PROFILE_EVERY = 0.5


@dataclass(frozen=True)
class Round:
    pids: frozenset[int] | None = None  # None: the whole job


class Schedule:
    """Pure policy: it is told the time, what the pulse found and what sampling has cost."""

    def __init__(self, now: float) -> None:
        self._savings = _SAVINGS
        self._now = self._last_round = self._last_profile = now
        self._cost = 0.0
        self._gap = 1.0
        self._active = True
        self._spinning = False
        self._requested: float | None = None
        self._noticed: list[tuple[Spell, float | None]] = []  # waiting for the budget
        self._stalled: set[int] = set()  # these never wait
        # The rounds that follow a first look, for as long as its stalls last. None: the attach.
        self._confirming: list[tuple[Spell, float | None]] | None = None
        self._confirm_after = list(CONFIRM_AFTER)
        self._confirm_at: float | None = now + self._confirm_after.pop(0)
        self._scope = Round()

    def notice(self, beat: Beat) -> None:
        self._noticed = _lasting(self._noticed) + beat.spells
        self._stalled |= beat.stalled
        self._active, self._spinning = beat.active, beat.spinning

    def request(self, at: float) -> None:
        """Have a round at that time, whatever it costs."""
        self._requested = at if self._requested is None else min(at, self._requested)

    @property
    def next_fixed(self) -> float:
        times = (self._confirm_at, self._requested)
        return min((at for at in times if at is not None), default=float("inf"))

    def due(self, now: float) -> Round | None:
        """The round to take now, if any. Report it with `round_taken`."""
        self._savings = min(_SAVINGS, self._savings + BUDGET * (now - self._now))
        self._now = now
        if self._confirming is not None and not _lasting(self._confirming):
            self._confirm_at = None
        if self._stalled or (self._noticed and self._savings > 0 and self._confirm_at is None):
            return self._first_look()
        if self._requested is not None and now >= self._requested:
            return Round()
        if self._confirm_at is not None:
            return self._scope if now >= self._confirm_at else None
        waited = now - self._last_round
        affordable = self._savings > _SAVINGS / 2
        routine = max(_BASELINE, self._cost / _ROUTINE_BUDGET)
        gap = min(self._gap, routine) if self._active else self._gap
        overdue = waited >= max(_LONGEST_GAP, self._cost / (2 * BUDGET))
        return Round() if (affordable and waited >= gap) or overdue else None

    def round_taken(self, taken: Round, began: float, ended: float) -> None:
        if self._confirm_at is not None and began >= self._confirm_at:
            self._confirm_at = ended + self._confirm_after.pop(0) if self._confirm_after else None
        elif taken.pids is None:
            self._gap = min(_LONGEST_GAP, 2 * self._gap)
        if taken.pids is None:
            self._last_round = ended
            if self._requested is not None and began >= self._requested:
                self._requested = None

    def profile_due(self, now: float) -> bool:
        """Profile samples get only what rounds leave over."""
        spare = self._savings > 0.8 * _SAVINGS
        if not (self._spinning and spare and now - self._last_profile >= _PROFILE_EVERY):
            return False
        self._last_profile = now
        return True

    def spend(self, cpu: float, *, whole_round: bool) -> None:
        # The debt is limited, or one costly minute would blind the recorder for an hour.
        self._savings = max(-_SAVINGS, self._savings - cpu)
        if whole_round:
            self._cost = cpu

    def _first_look(self) -> Round:
        under_way = self._confirm_at is not None
        scope = None
        # With no savings, only what has stalled is read, unless that is everything.
        if self._savings <= 0 and self._active:
            earlier = self._scope.pids if under_way else frozenset()
            scope = None if earlier is None else earlier | self._stalled
        kept = _lasting(self._confirming or []) if under_way else []
        self._confirming = kept + self._noticed
        self._scope = Round(scope)
        self._noticed, self._stalled = [], set()
        self._confirm_at, self._confirm_after = self._now, list(CONFIRM_AFTER)
        self._gap = 1.0
        return self._scope


def _lasting(spells: list[tuple[Spell, float | None]]) -> list[tuple[Spell, float | None]]:
    return [(spell, since) for spell, since in spells if spell.since == since]
