"""A few looks at a job that is already stuck."""

import time
from collections.abc import Callable, Iterator

from futextrace.model.snapshot import Snapshot
from futextrace.monitor.recorder import Recorder

_LEAST_GAP = 0.21  # between looks, for a thread to count as blocked
_SPARE_SHARE = 0.05


def examine(
    recorder: Recorder,
    window: float | None,
    hang_after: float | None,
    interrupted: Callable[[], bool],
    stay: Callable[[Recorder, Callable[[], bool]], None] | None = None,
) -> Snapshot:
    """Start the recorder, look for `window` seconds at most, let `stay` look on, and finish it."""
    window = window_for(window, hang_after)
    recorder.start(will_step=False)
    # From the end of the first round, which reads every library and can be slow.
    began, reason, cost = time.monotonic(), None, 0.0
    for at in look_times(window):
        recorder.look(max(_LEAST_GAP, began + at - time.monotonic()), interrupted)
        reason = "interrupted" if interrupted() else recorder.ended
        # A diagnosis now can only cut the window short, so it must cost far less than what is left.
        if reason is None and cost < _SPARE_SHARE * (window - at):
            cost = time.process_time()
            reason = "hang" if is_settled(recorder.snapshot(), hang_after) else None
            cost = time.process_time() - cost
        if reason:
            break
    if stay:
        stay(recorder, interrupted)
    return recorder.finish(reason or "duration")


def window_for(window: float | None, hang_after: float | None) -> float:
    return window or max(3.0, (hang_after or 0) + 0.5)


def look_times(window: float) -> Iterator[float]:
    """Seconds after the first look: soon, to prove a hang early, and then further apart."""
    at = 0.25
    while at < window - _LEAST_GAP:
        yield at
        at = {0.25: 0.6, 0.6: 1.05, 1.05: 2.0}.get(at) or at + min(5.0, max(1.0, window / 10))
    yield window


def is_settled(snapshot: Snapshot, hang_after: float | None) -> bool:
    """Whether more looks would add nothing: the hang is proven, or already old enough."""
    if not snapshot.findings:
        return False
    first = snapshot.findings[0]
    overdue = hang_after is not None and (first.still_for or 0) >= hang_after
    return first.confidence == "proven" or (snapshot.verdict == "hung" and overdue)
