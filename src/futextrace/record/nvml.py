"""The state of the GPUs. NVML can block for ever in the kernel, so a child process asks it."""

import contextlib
import os
import subprocess
import sys

import msgspec

from futextrace.model.events import BlindSpot, Event
from futextrace.model.gpu import Gpu, GpuSample
from futextrace.tracee.workers import WORKER_PYTHON

DEADLINE = 15.0  # seconds; starting NVML takes several where the driver is not kept loaded
_RETRY_AFTER = 60.0

# Isolated mode keeps the current folder, which may be anybody's, off a root process's path.
_START_WORKER = (
    "import sys; parent = int(sys.argv[1]); sys.path[:] = sys.argv[2:];"
    "from futextrace.record.nvml_worker import main; main(parent)"
)


class GpuWatcher:
    """Reports what the worker has written, and gives up on it when it falls silent."""

    def __init__(self, deadline: float = DEADLINE) -> None:
        self._deadline = deadline
        self._worker: subprocess.Popen[bytes] | None = None
        self._start_at: float | None = float("-inf")  # None: never again
        self._heard = 0.0
        self._partial_line = b""

    def poll(self, now: float) -> list[Event]:
        """New samples and problems. Never blocks."""
        if self._worker is None or self._worker.stdout is None or self._worker.stdout.closed:
            return self._start(now)
        try:
            data = os.read(self._worker.stdout.fileno(), 1 << 20)
        except BlockingIOError:
            if now - self._heard < self._deadline:
                return []
            return self._give_up(
                now,
                f"NVML gave no answer for {self._deadline:g} s, so the GPU driver may be wedged:"
                " look for Xid errors in dmesg",
                retry=True,
            )
        if not data:
            return self._give_up(now, "the process that asks NVML ended", retry=True)
        self._heard = now
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        if not lines:
            return []
        try:
            answer = msgspec.json.decode(lines[-1], type=tuple[Gpu, ...] | str)
        except msgspec.DecodeError:
            answer = "its answer made no sense"
        if isinstance(answer, str):
            return self._give_up(now, f"NVML cannot be used ({answer})", retry=False)
        return [GpuSample(now, answer)]

    def close(self) -> None:
        self._start_at = None
        self._stop()
        if self._worker:
            # One that is stuck in the driver does not die, and is left to init.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._worker.wait(0.2)

    def _start(self, now: float) -> list[Event]:
        if self._start_at is None or now < self._start_at:
            return []
        if self._worker and self._worker.poll() is None:
            return []  # the last one is still stuck, and another would only join it
        path = [folder for folder in sys.path if folder]
        try:
            self._worker = subprocess.Popen(
                [*WORKER_PYTHON, "-c", _START_WORKER, str(os.getpid()), *path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the job and the recorder
            )
        except OSError as error:
            return self._give_up(now, f"no process could be started for NVML ({error})", retry=True)
        assert self._worker.stdout
        os.set_blocking(self._worker.stdout.fileno(), False)
        self._heard, self._partial_line = now, b""
        return []

    def _stop(self) -> None:
        if self._worker and self._worker.stdout:
            self._worker.kill()
            self._worker.stdout.close()

    def _give_up(self, now: float, reason: str, *, retry: bool) -> list[Event]:
        self._stop()
        self._start_at = now + _RETRY_AFTER if retry else None
        return [BlindSpot(now, f"the state of the GPUs is unknown: {reason}")]
