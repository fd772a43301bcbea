"""Feeds the terminal UI from a recorder in another process.

In the UI's process, the recorder would have to win the GIL back while it held one of the job's
threads, and a stopped or crashed UI would take the recording with it.
"""

import argparse
import contextlib
import multiprocessing
import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

from futextrace.cli.live_messages import SAVE, Attached, Detached, Ended, Failure, TimelineChanges
from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline
from futextrace.tui.source import Progress, Update

DETACH_PATIENCE = 20.0
_GONE = Failure("The recorder has gone, so this view is no longer renewed.", "The job runs on.")


class LiveSource:
    """Making one forks, so make it before any thread."""

    live = True

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.title = ""
        self._news, sending = multiprocessing.Pipe(duplex=False)
        self._calls, serving = multiprocessing.Pipe()
        if os.fork() == 0:
            try:
                self._news.close()
                self._calls.close()
                from futextrace.cli.live_recorder import serve

                serve(arguments, sending, serving)
            finally:
                os._exit(0)
        sending.close()
        serving.close()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._remarks: list[str] = []
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def updates(self) -> Iterator[Update]:
        yield Progress("Attaching")
        timeline = Timeline(0.0, 0.0)
        while not isinstance(message := self._inbox.get(), Ended):
            if isinstance(message, Failure):
                raise message.error()
            if isinstance(message, Attached):
                self.title = message.title
            elif isinstance(message, TimelineChanges):
                yield (timeline := message.applied_to(timeline))
            else:
                yield message

    def seek(self, at: float) -> Snapshot:
        snapshot: Snapshot = self._call(at)
        return snapshot

    def save(self) -> str:
        return str(self._call(SAVE))

    def close(self) -> list[str]:
        """Wait for the recorder to detach and to complete the trace. Returns what it has to say."""
        with contextlib.suppress(OSError):
            self._calls.send(None)
        self._listener.join(DETACH_PATIENCE)
        if self._listener.is_alive():
            return ["the recorder is still busy, and will detach by itself"]
        return self._remarks

    def _listen(self) -> None:
        """Reads on when the UI no longer does, so that the recorder never waits for it."""
        try:
            while not isinstance(message := self._news.recv(), Detached):
                self._inbox.put(message)
            self._remarks = message.remarks
        except (EOFError, OSError):
            pass
        self._inbox.put(_GONE)

    def _call(self, request: float | str) -> Any:
        try:
            self._calls.send(request)
            answer = self._calls.recv()
        except (EOFError, OSError):
            answer = _GONE
        if isinstance(answer, Failure):
            raise answer.error()
        return answer
