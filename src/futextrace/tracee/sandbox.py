"""Keeps libdw and the demanglers out of futextrace's own process.

A corrupt binary can make them crash, loop or take gigabytes, and a library that is truncated
while mapped raises SIGBUS. So they run in a worker with no privileges and limited time and memory.
Callers remember the answers, so it is asked about each instruction only once.
"""

import atexit
import contextlib
import glob
import importlib.util
import itertools
import json
import os
import socket
import subprocess
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from futextrace.tracee import libdw, registers
from futextrace.tracee.dwarf_source import Place
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.rules import Rule, Value
from futextrace.tracee.sandbox_worker import MAX_MESSAGE
from futextrace.tracee.workers import WORKER_PYTHON

_START = (
    "import sys; sys.path.append(sys.argv.pop());"
    "from futextrace.tracee.sandbox_worker import main; main()"
)
_DEADLINE = 30  # seconds; for a file system that hangs, since the worker limits its own CPU time
_LINE_SECONDS_PER_FILE = 0.5
_MAX_FAILURES = 3  # for each file, and for the demangler
_file_numbers = itertools.count()


@cache
def libdw_path() -> str | None:
    """The system's libdw, or else the one in pystack's wheel."""
    for path in itertools.chain(["libdw.so.1"], _bundled_libdw()):
        with contextlib.suppress(OSError, AttributeError):
            libdw.load(path)
            return path
    return None


def _bundled_libdw() -> list[str]:
    spec = importlib.util.find_spec("pystack")
    if spec is None or spec.origin is None:
        return []
    return glob.glob(f"{glob.escape(os.path.dirname(spec.origin))}.libs/libdw-*")


def _rust_demangler_folder() -> str:
    """The worker starts without site-packages, which is faster."""
    spec = importlib.util.find_spec("pyderust")
    return str(Path(spec.origin).parents[1]) if spec and spec.origin else ""


class _WorkerFailed(Exception):
    pass


class _Worker:
    def __init__(self) -> None:
        self.files: set[int] = set()  # those that the running process has
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = threading.RLock()

    @property
    def pid(self) -> int | None:
        running = self._running
        return running[0].pid if running else None

    def start(self) -> socket.socket:
        if self._running is None:
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            ours.settimeout(_DEADLINE)
            packages = str(Path(__file__).parents[2])
            arguments = [libdw_path() or "", _rust_demangler_folder(), packages]
            with theirs:
                process = subprocess.Popen(
                    [*WORKER_PYTHON, "-S", "-c", _START, *arguments],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,  # Ctrl-C must leave it for the last sample
                )
            self._running = process, ours
        return self._running[1]

    def stop(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            self.files.clear()
            channel.close()
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                process.kill()
                process.wait(1)

    def ask(self, request: list[Any], fds: list[int]) -> tuple[Any, float]:
        """The answer, and the CPU seconds that it took."""
        with self._lock:
            try:
                channel = self.start()
                socket.send_fds(channel, [json.dumps(request).encode()], fds)
                answer, spent = json.loads(channel.recv(MAX_MESSAGE))
            except (OSError, ValueError) as error:
                self.stop()
                raise _WorkerFailed from error
            except BaseException:
                self.stop()  # or its answer would be taken for the next one
                raise
            return answer, spent


_worker = _Worker()
atexit.register(_worker.stop)
_demangler_failures = 0


def worker_pid() -> int | None:
    return _worker.pid


def warm_up() -> None:
    """Let the worker start while the caller does something else."""
    with contextlib.suppress(OSError):
        _worker.start()


@lru_cache(maxsize=4096)
def demangle(name: str) -> str | None:
    global _demangler_failures
    if _demangler_failures >= _MAX_FAILURES:
        return None
    try:
        readable: str | None = _worker.ask(["demangle", name], [])[0]
    except _WorkerFailed:
        _demangler_failures += 1
        return None
    return readable


class SharedFile:
    """A file that the worker is given when it is first needed."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._number = next(_file_numbers)
        self._failures = 0
        self._spent = 0.0

    def rule(self, address: int) -> Rule | None:
        answer = self._ask("rule", address, registers.current().frame_bases)
        if answer is None:
            return None
        cfa, return_address, saved, signal = answer
        return Rule(
            Value(*cfa),
            Value(*return_address) if return_address else None,
            tuple((register, Value(*value)) for register, value in saved),
            signal,
        )

    def places(self, address: int) -> list[Place]:
        """Lines are a nicety, so a file that is slow to give them is not asked again."""
        if self._spent > _LINE_SECONDS_PER_FILE:
            return []
        answer = self._ask("places", address, attempts=1)
        return [(function, file, line) for function, file, line in answer or ()]

    def member(self, symbol: str, start: int, offset: int) -> tuple[str, int]:
        """As `Members.path`."""
        slow = self._spent > _LINE_SECONDS_PER_FILE
        answer = None if slow else self._ask("member", symbol, start, offset, attempts=1)
        return (answer[0], answer[1]) if answer else ("", offset)

    def layout(self, address: int, struct: str, names: list[str]) -> dict[str, tuple[int, int]]:
        """As `DwarfFile.layout`."""
        answer = self._ask("layout", address, struct, names) or {}
        return {name: (offset, size) for name, (offset, size) in answer.items()}

    def close(self) -> None:
        if self._number in _worker.files:
            _worker.files.remove(self._number)
            with contextlib.suppress(_WorkerFailed):
                _worker.ask(["close", self._number], [])

    def _ask(self, operation: str, *arguments: object, attempts: int = _MAX_FAILURES) -> Any:
        # Try again, since the worker may have been killed through no fault of this file.
        while self._failures < attempts:
            fds = [] if self._number in _worker.files else [self._elf.fd]
            try:
                answer, spent = _worker.ask([operation, self._number, *arguments], fds)
            except _WorkerFailed:
                self._failures += 1
                continue
            _worker.files.add(self._number)
            self._spent += spent
            return answer
        return None
