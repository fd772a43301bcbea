"""Ctrl-C and SIGTERM end a recording in good order, between two steps."""

import signal
import time
from types import FrameType


class Interrupts:
    """Counts the requests to stop, from now on."""

    def __init__(self, *, hangup: bool = True) -> None:
        self.count = 0
        self.first_at: float | None = None
        self._last_at = float("-inf")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)
        if hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
            signal.signal(signal.SIGHUP, self._note)

    def any(self) -> bool:
        return self.count > 0

    def insistent(self) -> bool:
        return self.count > 1

    def _note(self, _number: int, _frame: FrameType | None) -> None:
        now = time.monotonic()
        if now - self._last_at > 0.15:  # sudo and timeout can deliver one request twice
            self.count += 1
        self._last_at = now
        self.first_at = self.first_at or now
