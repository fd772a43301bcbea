"""How long threads have been asleep, the time before the attach included."""

from collections.abc import Iterable
from dataclasses import dataclass

from futextrace.record.threads import Look
from futextrace.tracee import procfs
from futextrace.tracee.cpu_clocks import CpuClocks


@dataclass(slots=True)
class _Sleep:
    identity: tuple[int, int]  # the thread's start time and switch count
    cpu: int
    last_ran: float | None  # on that CPU's clock
    since: float | None = None  # monotonic


class SleepAges:
    """For the threads of one process. Each sleep is read once, however long it lasts."""

    def __init__(self, pid: int, clocks: CpuClocks) -> None:
        self._pid = pid
        self._clocks = clocks
        self._sleeps: dict[int, _Sleep] = {}
        self._paused_until = float("-inf")

    def restart(self, now: float) -> None:
        """Count only from now. Cgroup v1's freezer can pause a sleeper without waking it."""
        self._paused_until = now

    def measure(self, now: float, looks: Iterable[Look]) -> dict[int, float]:
        """Lower bounds by tid, for the threads of which one is known."""
        known, self._sleeps, ages = self._sleeps, {}, {}
        for look in looks:
            if look.stat.state == "R" or look.dead:
                continue
            sleep = known.get(look.tid)
            if sleep is None or sleep.identity != (look.stat.started, look.status.sleeps):
                sleep = self._read(look)
            if sleep is None:
                ages[look.tid] = 0.0
            else:
                self._sleeps[look.tid] = sleep
        if undated := self._date(self._sleeps.values()):
            self._clocks.read(sleep.cpu for sleep in undated)
            self._date(undated)
        for tid, sleep in self._sleeps.items():
            if sleep.since is not None:
                ages[tid] = round(max(0.0, now - max(sleep.since, self._paused_until)), 3)
        return ages

    def _read(self, look: Look) -> _Sleep | None:
        """None if the thread has woken since the look."""
        pid, tid = self._pid, look.tid
        last_ran = procfs.read_last_ran(f"{pid}/task/{tid}")
        try:
            # In this order: still asleep, and no new sleep has begun.
            stat, status = procfs.read_stat(pid, tid), procfs.read_status(pid, tid)
        except OSError:
            return None
        if stat.state == "R" or status.sleeps != look.status.sleeps:
            return None
        return _Sleep((stat.started, status.sleeps), stat.processor, last_ran)

    def _date(self, sleeps: Iterable[_Sleep]) -> list[_Sleep]:
        """Returns those that need a newer reading of their CPU's clock."""
        undated = []
        for sleep in sleeps:
            if sleep.since is None and sleep.last_ran is not None:
                sleep.since = self._clocks.monotonic_time(sleep.cpu, sleep.last_ran)
                if sleep.since is None:
                    undated.append(sleep)
        return undated
