"""The observation loop. It hands events to a sink, and knows nothing of what they mean."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from futextrace import __version__
from futextrace.model.errors import ProbesUnavailable, UsageError
from futextrace.model.events import (
    Activity,
    BlindSpot,
    Event,
    Executed,
    Exited,
    LongWait,
    ProcessInfo,
    ProcessSample,
    ProgressSample,
    Resumed,
    Spawned,
    Started,
    Stopped,
)
from futextrace.record.job import Job
from futextrace.record.pauses import Pauses
from futextrace.record.progress import ProgressFile
from futextrace.record.pulse import Pulse, process_cpu
from futextrace.record.sampler import Sampler
from futextrace.record.schedule import Round, Schedule
from futextrace.tracee import arch, procfs
from futextrace.tracee.process import Process
from futextrace.tracee.stacks import libdw_problem

if TYPE_CHECKING:
    from futextrace.record.ebpf.probes import Probes
    from futextrace.record.nvml import GpuWatcher

Sink = Callable[[Sequence[Event]], None]

_PULSE_EVERY = 0.2  # at best
# Shares of a core, each with the period at which the pulse stops slowing down to keep to it.
_PULSE_BUDGETS = ((0.0015, 0.5), (0.008, 1.5))
_LONGEST_STEP = 0.5
_PROFILE_EVERY = 0.025
_TOTALS_EVERY = 4.0
_REMEMBERED_EXITS = 4096


class Options(Struct, frozen=True):
    backend: str = "auto"  # or "ebpf" or "ptrace"
    may_stop: bool = True
    hang_after: float | None = None
    condvar: bool = False
    cuda_launch: bool = False
    uprobes: bool = True
    progress: str | None = None  # a file that changes while the job is alive
    code: tuple[str, ...] = ()  # as `Started.code`
    save_source: bool = False


class Session:
    """Make one, `start()` it, `step()` it for as long as you like, `finish()` it, `close()` it."""

    def __init__(self, job: Job, sink: Sink, options: Options) -> None:
        arch.current()
        _check_code(options.code, job)
        self.job = job
        self.fallback: ProbesUnavailable | None = None  # why `auto` has no probes
        self._sink = sink
        self._options = options
        self._probes = self._load_probes()
        self._sampler = Sampler(
            may_stop=options.may_stop, off_limits=job.off_limits, on_new_code=self._on_new_code
        )
        self._pulse = Pulse()
        self._pauses = Pauses()
        self._job_paused = False
        self._schedule = self._new_schedule()
        self._progress = ProgressFile(options.progress) if options.progress else None
        self._gpus: GpuWatcher | None = None
        self._next_pulse = self._totals_read = 0.0
        self._exits_since_totals = 0
        self._followed_peers: set[int] = set()
        self._probed_exits: dict[int, None] = {}  # oldest first
        self._unpaid: tuple[float, bool] | None = None  # CPU time before the last sampling

    @property
    def backend(self) -> str:
        return "ebpf" if self._probes else "ptrace"

    def start(self) -> None:
        """Begin the recording. The first `round()` can wait until a command has been released."""
        _allow_many_files()
        now = time.monotonic()
        started = Started(
            now,
            socket.gethostname(),
            _boot_id(),
            procfs.namespace(os.getpid(), "pid"),
            time.time(),
            "ebpf" if self._probes else "ptrace",
            __version__,
            self.job.label,
            self._options.hang_after,
            self._probes.traffic_source if self._probes else None,
            self._options.code,
        )
        self._sink([started])
        if problem := libdw_problem():
            self._sink([BlindSpot(now, problem)])
        self._follow(self.job.members)

    def attach(self, *, will_step: bool = True) -> None:
        """The first round. It reads every library, so the budget is not charged for it."""
        if will_step:
            self._pulse.take(time.monotonic(), self.job.members)  # what stalls from now is news
        self.round()
        self._schedule = self._new_schedule()

    def step(self) -> bool:
        """Wait a fraction of a second at most, and do what is due. True if that was a round."""
        if self._unpaid:  # only now, so that what the caller did with the events is counted
            self._schedule.spend(max(0, self._cpu() - self._unpaid[0]), whole_round=self._unpaid[1])
            self._unpaid = None
        self._sleep(
            min(self._next_pulse, self._schedule.next_fixed, time.monotonic() + _LONGEST_STEP)
        )
        if time.monotonic() >= self._next_pulse:
            self._take_pulse()
        if self._pauses.take():
            self._resume()
        now = time.monotonic()
        if due := self._schedule.due(now):
            self._unpaid = self._cpu(), due.pids is None
            self.round(due)
            self._schedule.round_taken(due, now, time.monotonic())
        elif self._schedule.profile_due(now):
            self._unpaid = self._cpu(), False
            self._emit(self._sampler.profile(now))
        return due is not None

    def request_round(self, after: float) -> None:
        self._schedule.request(time.monotonic() + after)

    def round(self, scope: Round | None = None) -> None:
        only = scope.pids if scope else None
        if self._was_paused():
            self._resume()
            only = None
        events = self._sample(only)
        if self._was_paused():  # these samples may date from either side of the pause
            self._emit(
                [event for event in events if not isinstance(event, ProcessSample | ProgressSample)]
            )
            self._resume()
            events = self._sample(None)
        self._emit(events)
        self._follow(self._sampler.peers - self._followed_peers)
        self._followed_peers = set(self._sampler.peers)
        self._poll_gpus()

    def _sample(self, only: frozenset[int] | None) -> list[Event]:
        if self._progress:
            self._progress.check()  # it can be slow, so before the round's time is taken
        self._catch_up()
        now = time.monotonic()
        self._read_totals(now)
        events = self._progress.events(now) if self._progress else []
        return events + self._sampler.round(now, self.job.members, only=only)

    def _was_paused(self) -> bool:
        if self._job_paused:
            self._take_pulse()
        return self._pauses.take()

    def _resume(self) -> None:
        """Forget how long anything has stood still, and look at the job as if newly attached."""
        now = time.monotonic()
        self._sampler.resume(now)
        self._emit([Resumed(now)])
        self._schedule = self._new_schedule()
        self.request_round(0)

    def watch(self, seconds: float, cut_short: Callable[[], bool]) -> None:
        """Pass the time between two rounds, profiling the threads that spin."""
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline and not cut_short():
            self._emit(self._sampler.profile(now))
            self._sleep(min(deadline, time.monotonic() + _PROFILE_EVERY))

    def finish(self, reason: str) -> None:
        self._catch_up()
        now = time.monotonic()
        self._read_totals(now)
        self._emit(self._sampler.exits(now))
        self._sink([Stopped(time.monotonic(), reason)])

    def close(self) -> None:
        """Detach from everything. The job runs on."""
        probes, gpus, self._probes, self._gpus = self._probes, self._gpus, None, None
        with contextlib.ExitStack() as closing:
            for part in (probes, gpus, self._progress, self._sampler, self._pauses):
                if part:
                    closing.callback(part.close)

    def _new_schedule(self) -> Schedule:
        options = self._options
        return Schedule(time.monotonic(), timed=bool(options.hang_after or options.progress))

    def _load_probes(self) -> Probes | None:
        options = self._options
        if options.backend == "ptrace":
            return None
        from futextrace.record.ebpf.probes import Probes

        try:
            return Probes(
                whole_machine=self.job.everything,
                condvar=options.condvar,
                uprobes=options.uprobes,
                cuda_launch=options.cuda_launch,
            )
        except ProbesUnavailable as error:
            if options.backend == "ebpf" or options.condvar or options.cuda_launch:
                raise
            self.fallback = error
            return None

    def _follow(self, pids: Iterable[int]) -> None:
        if self._probes:
            for pid in pids:
                self._probes.follow(pid)

    def _on_new_code(self, process: Process) -> None:
        if self._probes:
            self._probes.notice(process)
        if self._gpus is None and any("/libcuda.so" in m.path for m in process.code_mappings):
            from futextrace.record.nvml import GpuWatcher

            self._gpus = GpuWatcher()
            self._poll_gpus()

    def _poll_gpus(self) -> None:
        if self._gpus:
            self._emit(self._gpus.poll(time.monotonic()))

    def _sleep(self, until: float) -> None:
        while (left := until - time.monotonic()) > 0:
            if self._probes is None:
                time.sleep(left)
                return
            waiting = select.poll()
            waiting.register(self._probes.fileno(), select.POLLIN)
            if waiting.poll(1000 * left):
                time.sleep(min(left, 0.02))  # so that a stream of events is read in batches
                self._drain()

    def _take_pulse(self) -> None:
        cpu = time.process_time()
        self._catch_up()
        now = time.monotonic()
        beat = self._pulse.take(now, [*self.job.members, *self._sampler.peers])
        cost = time.process_time() - cpu
        periods = (min(cost / share, longest) for share, longest in _PULSE_BUDGETS)
        self._next_pulse = now + max(_PULSE_EVERY, *periods)
        self._schedule.notice(beat)
        self._pauses.add(beat.paused_for)
        self._job_paused = beat.paused
        self._emit(self._sampler.exits(now, beat.changed))
        for pid in beat.changed:
            if pid in self.job.members or pid in self._sampler.peers:
                self._emit(self._sampler.glance(now, pid))
        self._poll_gpus()
        # Reading them also frees the probes' entries for threads and sockets that have gone.
        if now - self._totals_read > (1.0 if self._exits_since_totals > 200 else _TOTALS_EVERY):
            self._read_totals(now)

    def _read_totals(self, now: float) -> None:
        self._totals_read, self._exits_since_totals = now, 0
        if self._probes:
            self._emit(self._probes.totals(now), from_probes=True)

    def _catch_up(self) -> None:
        self._drain()
        self._follow(self.job.refresh())

    def _drain(self) -> None:
        events = self._probes.drain() if self._probes else []
        for event in events:
            self._exits_since_totals += isinstance(event, Exited)
            if isinstance(event, Spawned) and event.tid == event.pid:
                self.job.adopt(event.pid, event.parent_pid)
                self._probed_exits.pop(event.pid, None)
            elif isinstance(event, Exited) and event.tid is None:
                self._probed_exits[event.pid] = None
                if len(self._probed_exits) > _REMEMBERED_EXITS:
                    del self._probed_exits[next(iter(self._probed_exits))]
        self._emit(events, from_probes=True)

    def _emit(self, events: Sequence[Event], *, from_probes: bool = False) -> None:
        if from_probes:
            ours = self.job.is_ours
            events = [_without_our_wakes(e) for e in events if not ours(getattr(e, "pid", 0) or 0)]
        elif self._probes and any(isinstance(event, Exited | Executed) for event in events):
            # The probes know when and how. The sampler's word counts only where they missed it.
            self._drain()
            events = [event for event in events if not self._already_probed(event)]
        if events:
            self._sink(events)

    def _already_probed(self, event: Event) -> bool:
        if isinstance(event, Exited | ProcessInfo):
            return event.pid in self._probed_exits
        return isinstance(event, Executed)

    def _cpu(self) -> float:
        total = time.process_time()
        for pid in self.job.helpers:
            with contextlib.suppress(OSError):
                total += process_cpu(pid)
        return total


def _check_code(code: Iterable[str], job: Job) -> None:
    roots = ("", *(f"/proc/{pid}/root" for pid in job.members))  # a container has its own paths
    for path in filter(os.path.isabs, code):
        if not any(os.path.exists(root + path) for root in roots):
            raise UsageError(
                f"--code {path} does not exist, here or in the job's container.",
                "Name a folder, or a package as it is imported.",
            )


def _without_our_wakes(event: Event) -> Event:
    """Releasing a command wakes it, which is no part of the job's history."""
    if isinstance(event, Activity) and any(wait.waker == os.getpid() for wait in event.recent):
        return replace(event, recent=tuple(w for w in event.recent if w.waker != os.getpid()))
    if isinstance(event, LongWait) and event.wait.waker == os.getpid():
        return replace(event, wait=replace(event.wait, waker=None))
    return event


def _boot_id() -> str:
    try:
        return procfs.read_text("/proc/sys/kernel/random/boot_id").strip()
    except OSError:
        return ""


def _allow_many_files() -> None:
    """The unwinder keeps every library of every process open."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
