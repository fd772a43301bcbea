"""A process that is idle and has not run is not decoded again: its memory cannot have changed."""

from collections.abc import Hashable, Iterable

from msgspec import Struct

from futextrace.model.events import ProcessSample
from futextrace.model.state import Wait
from futextrace.record.threads import Look

RESTED = 0.5  # seconds asleep, after which a process is unlikely to be between two steps
_CHANGED_BY_OTHERS = frozenset(("eventfd", "timerfd", "pidfd"))


class Rest(Struct, frozen=True):
    position: Hashable
    sample: ProcessSample
    final: bool  # some decoders learn more from a second look

    @classmethod
    def of(
        cls, looks: Iterable[Look], sample: ProcessSample, before: "Rest | None", *, final: bool
    ) -> "Rest | None":
        """`looks` were taken before the sample was decoded. None unless the process is idle."""
        in_parallel_job = any(claim.rank for claim in sample.claims)
        if sample.tasks or sample.denied or in_parallel_job:
            return None
        if any(file.kind in _CHANGED_BY_OTHERS for file in sample.files):
            return None
        if not all(thread.state == "S" and _is_idle(thread.wait) for thread in sample.threads):
            return None
        position = position_of(looks)
        if before and before.position == position:
            final = final or _decoded(before.sample) == _decoded(sample)
        return cls(position, sample, final)


def position_of(looks: Iterable[Look]) -> Hashable:
    """Changes when any thread runs, and with what others can do to a process that sleeps."""
    return tuple(
        (each.tid, each.run_time, each.call, each.status, each.stat.state, each.stat.parent)
        for each in looks
    )


def _is_idle(wait: Wait | None) -> bool:
    """Owners, and counters in shared memory, can change while their waiter sleeps."""
    if wait is None or wait.nature not in ("work", "sleep") or wait.owners or wait.restless:
        return False
    return wait.version is None or wait.key.startswith("mem:")


def _decoded(sample: ProcessSample) -> object:
    return sample.claims, [(thread.stack, thread.wait) for thread in sample.threads]
