"""When a recording should act on what it sees."""

from futextrace.model.snapshot import Snapshot

LIKELY_FOR = 10.0  # seconds that a likely finding must stand


class HangWatch:
    """Is shown the diagnosis after every round."""

    def __init__(self, hang_after: float | None) -> None:
        self.hung = False  # it is time to stop and to run --on-hang
        self.may_kill = False
        self.look_again_in: float | None = None
        self._hang_after = hang_after
        self._likely_since: dict[tuple[str, frozenset[str]], float] = {}

    def consider(self, snapshot: Snapshot, now: float) -> None:
        findings = snapshot.findings
        sure = [f for f in findings if f.confidence != "possible" and snapshot.verdict == "hung"]
        # By culprit, so that one brief scare after another does not add up.
        keys = [(finding.kind, frozenset(finding.culprits)) for finding in sure]
        self._likely_since = {key: self._likely_since.get(key, now) for key in keys}
        waits = [since + LIKELY_FOR - now for since in self._likely_since.values()]
        limit = self._hang_after
        self.may_kill = any(
            f.confidence == "proven" or (limit is not None and (f.still_for or 0) >= limit)
            for f in sure
        )
        self.hung = self.may_kill or any(wait <= 0 for wait in waits)
        if limit is not None:
            waits += [limit - f.still_for for f in findings if f.still_for is not None]
        soonest = min((wait for wait in waits if wait > 0), default=None)
        self.look_again_in = None if soonest is None else max(0.25, soonest)
