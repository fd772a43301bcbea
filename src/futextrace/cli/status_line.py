"""One line at the foot of a terminal that shows how a recording, or long work, is going."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from futextrace.cli.output import columns, write
from futextrace.model.work import listening

if TYPE_CHECKING:
    from futextrace.monitor.recorder import Recorder

_LONG = 0.5  # seconds that one step must take for the work to be shown
_REDRAW_EVERY = 0.1


def describe(recorder: Recorder) -> str:
    minutes, seconds = divmod(int(time.monotonic() - recorder.began), 60)
    size = recorder.writer.size
    return (
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}  {recorder.threads} threads"
        f"  {recorder.events} events  {recorder.dropped} dropped  "
        + (f"{size / (1 << 20):.1f} MB" if size >= 1 << 20 else f"{size / 1024:.0f} kB")
    )


class StatusLine:
    """Silent unless standard error is a terminal with this process in its foreground."""

    def __init__(self, *, wanted: bool) -> None:
        self._wanted = wanted and os.environ.get("TERM") != "dumb"
        self._shown = ""

    def show(self, recorder: Recorder) -> None:
        self.show_text(lambda: describe(recorder))

    def show_text(self, text: Callable[[], str]) -> None:
        if self._wanted and (width := columns(sys.stderr)) and _in_foreground():
            self._draw(text()[: width - 1])

    def clear(self) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if text != self._shown:
            self._shown = text
            with contextlib.suppress(OSError):
                write(f"\r{text}\x1b[K", sys.stderr)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Show how the work in the block is going, if it turns out to be long. Print after it."""
    line = StatusLine(wanted=True)
    step, began, drawn = "", 0.0, 0.0

    def show(what: str, done: int, total: int) -> None:
        nonlocal step, began, drawn
        now, is_new = time.monotonic(), what != step or not done
        if is_new:
            step, began = what, now
        if (drawn or now - began >= _LONG) and (is_new or now - drawn >= _REDRAW_EVERY):
            drawn = now
            line.show_text(lambda: f"{what}: {done:,} of {total:,}" if total else what)

    try:
        with listening(show):
            yield
    finally:
        line.clear()


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return True  # it is not the controlling terminal, so job control does not apply
