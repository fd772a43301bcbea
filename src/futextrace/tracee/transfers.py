"""Notices a thread that runs inside large reads or writes, which a stop could cut short."""

from futextrace.tracee import procfs

_WINDOW = 0.25  # seconds; CPU times come in ticks
_LARGE = 4096  # the kernel looks for a stop between pages
_LARGE_FOR_LIFE = 1 << 16  # an interpreter's start alone averages more than a page a call


class Transfers:
    """One thread's. /proc shows it as running whether it computes or is in such a call."""

    def __init__(self) -> None:
        self._at: float | None = None
        self._totals: tuple[float, ...] = (0, 0, 0, 0)
        self._large = False

    def are_large(self, now: float, pid: int, tid: int) -> bool:
        if self._at is None or now - self._at >= _WINDOW:
            stat = procfs.read_stat(pid, tid)
            totals = (*(procfs.read_io(pid, tid) or (0, 0)), stat.system_cpu, stat.cpu)
            moved, calls, system, cpu = (a - b for a, b in zip(totals, self._totals, strict=True))
            limit = _LARGE_FOR_LIFE if self._at is None else _LARGE
            self._large = moved > limit * calls and system > cpu / 4
            self._at, self._totals = now, totals
        return self._large
