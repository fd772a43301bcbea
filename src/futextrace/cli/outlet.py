"""Standard output and error for a watchdog, which a reader that has stopped must not hold up."""

import io
import os
import select
import sys
import threading
from collections import deque
from typing import TYPE_CHECKING

from futextrace.record.pauses import start_thread

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MOMENT = 1.0  # seconds for which a writer waits, so that lines keep their order as a rule
_MAX_WAITING = 1 << 20  # bytes; more than this is dropped while the reader does not read
_PIECE = 4096  # so that a slow reader is seen to be reading


class Outlet(io.RawIOBase):
    """A descriptor that a thread writes to."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._error: OSError | None = None
        start_thread(self._run)

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, buffer: "ReadableBuffer") -> int:
        data = bytes(buffer)
        with self._changed:
            behind = bool(self._waiting)
            if sum(map(len, self._waiting)) < _MAX_WAITING:
                self._waiting += (data[at : at + _PIECE] for at in range(0, len(data), _PIECE))
                self._changed.notify_all()
            self._changed.wait_for(lambda: not self._waiting, 0 if behind else _MOMENT)
            error, self._error = self._error, None
        if error:
            raise error
        return len(data)

    def drain(self, patience: float) -> bool:
        """Wait for what is left, unless the reader takes nothing for so long."""
        with self._changed:
            while self._waiting:
                if not self._changed.wait(patience):
                    return False
        return True

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                piece = self._waiting[0]
            error = self._send(piece)
            with self._changed:
                self._waiting.popleft()
                if error:
                    self._error = error
                    self._waiting.clear()
                self._changed.notify_all()

    def _send(self, piece: bytes) -> OSError | None:
        while piece:
            try:
                piece = piece[os.write(self._descriptor, piece) :]
            except BlockingIOError:  # the job shares the descriptor, and has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                return error
        return None


def never_block(name: str) -> Outlet | None:
    """Replace `sys.stdout` or `sys.stderr`. Drain the result before exiting."""
    if (stream := getattr(sys, name)) is None:
        return None
    outlet = Outlet(stream.fileno())
    setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, stream.errors, write_through=True))
    return outlet
