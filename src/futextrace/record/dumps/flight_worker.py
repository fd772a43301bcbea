"""Decodes Flight Recorder dumps in worker processes, under limits on memory and time.

Refusing globals keeps a pickle from running code, but a few bytes can still make the unpickler
fill the memory, hash for ever or overflow its stack. That then ends a worker, and costs one file.
"""

import contextlib
import gc
import os
import resource
import signal
import struct
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from typing import IO

import msgspec

from futextrace.record.dumps.flight_file import FlightFile, decode
from futextrace.record.dumps.recording import Unreadable
from futextrace.tracee.workers import WORKER_PYTHON

MAX_SIZE = 128 << 20
# What a file may take, as a constant and for each of its bytes. Real dumps need far less.
_MEMORY, _MEMORY_PER_BYTE = 128 << 20, 24
_SECONDS, _SECONDS_PER_BYTE = 2.0, 0.3e-6
_MAX_ANSWER = 8 << 20
_MAX_WORKERS = 4
_FILES_PER_WORKER = 16  # fewer are not worth a worker's start

_LENGTH = struct.Struct("<I")
_START = (
    "import sys; sys.path[:] = sys.argv[1:];"
    "from futextrace.record.dumps.flight_worker import serve; serve()"
)


def read_all(paths: Sequence[str]) -> list[FlightFile | str]:
    """For each path its dump, or why it cannot be used."""
    results: list[FlightFile | str] = ["was not read: no worker process could be started"]
    results *= len(paths)
    waiting = deque(enumerate(paths))
    wanted = min(_MAX_WORKERS, len(os.sched_getaffinity(0)), -(-len(paths) // _FILES_PER_WORKER))
    threads = [
        threading.Thread(target=_feed, args=(waiting, results), daemon=True) for _ in range(wanted)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def _feed(waiting: deque[tuple[int, str]], results: list[FlightFile | str]) -> None:
    decoder = msgspec.msgpack.Decoder(FlightFile | str)
    command = [*WORKER_PYTHON, "-c", _START, *filter(None, sys.path)]
    pipe = subprocess.PIPE
    while waiting:
        with (
            contextlib.suppress(IndexError),  # another thread took the last one
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as worker,
        ):
            assert worker.stdin and worker.stdout
            if _receive(worker.stdout) is None:
                return
            while True:
                at, path = waiting.popleft()
                _send(worker.stdin, os.fsencode(path))
                answer = _receive(worker.stdout)
                if answer is None:
                    results[at] = "takes more time or memory than a Flight Recorder dump may"
                    break
                results[at] = decoder.decode(answer)


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    gc.disable()  # its passes would take as long as the unpickling
    _send(sys.stdout.buffer, b"ready")
    while path := _receive(sys.stdin.buffer):
        try:
            answer = msgspec.msgpack.encode(_read(path))
            if len(answer) > _MAX_ANSWER:
                raise Unreadable("has too many groups and tensors")
        except Unreadable as reason:
            answer = msgspec.msgpack.encode(ascii(str(reason))[1:-1])
        except OSError as error:
            answer = msgspec.msgpack.encode(f"cannot be read: {error.strerror}")
        _send(sys.stdout.buffer, answer)
        gc.collect(0)


def _read(path: bytes) -> FlightFile:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_SIZE:
            raise Unreadable(f"is larger than the {MAX_SIZE >> 20} MiB that a dump may have")
        # On top of what is in use, since the allocator may not have returned an earlier file's.
        memory = _address_space() + _MEMORY + size * _MEMORY_PER_BYTE
        _, most = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (memory if most < 0 else min(memory, most), most))
        # CPU time, so that a loaded machine or a slow file system refuses nothing.
        signal.setitimer(signal.ITIMER_PROF, _SECONDS + size * _SECONDS_PER_BYTE)
        return decode(file.read(size))


def _address_space() -> int:
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[0]) * resource.getpagesize()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    header = pipe.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    message = pipe.read(length)
    return message if len(message) == length else None
