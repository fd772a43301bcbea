"""Whether a thread is getting anywhere. Wake-ups are not progress, and neither is running."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from futextrace.analysis.traits import traits
from futextrace.model.events import Activity, ProcessSample
from futextrace.model.gpu import DriverCall
from futextrace.model.snapshot import Motion
from futextrace.model.state import ThreadSample, Wait

REREAD = 0.15  # a wait read again after this long, with no wake-up between, is one wait
WATCHED = 0.9  # what is only inferred must have lasted this long
RECENT = 2.5  # progress within this time keeps a job "running"
AT_WORK = 0.25  # of a core: more than a timer's or a keep-alive's bookkeeping takes
_CPU_PER_TICK = 0.005  # seconds; a heartbeat needs a small part of that
_BUSY_SLEEPS_PER_SECOND = 60  # handing the GIL to a heartbeat is not blocking


class Progress(Enum):
    ADVANCING = auto()
    STILL = auto()
    NOT_MEASURED = auto()  # it spins with no counter, gets no CPU, or has only just been seen


class Sighting(NamedTuple):
    t: float
    thread: ThreadSample
    process: ProcessSample


class Movement(Struct, frozen=True):
    motion: Motion
    progress: Progress
    wait: Wait | None = None  # the one that it stays in
    still_for: float = 0.0  # in this motion, at least
    stalled_for: float = 0.0  # the part of that with no counter moving, and a CPU to be had
    retries: int = 0  # wake-ups after which it was found in the same wait
    moved_lately: bool = False  # though it is at rest now
    cpu_share: float | None = None
    starved_for: float = 0.0  # what waiting for a CPU has taken off `stalled_for`
    dumped: bool = False  # every thread was stopped for the one look, so no second is needed

    @property
    def settled(self) -> bool:
        return self.dumped or self.still_for >= WATCHED


def judge(
    seen: Sequence[Sighting],
    activity: Activity | None,
    last_traffic: float,
    resumed: float | None,
    *,
    python: bool,
) -> Movement:
    """`seen` is oldest first. `last_traffic` is when the thread last sent or received."""
    now, last, process = seen[-1]
    if process.dumped:
        return _from_one_look(last.wait, running=last.state == "R")
    recent = _tail(seen, lambda sighting: now - sighting.t <= RECENT, at_least=2)
    span = now - recent[0].t
    share = min(1.0, max(0.0, (last.cpu - recent[0].thread.cpu) / span)) if span else None

    def at_rest(
        motion: Motion, wait: Wait | None, since: float, retries: int = 0, active: float = 0.0
    ) -> Movement:
        measured = wait is None or not wait.restless or _is_measured(seen, wait, since)
        progress = Progress.STILL if measured else Progress.NOT_MEASURED
        began = max(since, active or since, resumed or since)
        starved = min(now - began, _kept_from_cpu(seen, began))
        lately = max(since, active) > recent[0].t + REREAD
        stalled = now - began - starved
        return Movement(
            motion, progress, wait, now - since, stalled, retries, lately, share, starved
        )

    asleep = _tail(seen, lambda s: s.thread.sleeps == last.sleeps and s.thread.state == last.state)
    slept = last.state != "R" and now - asleep[0].t >= REREAD
    fell_asleep = min(asleep[0].t, now - (last.asleep_for or 0))
    if process.frozen:
        return at_rest("stopped", None, _tail(seen, lambda s: s.process.frozen)[0].t)
    if last.state in "Tt" and slept:
        return at_rest("stopped", None, fell_asleep)

    wait = last.wait
    if wait and wait.restless and (since := _restless_since(seen, wait, last_traffic)) is not None:
        return at_rest("blocked", wait, since)
    if (share or 0) < AT_WORK and (ticks := _ticks(seen)) and (timed := ticks[-1].thread.wait):
        # In Python, being handed the GIL looks just like the end of a timed wait.
        hidden = python and ticks[-1].thread.syscall == "futex"
        if hidden or not _was_woken(ticks[-1].thread, activity, now - RECENT):
            # A loop around a sleep may be doing the work. One around a wait for it is not.
            runs_tasks = any(group.tid == last.tid for group in process.tasks)
            works = timed.nature == "sleep" or traits(timed).timer or runs_tasks
            retries = last.sleeps - ticks[0].thread.sleeps
            worked = _tail(seen, lambda sighting: _no_work_since(sighting.thread, last))[0].t
            worked = max(worked, _since_exchanging(seen)[0].t)
            active = min(now, max(worked, last_traffic)) if works else 0.0
            return at_rest("ticking", timed, ticks[0].t, retries, active)
    if slept and not (wait and wait.restless):
        began = activity.waiting_since if activity and wait else None
        return at_rest("blocked", wait, max(min(fell_asleep, began or now), _last_used(asleep)))
    if wait and wait.nature == "lock" and wait.owners and not wait.restless:
        same = _tail(seen, lambda sighting: _same_wait(sighting, seen[-1], wait))
        if _is_watched(same):  # signals are interrupting it
            return at_rest("ticking", wait, same[0].t, last.sleeps - same[0].thread.sleeps)
    if wait and traits(wait).numbered and wait.version is not None and wait.timeout is None:
        same = _tail(seen, lambda sighting: _same_wait(sighting, seen[-1], wait))
        if _is_watched(same):  # as by SIGCHLD, while another thread forks
            return at_rest("blocked", wait, same[0].t)

    burning = _tail(_since_exchanging(seen), lambda sighting: _burns(sighting, seen[-1]))
    since = burning[0].t
    if _is_watched(burning) and last_traffic < since:
        began = max(since, resumed or since)
        ran = max(0.0, now - began - _kept_from_cpu(seen, began))
        return Movement("busy", Progress.NOT_MEASURED, None, now - since, ran, cpu_share=share)
    progress = Progress.ADVANCING if span >= REREAD else Progress.NOT_MEASURED
    return Movement("moving", progress, cpu_share=share)


def within_driver_call(seen: Sequence[Sighting], call: DriverCall) -> Iterator[Sighting]:
    """While the probes show one call, the counters that move are other threads' doing."""
    for sighting in seen:
        wait = sighting.thread.wait
        if wait and wait.nature == "device" and sighting.t > call.began and call.is_under_way(wait):
            thread = replace(sighting.thread, wait=replace(wait, version=0))
            yield sighting._replace(thread=thread)
        else:
            yield sighting


