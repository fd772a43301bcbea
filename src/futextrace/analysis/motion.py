"""Whether a thread is getting anywhere. Wake-ups are not progress, and neither is running."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from futextrace.model.events import Activity, ProcessSample
from futextrace.model.snapshot import Motion
from futextrace.model.state import ThreadSample, Wait

REREAD = 0.15  # a wait read again after this long, with no wake-up between, is one wait
WATCHED = 0.9  # what is only inferred must have lasted this long
DISTANT_TIMEOUT = 300.0  # nobody waits this out, so it counts as none
_RECENT = 2.5  # progress within this time keeps a job "running"
_BUSY_SLEEPS_PER_SECOND = 60  # handing the GIL to a heartbeat is not blocking
_TICKING_CPU_SHARE = 0.25


class Sighting(NamedTuple):
    t: float
    thread: ThreadSample
    process: ProcessSample


@dataclass(frozen=True, slots=True)
class Movement:
    motion: Motion
    still_for: float = 0.0
    retries: int = 0  # wake-ups after which it was found in the same wait
    progressed: bool = False  # lately, even if it is waiting now
    cpu_share: float | None = None


def expires(wait: Wait) -> bool:
    return wait.timeout is not None and wait.timeout < DISTANT_TIMEOUT


def judge(
    seen: Sequence[Sighting], activity: Activity | None, last_traffic: float, python: bool
) -> Movement:
    """`seen` is oldest first. `last_traffic` is when the thread last sent or received."""
    now, last, _ = seen[-1]
    recent = _tail(seen, lambda sighting: now - sighting.t <= _RECENT, at_least=2)
    span = now - recent[0].t
    share = min(1.0, max(0.0, (last.cpu - recent[0].thread.cpu) / span)) if span else None

    def at_rest(motion: Motion, since: float, retries: int = 0) -> Movement:
        return Movement(motion, now - since, retries, since > recent[0].t + REREAD, share)

    moving = Movement("moving", progressed=True, cpu_share=share)
    asleep = _tail(seen, lambda s: s.thread.sleeps == last.sleeps and s.thread.state == last.state)
    slept = last.state != "R" and now - asleep[0].t >= REREAD
    if last.state in "Tt":
        return at_rest("stopped", asleep[0].t) if slept else moving

    wait = last.wait
    if wait is not None:
        same = _tail(seen, lambda sighting: _same_wait(sighting, seen[-1], wait))
        since, retries = same[0].t, last.sleeps - same[0].thread.sleeps
        watched = len(same) >= 3 and now - since >= WATCHED
        if wait.restless:
            if wait.version is not None:
                # An unchanged counter covers the sightings that caught it between two retries.
                since = next(s.t for s in seen if _same_wait(s, seen[-1], wait))
            counted = wait.version is not None and now - since >= REREAD
            if counted or (watched and last_traffic < since):
                return at_rest("blocked", since)
        elif retries and watched and (expires(wait) or wait.nature == "sleep"):
            # In Python, being handed the GIL looks just like the end of a timed wait.
            hidden = python and last.syscall == "futex"
            woken = not hidden and _was_woken(last, activity, now - _RECENT)
            if (share or 0) < _TICKING_CPU_SHARE and not woken:
                return at_rest("ticking", since, retries)
        elif slept:
            began = activity.waiting_since if activity else None
            return at_rest("blocked", min(asleep[0].t, began or now))
        elif watched and wait.nature == "lock" and wait.owners:
            return at_rest("ticking", since, retries)  # signals may be interrupting it
    elif slept:
        return at_rest("blocked", asleep[0].t)

    burning = _tail(seen, lambda sighting: _burns(sighting, seen[-1]))
    since = burning[0].t
    if len(burning) >= 3 and now - since >= WATCHED and last_traffic < since:
        return Movement("busy", now - since, cpu_share=share)
    return moving


def _tail(
    seen: Sequence[Sighting], holds: Callable[[Sighting], bool], at_least: int = 1
) -> Sequence[Sighting]:
    """The latest sightings, back to the first of which `holds` is false."""
    start = len(seen)
    while start and holds(seen[start - 1]):
        start -= 1
    return seen[max(0, min(start, len(seen) - at_least)) :]


def _same_wait(earlier: Sighting, latest: Sighting, wait: Wait) -> bool:
    if earlier is latest:
        return True
    then = earlier.thread.wait
    if then is None or (then.kind, then.key, then.version) != (wait.kind, wait.key, wait.version):
        return False
    if wait.restless:
        # Its stack changes as it spins.
        return wait.version is not None or earlier.thread.io_bytes == latest.thread.io_bytes
    return (
        (then.owners == wait.owners or wait.nature != "lock")
        and earlier.thread.stack == latest.thread.stack
        and _bytes_at(earlier.process, wait) == _bytes_at(latest.process, wait)
    )


def has_bytes_moving(samples: Sequence[ProcessSample], wait: Wait) -> bool:
    return any(_bytes_at(sample, wait) != _bytes_at(samples[-1], wait) for sample in samples[:-1])


def _bytes_at(process: ProcessSample, wait: Wait) -> list[object]:
    """The counters of the descriptors in a wait, which change if bytes move through them."""
    if not wait.files:
        return []
    fds = {file.fd for file in wait.files}
    files = [file for file in process.files if file.fd in fds]
    keys = {file.key for file in files}
    return [
        *(file.queued for file in files if file.kind == "pipe"),
        *((s.written, s.read) for s in process.sockets if f"socket:{s.inode}" in keys),
    ]


def _was_woken(thread: ThreadSample, activity: Activity | None, since: float) -> bool:
    """Whether another thread, not a timer, lately ended a wait at this call site."""
    return activity is not None and any(
        past.waker is not None
        and past.ended > since
        and past.stack_pointer == thread.stack_pointer
        and past.syscall == thread.syscall
        for past in activity.recent
    )


def _burns(earlier: Sighting, latest: Sighting) -> bool:
    thread = earlier.thread
    wants_cpu = thread.wait.kind == "gil" if thread.wait else thread.state == "R"
    allowed_sleeps = _BUSY_SLEEPS_PER_SECOND * (latest.t - earlier.t)
    return (
        wants_cpu
        and thread.io_bytes == latest.thread.io_bytes
        and latest.thread.sleeps - thread.sleeps <= allowed_sleeps
    )
