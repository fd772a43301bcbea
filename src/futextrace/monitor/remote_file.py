"""An OutputFile that a worker process holds, so that a dead mount can stop only the worker."""

import contextlib
import itertools
import os
import pickle
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import futextrace
from futextrace.model.errors import TraceError
from futextrace.record.pauses import signals_blocked
from futextrace.tracee import procfs
from futextrace.tracee.workers import WORKER_PYTHON

_TICK = 0.05
_WORKER = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
from futextrace.trace.output_worker import serve
serve(*pickle.load(sys.stdin.buffer))
"""


class FileWorker:
    """`call` may never return, so it is for threads that can be left behind."""

    def __init__(self, path: Path, force: bool, owner: tuple[int, int] | None) -> None:
        self.path = path
        self.numbers = itertools.count()
        self.unused: deque[int] = deque()
        self._answers = 0
        self._lock = threading.Lock()
        self._preamble = pickle.dumps((path, force, owner))
        packages = os.path.dirname(os.path.dirname(futextrace.__file__))
        # A scheduler signals every process of a job, and the trace has yet to be completed.
        with signals_blocked():
            self._process = subprocess.Popen(
                [*WORKER_PYTHON, "-S", "-c", _WORKER, packages],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        weakref.finalize(self, _dismiss, self._process)

    def call(self, number: int, method: str, *arguments: object) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with self._lock:
            unused = [self.unused.popleft() for _ in range(len(self.unused))]
            request = self._preamble + pickle.dumps((number, method, arguments, unused))
            self._preamble = b""
            try:
                # Buffers of its own, since a shared one's lock would be held at exit.
                with open(requests.fileno(), "wb", closefd=False) as stream:
                    stream.write(request)
                with open(answers.fileno(), "rb", closefd=False) as reply:
                    answer = pickle.load(reply)
            except (OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
                cause = f"Cannot write {self.path}: the process that wrote it has ended."
                raise TraceError(cause, "Record the job again.") from error
            self._answers += 1
        if isinstance(answer, TraceError):
            raise answer
        return answer

    def wait(self, done: Callable[[float], bool], patience: float) -> bool:
        """Wait with `done`, unless the worker sleeps for so long without giving an answer."""
        answers, silent = self._answers, 0.0
        while not done(_TICK):
            if answers != self._answers:
                answers, silent = self._answers, 0.0
            elif not self._wants_cpu() and (silent := silent + _TICK) >= patience:
                return False
        return True

    def _wants_cpu(self) -> bool:
        """On an overloaded machine, neither the worker nor its caller is to blame for delay."""
        callers = (thread.native_id for thread in threading.enumerate() if thread.daemon)
        for pid in (self._process.pid, *filter(None, callers)):
            with contextlib.suppress(OSError):
                if procfs.read_stat(pid, pid).state == "R":
                    return True
        return False


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    """It is not killed: if its mount comes back, it completes the write that it has begun."""
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)


class RemoteFile:
    def __init__(self, worker: FileWorker, predecessor: "RemoteFile | None" = None) -> None:
        self.path = worker.path
        self._worker, self._number = worker, next(worker.numbers)
        if predecessor:
            predecessor._call("successor", self._number)
        else:
            self._call("create")
        weakref.finalize(self, worker.unused.append, self._number)

    def successor(self) -> "RemoteFile":
        return RemoteFile(self._worker, self)

    def append(self, data: bytes) -> None:
        self._call("append", data)

    def read(self, position: int, size: int) -> bytes:
        return bytes(self._call("read", position, size))

    def is_published(self) -> bool:
        return bool(self._call("is_published"))

    def locate(self) -> str | None:
        place: str | None = self._call("locate")
        return place

    def sync(self) -> None:
        self._call("sync")

    def publish(self) -> None:
        self._call("publish")

    def remove(self) -> None:
        self._call("remove")

    def _call(self, method: str, *arguments: object) -> Any:
        return self._worker.call(self._number, method, *arguments)
