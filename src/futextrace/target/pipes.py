"""How much a pipe holds.

Asking takes the pipe's lock, uninterruptibly, and a blocked splice keeps that lock for as long as
it blocks. So a small worker process asks, and at worst it is the one that waits.
"""

import array
import contextlib
import socket
import subprocess
from collections.abc import Sequence
from functools import cache

from futextrace.target.workers import WORKER_PYTHON

MAX_BATCH = 200  # the kernel passes at most 253 descriptors at once
_PATIENCE = 2.0
_WORKER = f"""
import _socket, array, fcntl, os, termios
link = _socket.socket(fileno=0)
while ancillary := link.recvmsg(1, _socket.CMSG_SPACE(4 * {MAX_BATCH}))[1]:
    answer = b""
    for fd in array.array("i", ancillary[0][2]):
        answer += fcntl.ioctl(fd, termios.FIONREAD, bytes(4))
        os.close(fd)
    link.send(answer)
"""


class _Worker:
    """It ends when our end of the socket closes, however we end."""

    def __init__(self) -> None:
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._overdue = False
        with theirs:
            self._process = subprocess.Popen(
                [*WORKER_PYTHON, "-S", "-c", _WORKER],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def ask(self, fds: Sequence[int]) -> list[int]:
        if self._overdue:
            self._link.settimeout(0)
            self._link.recv(4 * MAX_BATCH)  # raises until the late answer has come
        self._link.settimeout(_PATIENCE)
        socket.send_fds(self._link, [b"?"], fds, socket.MSG_NOSIGNAL)
        self._overdue = True
        answer = self._link.recv(4 * MAX_BATCH)
        self._overdue = False
        return list(array.array("i", answer))


@cache
def _worker() -> _Worker:
    return _Worker()


def queued_bytes(fds: Sequence[int]) -> list[int]:
    """For each of our descriptors, up to MAX_BATCH; nothing if that cannot be known now."""
    with contextlib.suppress(OSError):
        if fds and len(counts := _worker().ask(fds)) == len(fds):
            return counts
    return []
