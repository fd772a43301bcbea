"""Dates a reading of the scheduler's clock.

Each CPU has its own, which leaves out that CPU's interrupts and stolen time. After months they can
be hours apart, so a reading is compared only with the clock of the CPU that made it. The way to
read that clock is to run there.
"""

import contextlib
import ctypes
import os
import signal
import threading
import time
from collections.abc import Iterable

from futextrace.tracee import procfs

_WAIT = 0.05  # seconds; a reading that takes longer serves the next round

# CDLL lets go of the GIL, so a CPU that a real-time thread hogs holds up only the visitor.
_libc = ctypes.CDLL(None)
_libc.sched_setaffinity.argtypes = (ctypes.c_int, ctypes.c_size_t, ctypes.c_char_p)


class CpuClocks:
    def __init__(self) -> None:
        self._readings: dict[int, tuple[float, float]] = {}  # CPU -> its clock, monotonic time
        self._visitor: threading.Thread | None = None

    def monotonic_time(self, cpu: int, reading: float) -> float | None:
        """The latest that the reading can have been made. None until the clock is read after it."""
        clock, at = self._readings.get(cpu, (0.0, 0.0))
        return at - (clock - reading) if clock >= reading else None

    def read(self, cpus: Iterable[int]) -> None:
        """Read those CPUs' clocks, apart from any that this process is meant to keep off."""
        wanted = os.sched_getaffinity(0).intersection(cpus)
        if not wanted or (self._visitor and self._visitor.is_alive()):
            return
        self._visitor = threading.Thread(target=self._visit, args=(wanted,), daemon=True)
        # It inherits the mask, and must not take a signal that the main thread has deferred.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with contextlib.suppress(RuntimeError):  # no more threads are allowed
                self._visitor.start()
                self._visitor.join(_WAIT)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _visit(self, cpus: set[int]) -> None:
        for cpu in cpus:
            mask = (1 << cpu).to_bytes(8 * (cpu // 64 + 1), "little")
            if _libc.sched_setaffinity(0, len(mask), mask) == 0:
                time.thread_time()  # makes the scheduler bring this thread's record up to date
                if clock := procfs.read_last_ran("thread-self"):
                    self._readings[cpu] = clock, time.monotonic()
