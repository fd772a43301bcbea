"""What `record` prints."""

import argparse
import traceback

from futextrace.cli.output import print_report, say
from futextrace.cli.status_line import StatusLine
from futextrace.model.snapshot import Snapshot
from futextrace.monitor.recorder import Recorder


class RecordDisplay:
    """A command keeps standard output, and the foot of the terminal, for itself."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._status = StatusLine(wanted=not arguments.command)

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
