"""Notices time in which the recorder, and so perhaps the job, was suspended or frozen."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

from futextrace.tracee import procfs

_TICK = 0.5
_SLACK = 0.2  # seconds by which a tick may be late for no reason that matters
_NOTICED = 0.7  # seconds of pauses, in all, after which stillness is measured afresh
_FORGIVEN = 0.01  # seconds in each tick, so that rare hiccups do not add up over days


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """Threads and processes that are started meanwhile inherit this."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_thread(run: Callable[[], None]) -> None:
    """It takes no signals, since only the main thread's waits should end for them."""
    with signals_blocked():
        threading.Thread(target=run, daemon=True).start()


class Pauses:
    """A thread that does nothing but tick is late only after a pause, whatever the recorder was
    doing when it began. The recorder's own slow reads are no pause, nor is waiting for a CPU.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._lost = 0.0
        self._ticked, self._busy = time.monotonic(), _busy_times()
        start_thread(self._run)

    def add(self, seconds: float) -> None:
        with self._lock:
            self._lost += seconds

    def take(self) -> bool:
        """Whether there has been a pause since this was last true."""
        if time.monotonic() - self._ticked > _TICK + _SLACK:
            self._tick()  # after a pause, either thread may be the first to run
        with self._lock:
            paused = self._lost >= _NOTICED
            self._lost = 0.0 if paused else self._lost
        return paused

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(_TICK):
            self._tick()

    def _tick(self) -> None:
        with self._lock:
            before, self._busy = self._busy, _busy_times()
            now = time.monotonic()
            # Whichever thread ran, or waited for a CPU, may have kept the GIL meanwhile.
            busy = sum(spent - before.get(tid, 0.0) for tid, spent in self._busy.items())
            late = now - self._ticked - _TICK - busy
            if late > _SLACK:
                self._lost += late
            elif self._lost < _NOTICED:
                self._lost = max(0.0, self._lost - _FORGIVEN)
            self._ticked = now


def _busy_times() -> dict[int, float]:
    """For how long each of our threads has had a CPU, or has wanted one."""
    tids = (thread.native_id for thread in threading.enumerate())
    return {tid: sum(procfs.read_schedstat(os.getpid(), tid) or ()) for tid in tids if tid}
