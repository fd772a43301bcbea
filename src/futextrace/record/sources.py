"""The text around lines of a live job's source.

The job chooses the paths, so a worker reads them: under the job's root, with its rights, and by a
deadline. Text that may differ from what the job runs is worse than none, and is left out.
"""

import contextlib
import json
import os
import select
import subprocess
import time
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from futextrace.model.events import ProcessInfo, SourceText
from futextrace.model.state import Frame
from futextrace.record.reader import live_thread
from futextrace.tracee import procfs
from futextrace.tracee.workers import WORKER_PYTHON

DEADLINE = 2.0  # seconds for the files of one diagnosis
MAX_PLACES = 32  # of one diagnosis
_START_DEADLINE = 20.0  # for the worker's interpreter, on a busy machine
_MAX_REMEMBERED = 1024
_MAX_WIDTH = 200
_FILE_CAPABILITIES = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
_START = (
    "import sys; sys.path.append(sys.argv.pop());"
    "from futextrace.record.source_worker import main; main()"
)


class Place(NamedTuple):
    process: ProcessInfo
    frame: Frame


class _Request(NamedTuple):
    frame: Frame
    tid: int
    path: str
    began: float  # on the wall clock
    binary: str | None
    view: tuple[Any, ...]  # its rights first; equal for processes that see the same files


class Sources:
    """Reads each place once, and again only for a program that was started since."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, int | None], tuple[float, SourceText | None]] = {}
        self._gave_up = False  # or workers would pile up on a dead mount
        self._time_left = DEADLINE

    def read(self, now: float, places: Sequence[Place]) -> list[SourceText]:
        """For the first few distinct places, those that can be read. New ones are dated `now`."""
        if len(self._known) > _MAX_REMEMBERED:
            self._known.clear()
        distinct: dict[tuple[str | None, int | None], Place] = {}
        for place in places:
            if len(distinct) < MAX_PLACES:
                distinct.setdefault((place.frame.file, place.frame.line), place)
        batches: dict[object, list[_Request]] = {}
        for key, place in distinct.items():
            with contextlib.suppress(OSError):
                request = _request(place)
                if request and (key not in self._known or self._known[key][0] < request.began):
                    self._known[key] = max(time.time(), request.began), None
                    batches.setdefault(request.view, []).append(request)
        self._time_left = DEADLINE
        for batch in batches.values():
            with contextlib.suppress(OSError, ValueError):
                for request, answer in zip(batch, list(self._ask(batch)), strict=False):
                    key = request.frame.file, request.frame.line
                    text = _decode(now, request.frame, *answer) if answer else None
                    self._known[key] = self._known[key][0], text
        return [text for key in distinct if (text := self._known.get(key, (0, None))[1])]

    def _ask(self, batch: list[_Request]) -> Iterator[Any]:
        if self._gave_up:
            return
        places = [(each.path, each.frame.line, each.began, each.binary) for each in batch]
        worker = subprocess.Popen(
            [*WORKER_PYTHON, "-S", "-c", _START, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # Ctrl-C is for the job and the recorder
        )
        assert worker.stdin and worker.stdout
        try:
            with worker.stdin:
                worker.stdin.write(json.dumps([batch[0].tid, batch[0].view[0], places]).encode())
            yield from map(json.loads, self._receive(worker.stdout.fileno()).split(b"\n")[1:-1])
        finally:
            worker.kill()
            worker.stdout.close()
            # One that is stuck in the file system may not die, and is left to init.
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(0.2)

    def _receive(self, answers: int) -> bytes:
        waiting, received = select.poll(), b""
        waiting.register(answers, select.POLLIN)
        waiting.poll(1000 * _START_DEADLINE)
        deadline = time.monotonic() + self._time_left
        while waiting.poll(max(0, 1000 * (deadline - time.monotonic()))):
            if not (more := os.read(answers, 1 << 16)):
                self._time_left = deadline - time.monotonic()
                return received
            received += more
        self._gave_up = True
        return received


def _request(place: Place) -> _Request | None:
    """None if the frame has no file, or the process is no longer the one that was sampled."""
    info, frame = place
    stat = procfs.read_stat(info.pid)
    tid, path = live_thread(info.pid, stat), frame.file
    if not (tid and path and frame.line) or stat.started != info.started or path[0] == "<":
        return None
    root, binary = os.readlink(f"/proc/{tid}/root"), None
    if not frame.python:
        binary = next((p for p in info.libraries if os.path.basename(p) == frame.module), None)
        if binary is None or not os.path.isabs(path):  # relative to where it was compiled
            return None
        binary = _within(root, binary)
    elif not os.path.isabs(path):  # the script, before Python 3.9
        path = os.path.join(_within(root, os.readlink(f"/proc/{tid}/cwd")), path)
    view = _rights(tid), procfs.namespace(tid, "mnt"), root
    return _Request(frame, tid, path, _began(info.pid), binary, view)


def _within(root: str, path: str) -> str:
    """After a plain chroot, /proc gives paths from our root instead of the process's."""
    return path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path


def _rights(tid: int) -> tuple[int, int, tuple[int, ...], int]:
    """The user, group, other groups and capabilities by which it opens files."""
    rows = (row.partition(":") for row in procfs.read_text(f"/proc/{tid}/status").split("\n"))
    status = {name: value.split() for name, _, value in rows}
    capabilities = int(status["CapEff"][0], 16) & _FILE_CAPABILITIES
    if procfs.namespace(tid, "user") != procfs.namespace(os.getpid(), "user"):
        capabilities = 0
    groups = tuple(map(int, status["Groups"]))
    return int(status["Uid"][3]), int(status["Gid"][3]), groups, capabilities


def _began(pid: int) -> float:
    """When its program was started, at the latest. A forked child runs what its parent loaded."""
    stat = procfs.read_stat(pid)
    while stat.forked and stat.parent:
        stat = procfs.read_stat(stat.parent)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (stat.started + 1) / procfs.TICKS_PER_SECOND
    return time.time() - age


def _decode(
    now: float, frame: Frame, first: int, head: list[str], lines: list[str]
) -> SourceText | None:
    encoding = "utf-8-sig"
    if frame.python:
        with contextlib.suppress(SyntaxError):
            rows = (row.encode("latin-1") + b"\n" for row in head)
            encoding, _ = tokenize.detect_encoding(rows.__next__)
    try:
        texts = [row.encode("latin-1").decode(encoding, "replace") for row in lines]
    except (LookupError, ValueError):
        return None
    return SourceText(now, frame.file or "", first, tuple(map(_tidy, texts)))


def _tidy(line: str) -> str:
    line = line.encode(errors="replace").decode().expandtabs(4).rstrip()
    return line if len(line) <= _MAX_WIDTH else line[: _MAX_WIDTH - 1] + "…"
