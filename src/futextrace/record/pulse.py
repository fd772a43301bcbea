"""A look at the job, cheap enough for several times a second, that notices threads stalling."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from futextrace.record.threads import cpu_times
from futextrace.tracee import freezer, procfs

LASTING = 0.7  # seconds; with the pulse's own period, a stall is noticed within about one
_CALM_SHARE = 0.05  # of a core: pollers and GIL waiters use less
_STARVED_SHARE = 0.5  # of its time: a thread that wants a CPU for so long is not calm
_SPIN = 0.03  # seconds of CPU, at least: a starved thread takes long over one small task
_CGROUPS_READ = 4  # processes in each pulse, in turn: they seldom move


def process_cpu(pid: int) -> float:
    """The CPU time of all its threads, in one system call. Raises OSError if it has gone."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


class Spell:
    """For how long a thread has been in one condition."""

    __slots__ = ("_past", "_told", "since")

    def __init__(self) -> None:
        self.since: float | None = None
        self._told = 0  # 1: as lasting; 2: as unusual too
        self._past: deque[float] | None = None

    def update(self, holds: bool, before: float, now: float) -> None:
        if holds and self.since is None:
            self.since = before
        elif not holds and self.since is not None:
            if self._told:
                self._past = self._past or deque(maxlen=3)
                self._past.append(now - self.since)
            self.since, self._told = None, 0

    def withdraw(self) -> None:
        """The condition did not hold after all."""
        self.since, self._told = None, 0

    def news(self, now: float) -> int:
        """1 when it has just begun to last, 2 when it has just lasted longer than usual, else 0."""
        if self.since is None or self._told == 2 or now - self.since < LASTING:
            return 0
        usual = 1.25 * max(self._past) if self._past and len(self._past) == 3 else 0.0
        level = 2 if now - self.since >= usual else 1
        if level == self._told:
            return 0
        self._told = level
        return level


class Alarm(NamedTuple):
    """A spell that has begun to last."""

    pid: int
    spell: Spell
    since: float
    unusual: bool  # for that thread
    stalled: bool  # it is unusual, and no other thread of the process works

    @property
    def lasts(self) -> bool:
        return self.spell.since == self.since


@dataclass(slots=True)
class _Thread:
    ran: float
    delayed: float  # seconds spent waiting for a CPU
    moved: int | None = None  # bytes read and written, while it does not sleep
    spun: float = 0.0  # seconds of CPU in its present spin
    sleeps: int | None = None
    share: float = 0.0  # of a core, since the last pulse
    working_share: float = 0.0  # lately, when it was not calm
    still: Spell = field(default_factory=Spell)  # it has not run at all
    calm: Spell = field(default_factory=Spell)  # it has hardly run
    spinning: Spell = field(
        default_factory=Spell
    )  # it has run without sleeping, reading or writing


@dataclass(slots=True)
class _Process:
    at: float
    cpu: float = -1.0
    code: str = ""
    state: str = ""
    cgroups: str | None = None
    resting: bool = False  # it has not run since the last pulse
    paused_since: float | None = None
    threads: dict[int, _Thread] = field(default_factory=dict)


@dataclass
class Beat:
    """What one pulse found."""

    alarms: list[Alarm] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)  # new, ended, or with other code mapped
    active: bool = False  # some thread both works and sleeps
    spinning: bool = False  # some thread has spun for a while
    paused: bool = False  # some process is stopped or frozen
    paused_for: float = 0.0  # the longest pause that has just ended


