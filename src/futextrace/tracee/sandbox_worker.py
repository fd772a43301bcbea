"""The process in which C libraries parse a target's files. See sandbox.py.

It imports little, because it starts on the way to every diagnosis.
"""

import array  # noqa: F401  (recv_fds imports it late, when nobody may be unable to read it)
import contextlib
import ctypes
import json
import os
import re
import resource
import signal
import socket
import sys
import time
from typing import Any

from futextrace.tracee import libdw

MAX_MESSAGE = 1 << 16
_MAX_HEAP = 512 << 20
_CPU_SECONDS_PER_REQUEST = 2
_NOBODY = 65534
# Rust's legacy names are valid C++ ones too, told apart by the hash at their end.
_RUST_NAME = re.compile(r"_R|_ZN.*17h[0-9a-f]{16}E$")


class _Demangler:
    def __init__(self, rust_folder: str) -> None:
        self._demangle = self._rust = None
        if rust_folder:
            sys.path.append(rust_folder)
            with contextlib.suppress(ImportError):
                self._rust = __import__("pyderust").demangle
        with contextlib.suppress(OSError):
            self._demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
            self._demangle.restype = ctypes.c_void_p
        self._free = ctypes.CDLL(None).free

    def __call__(self, name: str) -> str | None:
        if self._rust and _RUST_NAME.match(name):
            with contextlib.suppress(ValueError):
                return str(self._rust(name))
        text = self._demangle(name.encode(), None, None, None) if self._demangle else None
        if not text:
            return None
        readable = ctypes.string_at(text)
        self._free(ctypes.c_void_p(text))
        return readable.decode(errors="replace")


def _confine() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_HEAP, _MAX_HEAP))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with contextlib.suppress(OSError):  # not root, or a user namespace without that id
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


def main() -> None:
    """Answer the requests on standard input, a socket, until it closes."""
    channel = socket.socket(fileno=0)
    library = libdw.load(sys.argv[1]) if sys.argv[1] else None
    demangle = _Demangler(sys.argv[2])
    files: dict[int, libdw.DwarfFile] = {}
    _confine()
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    while True:
        message, fds, _, _ = socket.recv_fds(channel, MAX_MESSAGE, 1)
        if not message:
            os._exit(0)
        # SIGPROF ends the process. CPU time, unlike the clock, is not used up by a busy machine.
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_REQUEST)
        # DWARF can name other files, which libdw would open.
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
        operation, subject, *arguments = json.loads(message)
        started = time.process_time()
        for fd in fds:
            if library:
                files[subject] = libdw.DwarfFile(library, fd)
            os.close(fd)
        answer: Any = None
        if operation == "demangle":
            answer = demangle(subject)
        elif subject in files:
            file = files.pop(subject) if operation == "close" else files[subject]
            answer = getattr(file, operation)(*arguments)
        spent = time.process_time() - started
        reply = json.dumps([answer, spent]).encode()
        channel.send(reply if len(reply) <= MAX_MESSAGE else b"[null, 0]")
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
