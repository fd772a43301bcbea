"""Ctrl-C and SIGTERM end a recording in good order, between two steps."""

import contextlib
import os
import signal
import socket
import time
from types import FrameType

from futextrace.record.pauses import start_thread
from futextrace.record.supervisor import complain

_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_CHECK_EVERY = 0.5
_CHECKS_UNTIL_STUCK = 6
_STUCK = (
    b"futextrace: stuck in the kernel, perhaps on a dead file server or a wedged driver;"
    b" a second Ctrl-C or SIGTERM ends futextrace with no report\n"
)


class Interrupts:
    """Counts the requests to stop, from now on."""

    def __init__(self, *, hangup: bool = True) -> None:
        self.count = 0
        self.first_at: float | None = None
        self._last_at = float("-inf")
        # Python's low-level handler writes each signal here, and `_note` takes it out.
        self._unheard, self._arrivals = socket.socketpair()
        self._unheard.setblocking(False)
        self._arrivals.setblocking(False)
        signal.set_wakeup_fd(self._arrivals.fileno(), warn_on_full_buffer=False)
        start_thread(self._watch)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)
        if hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
            signal.signal(signal.SIGHUP, self._note)

    def any(self) -> bool:
        return self.count > 0

    def insistent(self) -> bool:
        return self.count > 1

    def _note(self, _number: int, _frame: FrameType | None) -> None:
        with contextlib.suppress(BlockingIOError):
            self._unheard.recv(4096)
        now = time.monotonic()
        if now - self._last_at > 0.15:  # sudo and timeout can deliver one request twice
            self.count += 1
        self._last_at = now
        self.first_at = self.first_at or now

    def _watch(self) -> None:
        """A read from a dead NFS server ends only with the process, and no handler runs in it."""
        checks = 0
        while True:
            time.sleep(_CHECK_EVERY)
            # This takes the signals that the kernel has left waiting for the main thread.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
            try:
                arrived = self._unheard.recv(4096, socket.MSG_PEEK)
            except BlockingIOError:
                arrived = b""
            unheard = [number for number in arrived if signal.getsignal(number) == self._note]
            checks = checks + 1 if unheard else 0
            if checks == _CHECKS_UNTIL_STUCK:
                complain(_STUCK)
            if checks >= _CHECKS_UNTIL_STUCK and self.count + len(unheard) > 1:
                os._exit(128 + unheard[-1])