def since_driver_call(movement: Movement, call: DriverCall | None, now: float) -> Movement:
    """A loop of short calls can look like one call in every sample. The probes tell them apart."""
    if call is None or call.is_query or not movement.wait or movement.wait.nature != "device":
        return movement
    age = now - (call.ended or call.began)
    if age < REREAD:
        return Movement("moving", Progress.ADVANCING, cpu_share=movement.cpu_share)
    return replace(
        movement,
        still_for=min(movement.still_for, age),
        stalled_for=min(movement.stalled_for, age),
        moved_lately=movement.moved_lately or age < RECENT,
    )


def judge_task(
    seen: Sequence[tuple[float, Wait | None]], resumed: float | None, *, dumped: bool
) -> Movement:
    """`seen` is an asyncio task's wait in each sample, oldest first."""
    now, wait = seen[-1]
    if dumped:
        return _from_one_look(wait, running=wait is None)
    since = now
    for t, then in reversed(seen):
        if not (wait and then) or (then.key, then.version) != (wait.key, wait.version):
            break
        since = t
    if now - since < REREAD:
        return Movement("moving", Progress.NOT_MEASURED)
    stalled = now - max(since, resumed or since)
    return Movement("blocked", Progress.STILL, wait, now - since, stalled)


def _from_one_look(wait: Wait | None, *, running: bool) -> Movement:
    """A core shows who waited, but neither for how long nor whether the others got anywhere."""
    if wait is None and running:
        return Movement("moving", Progress.NOT_MEASURED, dumped=True)
    progress = Progress.NOT_MEASURED if wait and wait.restless else Progress.STILL
    return Movement("blocked", progress, wait, dumped=True)


def _tail(
    seen: Sequence[Sighting], holds: Callable[[Sighting], bool], at_least: int = 1
) -> Sequence[Sighting]:
    """The latest sightings, back to the first of which `holds` is false."""
    start = len(seen)
    while start and holds(seen[start - 1]):
        start -= 1
    return seen[max(0, min(start, len(seen) - at_least)) :]


def _is_measured(seen: Sequence[Sighting], wait: Wait, since: float) -> bool:
    """Whether progress would have shown, in a wait that spins or wakes by design."""
    now, last, _ = seen[-1]
    first = next(sighting.thread for sighting in seen if sighting.t >= since)
    if last.state != "R" and (first.state, first.sleeps) == (last.state, last.sleeps):
        return True
    if wait.nature in ("ranks", "device"):
        return wait.counted
    # A poller that sleeps between its tries only returns to the same wait.
    naps = last.sleeps > first.sleeps and last.cpu - first.cpu < AT_WORK * (now - since)
    return wait.version is not None or naps


