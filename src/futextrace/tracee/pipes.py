"""How much a pipe holds.

Asking takes the pipe's lock, uninterruptibly, and a blocked splice keeps that lock for as long as
it blocks. So a small worker process asks, and at worst it is the one that waits. It gets one
descriptor at a time: any other that it held meanwhile would keep an end of file from the job.
"""

import socket
import subprocess
import sys
from functools import cache

from futextrace.tracee.workers import WORKER_PYTHON

_PATIENCE = 2.0
_WORKER = """
import _socket, fcntl, os, sys, termios
link = _socket.socket(fileno=0)
while ancillary := link.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
    fd = int.from_bytes(ancillary[0][2][:4], sys.byteorder)
    answer = fcntl.ioctl(fd, termios.FIONREAD, bytes(4))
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

    def ask(self, fd: int) -> int:
        if self._overdue:
            self._link.settimeout(0)
            self._answer()  # raises until the late answer has come
        self._link.settimeout(_PATIENCE)
        socket.send_fds(self._link, [b"?"], [fd], socket.MSG_NOSIGNAL)
        self._overdue = True
        return self._answer()

    def close(self) -> None:
        self._link.close()
        self._process.poll()

    def _answer(self) -> int:
        if not (answer := self._link.recv(4)):
            raise ConnectionResetError
        self._overdue = False
        return int.from_bytes(answer, sys.byteorder)


@cache
def _worker() -> _Worker:
    return _Worker()


def queued_bytes(fd: int) -> int | None:
    """For a descriptor of ours; None if that cannot be known now."""
    for _ in range(2):
        try:
            return _worker().ask(fd)
        except ConnectionError:  # something has killed the worker
            _worker().close()
            _worker.cache_clear()
        except OSError:
            break
    return None
