"""The file named by --progress. stat can block for ever on a dead mount, so a child calls it."""

import contextlib
import errno
import os
import select
import subprocess

from futextrace.model.events import BlindSpot, Event, ProgressSample
from futextrace.tracee.workers import WORKER_PYTHON

_WAIT = 2.0  # seconds, once for each stat that hangs

# It answers each byte with the size and the time, or with an error number.
_WORKER = """
import os, sys
while os.read(0, 1):
    try:
        found = os.stat(sys.argv[1])
        os.write(1, b"%d %d" % (found.st_size, found.st_mtime_ns))
    except OSError as error:
        os.write(1, b"%d" % error.errno)
"""
_REMEDIES = {
    errno.ENOENT: "Check the path, unless the job has yet to create it.",
    errno.EACCES: "Name a file in a folder that futextrace's user may enter.",
}
_ANOTHER_FILE = "Check its file system, or name a file on a local disk."


class _Unreadable(Exception):
    """The reason and the remedy."""


class ProgressFile:
    def __init__(self, path: str) -> None:
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._shown = os.fsencode(self._path).decode(errors="replace")
        self._worker: subprocess.Popen[bytes] | None = None
        self._answer_is_late = False
        self._state: tuple[int, int] | None = None
        self._problem: str | None = None
        self._told: set[str] = set()

    def check(self) -> None:
        try:
            self._state, self._problem = self._stat(), None
        except _Unreadable as error:
            self._state, self._problem = None, str(error)
        except OSError as error:
            self.close()
            self._state, self._problem = None, f"its worker failed ({error}). It is tried again."

    def events(self, now: float) -> list[Event]:
        """What the last `check` found. Each problem is stated once."""
        events: list[Event] = [ProgressSample(now, self._shown, *self._state or (None, None))]
        if self._problem and self._problem not in self._told:
            self._told.add(self._problem)
            events.append(BlindSpot(now, f"--progress cannot see {self._shown}: {self._problem}"))
        return events

    def close(self) -> None:
        worker, self._worker, self._answer_is_late = self._worker, None, False
        if worker and worker.stdin and worker.stdout:
            worker.kill()
            worker.stdin.close()
            worker.stdout.close()
            # One that is stuck in the file system may not die, and is left to init.
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(0.2)

    def _stat(self) -> tuple[int, int]:
        if self._worker is None:
            self._worker = subprocess.Popen(
                [*WORKER_PYTHON, "-S", "-c", _WORKER, self._path],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the job and the recorder
            )
        assert self._worker.stdin and self._worker.stdout
        answers = self._worker.stdout.fileno()
        if self._answer_is_late:
            self._receive(answers, 0)  # of unknown age, so it is dropped
        self._worker.stdin.write(b"?")
        first, *rest = map(int, self._receive(answers, _WAIT).split())
        if not rest:
            raise _Unreadable(f"{os.strerror(first)}. {_REMEDIES.get(first, _ANOTHER_FILE)}")
        return first, rest[0]

    def _receive(self, answers: int, timeout: float) -> bytes:
        waiting = select.poll()
        waiting.register(answers, select.POLLIN)
        self._answer_is_late = not waiting.poll(1000 * timeout)
        if self._answer_is_late:
            raise _Unreadable(f"no answer in {_WAIT:g} s. {_ANOTHER_FILE}")
        if not (answer := os.read(answers, 100)):
            raise ChildProcessError("it ended")
        return answer