def _kept_from_cpu(seen: Sequence[Sighting], since: float) -> float:
    """For how long since then it could have run, and was given no CPU."""
    now, last, _ = seen[-1]
    first = next((sighting.thread for sighting in seen if sighting.t >= since), last)
    if last.run_delay is None or first.run_delay is None:
        return 0.0
    # The kernel adds a wait for a CPU to the delay only when that wait ends.
    queued = _tail(seen, lambda s: s.thread.state == "R" and s.thread.cpu == last.cpu, at_least=1)
    return last.run_delay - first.run_delay + now - queued[0].t


def _last_used(asleep: Sequence[Sighting]) -> float:
    """A latch or a queue that others work through is progress, though its waiter sleeps on."""
    counted = [(s.t, s.thread.wait.version) for s in asleep if s.thread.wait]
    counted = [(t, version) for t, version in counted if version is not None]
    changes = (t for (_, before), (t, after) in pairwise(counted) if before != after)
    return max(changes, default=-math.inf)


def _since_exchanging(seen: Sequence[Sighting]) -> Sequence[Sighting]:
    """The sightings since a rank's messages last moved. Its calls may be too short to be seen."""

    def exchanges(sighting: Sighting) -> list[int | None]:
        return [claim.rank.exchanges for claim in sighting.process.claims if claim.rank]

    latest = exchanges(seen[-1])
    if seen[-1].thread.tid != seen[-1].process.pid or latest in ([], [None]):
        return seen
    return _tail(seen, lambda sighting: exchanges(sighting) == latest)


def _is_watched(seen: Sequence[Sighting]) -> bool:
    return len(seen) >= 3 and seen[-1].t - seen[0].t >= WATCHED


def _restless_since(seen: Sequence[Sighting], wait: Wait, last_traffic: float) -> float | None:
    """When a wait that spins or wakes by design began, if it is known to be one wait."""
    if wait.version is not None:
        # An unchanged counter covers the sightings that caught it between two retries.
        since = next(s.t for s in seen if _same_wait(s, seen[-1], wait))
        return since if seen[-1].t - since >= REREAD else None
    same = _tail(seen, lambda sighting: _same_wait(sighting, seen[-1], wait))
    return same[0].t if _is_watched(same) and last_traffic < same[0].t else None


def _ticks(seen: Sequence[Sighting]) -> Sequence[Sighting]:
    """The sightings in a timed wait that the thread keeps going back to, if there is one."""
    # On a loaded machine a ticker is often caught on its way back, waiting for a CPU or the GIL.
    waiting = [sighting for sighting in seen if not _wants_cpu(sighting.thread)]
    wait = waiting[-1].thread.wait if waiting else None
    if wait is None or wait.restless or (wait.timeout is None and wait.nature != "sleep"):
        return ()
    same = _tail(waiting, lambda sighting: _same_wait(sighting, waiting[-1], wait))
    first, last = same[0], same[-1]
    repeats = last.thread.sleeps > first.thread.sleeps
    watched = _is_watched([sighting for sighting in seen if sighting.t >= first.t])
    cheap = seen[-1].thread.cpu - last.thread.cpu <= AT_WORK * min(seen[-1].t - last.t, RECENT)
    return same if repeats and watched and cheap else ()


def counters_moved(then: ThreadSample, now: ThreadSample) -> bool:
    return (then.io_bytes, then.steps or 0) != (now.io_bytes, now.steps or 0)


def _no_work_since(then: ThreadSample, now: ThreadSample) -> bool:
    """Whether a ticker has neither read, written, counted nor computed between its sleeps."""
    burnt, ticks = now.cpu - then.cpu, now.sleeps - then.sleeps
    return not counters_moved(then, now) and burnt <= max(3, ticks) * _CPU_PER_TICK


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


def _wants_cpu(thread: ThreadSample) -> bool:
    return traits(thread.wait).gil if thread.wait else thread.state == "R"


def _burns(earlier: Sighting, latest: Sighting) -> bool:
    thread = earlier.thread
    allowed_sleeps = _BUSY_SLEEPS_PER_SECOND * (latest.t - earlier.t)
    return (
        _wants_cpu(thread)
        and thread.io_bytes == latest.thread.io_bytes
        and latest.thread.sleeps - thread.sleeps <= allowed_sleeps
    )
