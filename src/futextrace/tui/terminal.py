"""Runs the app on the real terminal."""

import codecs
import gc
import os
import signal
import sys

from futextrace.model.errors import FutextraceError, UsageError
from futextrace.tui.source import Source

SWITCH_INTERVAL = 0.001  # a busy worker keeps the GIL from the keys for at most this long


def require_terminal(remedy: str) -> None:
    if not (os.isatty(0) and os.isatty(1) and os.isatty(2)):
        raise UsageError("The interactive view needs a terminal.", remedy)
    if os.environ.get("TERM") == "dumb":
        raise UsageError("The interactive view cannot draw on this terminal (TERM=dumb).", remedy)
    if codecs.lookup(sys.stderr.encoding).name != "utf-8":
        raise UsageError("The interactive view needs a UTF-8 locale, such as C.UTF-8.", remedy)


def show(source: Source, theme: str | None) -> None:
    """Returns, with the terminal restored, when the user quits or a signal asks for it."""
    import asyncio

    from futextrace.tui.app import HangApp

    app = HangApp(source, theme=theme)

    async def run() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
        await app.run_async()

    # Textual can block for ever writing to a terminal that has gone, and there is none to restore.
    # The recorder notices that this process has died, and completes the trace.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.freeze()  # or each full collection walks all the imported code, and a key waits for it
    asyncio.run(run())
    if app.failure:
        raise app.failure
    if app.return_code:
        raise FutextraceError("The interactive view failed.", "Please report the error above.")
