"""When a recording should act on what it sees."""

from futextrace.analysis.assumptions import Assumption
from futextrace.model.snapshot import Finding, Snapshot

LIKELY_FOR = 10.0  # seconds that a likely finding must stand


class HangWatch:
    """Is shown the diagnosis after every round.

    Acting is stricter than reporting. Elapsed time counts only against threads that were measured
    still, and kills only once that holds for the whole job (`analysis/standstill.py`).
    """

    def __init__(self, hang_after: float | None) -> None:
        self.hung = False  # it is time to stop and to run --on-hang
        self.suspects: list[Finding] = []  # the findings that --on-hang may be told of
        self.fatal: list[Finding] = []  # the findings that --kill may act on
        self.unmeasured = (
            False  # the limit has passed, but only --progress could say if it is stuck
        )
        self.look_again_in: float | None = None
        self._hang_after = hang_after
        self._likely_since: dict[tuple[str, frozenset[str]], float] = {}

    @property
    def may_kill(self) -> bool:
        return bool(self.fatal)

    @property
    def by_time_alone(self) -> bool:
        """Whether nothing but --hang-after makes it a hang."""
        return all(map(_is_overdue, self.suspects))

    def consider(self, snapshot: Snapshot, now: float) -> None:
        findings, limit = snapshot.findings, self._hang_after
        reported = snapshot.verdict == "hung" and not _is_paused(snapshot)
        sure = [f for f in findings if f.confidence != "possible" and reported]
        # A wait's age may include a freeze that nobody saw, so acting goes by watched time.
        watched = snapshot.at
        overran = [f for f in sure if limit is not None and min(f.still_for or 0, watched) >= limit]
        unmeasured = set(snapshot.unmeasured)
        self.unmeasured = bool(overran and unmeasured)
        sure = [f for f in sure if not _is_overdue(f) or unmeasured.isdisjoint(f.culprits)]
        self.suspects = sure
        # By culprit, so that one brief scare after another does not add up.
        keys = [(finding.kind, frozenset(finding.culprits)) for finding in sure]
        self._likely_since = {key: self._likely_since.get(key, now) for key in keys}
        waits = [since + LIKELY_FOR - now for since in self._likely_since.values()]
        due = [f for f in sure if f.confidence == "proven" or f in overran]
        # A stuck side thread is reported, but elapsed time does not end a job that advances.
        at_standstill = limit is not None and snapshot.standstill >= limit
        fatal = (f for f in due if f.confidence == "proven" or at_standstill)
        self.fatal = [finding for finding in fatal if not _is_suspension(finding, snapshot)]
        self.hung = bool(due) or any(wait <= 0 for wait in waits)
        if limit is not None:
            waits += [
                limit - min(f.still_for, watched) for f in findings if f.still_for is not None
            ]
            waits += [limit - snapshot.standstill] if due else []
        soonest = min((wait for wait in waits if wait > 0), default=None)
        self.look_again_in = None if soonest is None else max(0.25, soonest)


def _is_overdue(finding: Finding) -> bool:
    """Whether it would be a mere guess without --hang-after."""
    return any(each.name == Assumption.OVERDUE.label for each in finding.assumptions)


def _is_paused(snapshot: Snapshot) -> bool:
    """Whether the job is stopped as a whole, as by Ctrl-Z or `scontrol suspend`."""
    own = {(process.host, process.pid) for process in snapshot.processes if process.in_job}
    threads = [t for t in snapshot.threads.values() if (t.host, t.pid) in own and t.task is None]
    return bool(threads) and all(thread.motion == "stopped" for thread in threads)


def _is_suspension(finding: Finding, snapshot: Snapshot) -> bool:
    """Whoever stopped the culprit, a scheduler or a person, means to continue it."""
    culprits = (snapshot.threads.get(id) for id in finding.culprits)
    return finding.kind == "blocked-holder" and any(t and t.motion == "stopped" for t in culprits)
