"""A deadline for reading a job.

A read of a binary on a dead mount, or of memory that a wedged driver has locked, ends for no signal
short of SIGKILL. So it is made by a thread that can be left behind.
"""

import contextlib
import contextvars
import ctypes
import os
import queue
import signal
import threading
from collections.abc import Callable
from functools import partial

from futextrace.model.events import ProcessSample
from futextrace.model.state import ThreadSample
from futextrace.record.threads import look_at
from futextrace.tracee import procfs, sandbox
from futextrace.tracee.freezer import is_frozen

# Seconds for which the thread neither runs nor wants to. One dead mount can stop every read.
_PATIENCE, _PATIENCE_AGAIN = 5.0, 1.0
_TICK = 0.5
# They must not stop futextrace while it holds a thread, which only the reading thread can know.
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class _LeftBehind(BaseException):
    """Raised in the thread when its read does return, so that it goes no further."""


class Deadline:
    def __init__(self) -> None:
        self.reading: int | None = None  # an action keeps this at the pid that it is reading
        self.stuck: dict[int | None, _ReadingThread] = {}
        self._thread: _ReadingThread | None = None

    def run(self, action: Callable[[], None]) -> bool:
        """False if it was left behind. What it was reading is then `stuck`."""
        thread = self._thread if self._thread and self._thread.usable else _ReadingThread()
        self._thread, self.reading = thread, None
        if not thread.run(action, _PATIENCE_AGAIN if self.stuck else _PATIENCE):
            self.stuck[self.reading] = thread
        return thread.usable

    def recovered(self) -> list[int]:
        """The processes whose reads have returned since the last call."""
        ended = [pid for pid, thread in self.stuck.items() if not thread.alive]
        for pid in ended:
            del self.stuck[pid]
        return [pid for pid in ended if pid is not None]

    def close(self) -> None:
        if self._thread:
            self._thread.close()


class _ReadingThread:
    def __init__(self) -> None:
        self.usable = True
        self._actions: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def run(self, action: Callable[[], None], patience: float) -> bool:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SUSPENDING)
        done = False
        try:
            self._actions.put(partial(contextvars.copy_context().run, action))
            done, error = self._wait(patience)
        finally:
            if not done:
                ident = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_LeftBehind))
                self.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if error:
            raise error
        return done

    def close(self) -> None:
        self.usable = False
        self._actions.put(None)

    def _wait(self, patience: float) -> tuple[bool, Exception | None]:
        # Counted in ticks, so that being suspended is not mistaken for being stuck.
        pid, tid, slept, silent = os.getpid(), self._thread.native_id or 0, None, 0.0
        while silent < patience:
            with contextlib.suppress(queue.Empty):
                return True, self._outcomes.get(timeout=_TICK)
            before, slept = slept, procfs.read_status(pid, tid).sleeps
            moves = slept != before or procfs.read_stat(pid, tid).state == "R"
            silent = 0.0 if moves or _libdw_is_at_work() else silent + _TICK
        return False, None

    def _serve(self) -> None:
        with contextlib.suppress(_LeftBehind):
            while action := self._actions.get():
                try:
                    action()
                except Exception as error:
                    self._outcomes.put(error)
                else:
                    self._outcomes.put(None)


def _libdw_is_at_work() -> bool:
    """Waiting for a worker that runs, or wants to, is not being stuck."""
    with contextlib.suppress(OSError):
        pid = sandbox.worker_pid()
        return pid is not None and procfs.read_stat(pid).state == "R"
    return False


def bare_sample(now: float, pid: int) -> ProcessSample:
    """What the scheduler knows, for which neither memory nor a file is touched. Raises OSError."""
    threads = []
    for tid in procfs.list_tids(pid):
        with contextlib.suppress(OSError):
            look = look_at(pid, tid, may_trace=False)
            stat, sleeps = look.stat, look.status.sleeps
            known = tid, stat.started, stat.name, stat.state, stat.cpu, sleeps
            threads.append(ThreadSample(*known, run_delay=look.run_delay))
    return ProcessSample(now, pid, tuple(threads), frozen=is_frozen(pid, pid))
