"""When to sample: soon after something stalls, seldom otherwise, and within a CPU budget.

The budget only ever delays a look. A process that stalls is read whatever that costs, as soon as
the stall has outlasted those that have lately come to nothing.
"""

from collections import deque

from msgspec import Struct

from futextrace.record.pulse import Alarm, Beat

BUDGET = 0.012  # of a core, for rounds; the pulse and the probes' events take the rest
ROUTINE_BUDGET = 0.002  # the part of it for a job that is working as it usually does
_SAVINGS = 0.5  # seconds of CPU that can be saved up for when something stalls
CONFIRM_AFTER = (0.3, 0.8)  # the analysis needs three looks over a second
_BASELINE = 3.0
_LONGEST_GAP, _LONGEST_GAP_AT_WORK = 10.0, 18.0  # `watch` takes 20 s for silence
_CLOSE_GAP, _CLOSE_FOR = 2.5, 15.0  # after a stall, so that a short --hang-after is met on time
_PROFILE_EVERY = 0.5
_QUIET = 0.5  # seconds in which nothing in the job has worked
_FALSE_ALARMS_KEPT = 300.0  # seconds


class Round(Struct, frozen=True):
    pids: frozenset[int] | None = None  # None: the whole job


class Schedule:
    """Pure policy: it is told the time, what the pulse found and what sampling has cost."""

    def __init__(self, now: float, *, timed: bool = False) -> None:
        """`timed`: the user has said how long is too long, so no gap may grow with the cost."""
        self._timed = timed
        self._savings, self._routine_savings = _SAVINGS, _SAVINGS / 2
        self._is_routine = False  # what is being paid for
        self._now = self._last_round = self._last_profile = self._last_active = now
        self._cost = 0.0
        self._gap = 1.0
        self._close_until = now
        self._active = True
        self._spinning = False
        self._requested: float | None = None
        self._pending: list[Alarm] = []
        self._stalls: list[Alarm] = []  # for as long as they last
        self._false_alarms: deque[tuple[float, float]] = deque()  # end and length; longest first
        # The rounds that follow a first look, for as long as its stalls last. None: the attach.
        self._confirming: list[Alarm] | None = None
        self._confirm_after = list(CONFIRM_AFTER)
        self._confirm_at: float | None = now + self._confirm_after.pop(0)
        self._scope = Round()

    def notice(self, beat: Beat) -> None:
        self._pending = _lasting(self._pending) + beat.alarms
        for alarm in self._stalls:
            if not alarm.lasts:
                self._note_false_alarm(self._now - alarm.since)
        self._stalls = _lasting(self._stalls) + [alarm for alarm in beat.alarms if alarm.stalled]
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
        self._pass_time(now)
        if self._confirming is not None and not _lasting(self._confirming):
            self._confirm_at = None
        if alarms := [alarm for alarm in self._pending if self._is_due(alarm)]:
            return self._first_look(alarms)
        if self._requested is not None and now >= self._requested:
            self._is_routine = False
            return Round()
        if self._confirm_at is not None:
            return self._scope if now >= self._confirm_at else None
        waited, gap = now - self._last_round, self._gap
        if now < self._close_until and _lasting(self._confirming or []):
            gap, self._is_routine = min(gap, _CLOSE_GAP), False
        else:
            self._is_routine = self._active
        if self._active:
            gap = min(gap, _BASELINE)
        affordable = self._savings > _SAVINGS / 2
        affordable = affordable and not (self._is_routine and self._routine_savings <= 0)
        longest = max(_LONGEST_GAP, self._cost / (2 * BUDGET))
        if self._active and not self._timed:
            longest = max(_LONGEST_GAP_AT_WORK, self._cost / (BUDGET / 2))
        return Round() if (affordable and waited >= gap) or waited >= longest else None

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
        spare = self._savings > 0.8 * _SAVINGS and not (self._active and self._routine_savings <= 0)
        if not (self._spinning and spare and now - self._last_profile >= _PROFILE_EVERY):
            return False
        self._last_profile, self._is_routine = now, self._active
        return True

    def spend(self, cpu: float, *, whole_round: bool) -> None:
        if whole_round:
            self._cost = cpu
        # The debt is limited, or one costly minute would blind the recorder for an hour.
        floor = -max(_SAVINGS, 3 * self._cost)
        self._savings = max(floor, self._savings - cpu)
        if self._is_routine:
            self._routine_savings = max(floor, self._routine_savings - cpu)

    def _pass_time(self, now: float) -> None:
        passed, self._now = now - self._now, now
        self._savings = min(_SAVINGS, self._savings + BUDGET * passed)
        self._routine_savings = min(_SAVINGS / 2, self._routine_savings + ROUTINE_BUDGET * passed)
        if self._active:
            self._last_active = now
        while self._false_alarms and now - self._false_alarms[0][0] > _FALSE_ALARMS_KEPT:
            self._false_alarms.popleft()

    def _note_false_alarm(self, length: float) -> None:
        while self._false_alarms and self._false_alarms[-1][1] <= length:
            self._false_alarms.pop()
        self._false_alarms.append((self._now, length))

    def _is_due(self, alarm: Alarm) -> bool:
        if alarm.stalled:
            patience = 1.25 * self._false_alarms[0][1] if self._false_alarms else 0.0
            all_quiet = self._now - self._last_active >= min(patience, _LONGEST_GAP)
            return self._savings > 0 or all_quiet or self._now - alarm.since >= patience
        funded = self._savings > 0 and (alarm.unusual or self._routine_savings > 0)
        return funded and self._confirm_at is None

    def _first_look(self, alarms: list[Alarm]) -> Round:
        under_way = self._confirm_at is not None
        scope = None
        # While the job works, a whole round must be paid for. Else only what has stalled is read.
        if self._savings < self._cost and self._now - self._last_active < _QUIET:
            earlier = self._scope.pids if under_way else frozenset()
            scope = None if earlier is None else earlier.union(alarm.pid for alarm in alarms)
        if scope is None:
            alarms = self._pending
        self._pending = [] if scope is None else [a for a in self._pending if a.pid not in scope]
        kept = _lasting(self._confirming or []) if under_way else []
        self._confirming = kept + alarms
        self._is_routine = not any(alarm.unusual for alarm in self._confirming)
        if any(alarm.stalled for alarm in alarms):
            self._close_until = self._now + _CLOSE_FOR
        self._scope = Round(scope)
        self._confirm_at, self._confirm_after = self._now, list(CONFIRM_AFTER)
        self._gap = 1.0
        return self._scope


def _lasting(alarms: list[Alarm]) -> list[Alarm]:
    return [alarm for alarm in alarms if alarm.lasts]