class Pulse:
    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        self._began: float | None = None
        self._turn = 0

    def take(self, now: float, pids: Iterable[int]) -> Beat:
        beat = Beat()
        if self._began is None:
            self._began = now
        known, self._processes = self._processes, {}
        for pid in pids:
            process = known.pop(pid, None) or _Process(now)
            try:
                self._measure(now, pid, process, beat)
            except OSError:
                beat.changed.append(pid)
                continue
            self._processes[pid] = process
            _judge(now, pid, process, beat, self._began)
        beat.changed += known
        self._find_pauses(now, beat)
        return beat

    def _find_pauses(self, now: float, beat: Beat) -> None:
        """A whole pause can fall between two rounds, and cgroup v1's leaves no trace of itself."""
        self._turn += _CGROUPS_READ
        frozen: dict[str, bool] = {}
        for index, (pid, process) in enumerate(self._processes.items()):
            paused = process.state == "T"
            if process.resting and not paused:
                its_turn = (index - self._turn) % len(self._processes) < _CGROUPS_READ
                if process.cgroups is None or its_turn:
                    process.cgroups = freezer.cgroups_of(pid, pid)
                if process.cgroups not in frozen:
                    frozen[process.cgroups] = freezer.any_frozen(process.cgroups)
                paused = frozen[process.cgroups]
            since = process.paused_since
            if since is not None and not paused and process.state not in ("Z", "X"):
                beat.paused_for = max(beat.paused_for, now - since)
            process.paused_since = (since or now) if paused else None
            beat.paused = beat.paused or paused

    def _measure(self, now: float, pid: int, process: _Process, beat: Beat) -> None:
        before, process.at = process.at, now
        cpu = process_cpu(pid)
        process.resting = cpu == process.cpu
        if process.resting:
            for thread in process.threads.values():
                _update(thread, 0.0, None, None, before, now)
            return
        process.cpu = cpu
        status = procfs.read_text(f"/proc/{pid}/status")
        process.state = status.partition("\nState:\t")[2][:1]
        # The name and the sizes of the code change with exec, dlopen and exit.
        code = status.partition("\n")[0] + status.partition("\nVmExe:")[2].partition("\nVmPTE")[0]
        if code != process.code:
            process.code = code
            beat.changed.append(pid)
        known, process.threads = process.threads, {}
        alone = "\nThreads:\t1\n" in status
        for tid in (pid,) if alone else procfs.list_tids(pid):
            with contextlib.suppress(OSError):
                ran, delayed = cpu_times(pid, tid)
                if tid not in known:
                    process.threads[tid] = _Thread(ran, delayed)
                    continue
                thread = known[tid]
                burnt, wanted = ran - thread.ran, ran - thread.ran + delayed - thread.delayed
                thread.ran, thread.delayed = ran, delayed
                sleeps = moved = None
                if max(burnt / _CALM_SHARE, wanted / _STARVED_SHARE) > now - before:
                    sleeps = (
                        procfs.sleeps_in(status) if alone else procfs.read_status(pid, tid).sleeps
                    )
                    moved = procfs.read_io_bytes(pid, tid) if _kept_awake(thread, sleeps) else None
                _update(thread, burnt, sleeps, moved, before, now)
                process.threads[tid] = thread


def _kept_awake(thread: _Thread, sleeps: int) -> bool:
    # The allowance is for the stops that sampling itself causes.
    return thread.sleeps is None or sleeps - thread.sleeps <= 2


def _update(
    thread: _Thread, burnt: float, sleeps: int | None, moved: int | None, before: float, now: float
) -> None:
    """`sleeps` is None for a thread that has hardly run."""
    thread.still.update(burnt == 0, before, now)
    thread.calm.update(sleeps is None, before, now)
    thread.share = burnt / (now - before) if now > before else 0.0
    if sleeps is not None:
        thread.working_share = (thread.working_share + 3 * thread.share) / 4
    # A worker whose next task is always there never sleeps, but it reads and writes.
    spun = sleeps is not None and _kept_awake(thread, sleeps) and thread.moved in (None, moved)
    thread.spinning.update(spun, before, now)
    thread.spun = thread.spun + burnt if spun else 0.0
    thread.sleeps = sleeps
    if sleeps is not None:  # a worker that is starved may not run at all between two pulses
        thread.moved = moved


def _judge(now: float, pid: int, process: _Process, beat: Beat, began: float) -> None:
    active = any(
        t.calm.since is None and t.spinning.since is None for t in process.threads.values()
    )
    for tid, thread in process.threads.items():
        if thread.spinning.since is not None and now - thread.spinning.since >= LASTING:
            beat.spinning = True
        # A helper that hovers around the threshold would seem to stall over and over.
        hovers = active and thread.share > thread.working_share / 3
        spells = [thread.still]
        spells += [thread.spinning] if thread.spun >= _SPIN else []
        spells += [] if hovers else [thread.calm]
        for spell in spells:
            level, since = spell.news(now), spell.since
            # The rounds that follow the attach see what was already so.
            if not level or since is None or since == began:
                continue
            if spell is not thread.spinning and _wants_cpu(pid, tid):
                spell.withdraw()
            else:
                beat.alarms.append(Alarm(pid, spell, since, level == 2, level == 2 and not active))
    beat.active = beat.active or active


def _wants_cpu(pid: int, tid: int) -> bool:
    """The kernel counts a wait for a CPU only once it has ended."""
    try:
        return procfs.read_stat(pid, tid).state == "R"
    except OSError:
        return False
