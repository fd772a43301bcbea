"""What `record` prints."""

import argparse
import traceback

from futextrace.cli.outlet import never_block
from futextrace.cli.output import print_report, say
from futextrace.cli.status_line import StatusLine
from futextrace.model.snapshot import Snapshot
from futextrace.monitor.recorder import Recorder

# Seconds for which a reader may take nothing, when all else is done.
_FOR_REPORT, _FOR_MESSAGES = 30.0, 3.0


class RecordDisplay:
    """A command keeps standard output, and the foot of the terminal, for itself."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._status = StatusLine(wanted=not arguments.command)
        self._results = None if arguments.command else never_block("stdout")
        self._messages = never_block("stderr")

    def __enter__(self) -> "RecordDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        reported = self._results is None or self._results.drain(_FOR_REPORT)
        if not reported:
            say("nobody reads standard output, so the report was cut short")
        if self._messages:
            self._messages.drain(_FOR_MESSAGES)

    def say(self, text: str) -> None:
        say(text)

    def status(self, recorder: Recorder) -> None:
        self._status.show(recorder)

    def clear_status(self) -> None:
        self._status.clear()

    def report(self, snapshot: Snapshot, saved: str | None) -> None:
        arguments = self._arguments
        print_report(snapshot, arguments, saved=saved, on_stderr=bool(arguments.command))

    def bug(self, error: Exception) -> None:
        traceback.print_exception(error)
