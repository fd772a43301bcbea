"""The process of `live` that records and diagnoses. It detaches when the UI quits or dies."""

import argparse
import contextlib
import os
import re
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NoReturn

from futextrace.analysis.timeline import TimelineBuilder
from futextrace.cli.arguments import recording_options
from futextrace.cli.live_messages import SAVE, Attached, Detached, Ended, Failure, TimelineChanges
from futextrace.diagnosis import Cursor
from futextrace.model.errors import FutextraceError
from futextrace.model.events import Event, Started
from futextrace.model.snapshot import Snapshot
from futextrace.model.timeline import Timeline
from futextrace.monitor.interrupts import Interrupts
from futextrace.monitor.recorder import Recorder, expand, new_trace_name, trace_owner
from futextrace.record.command import CannotStart
from futextrace.trace.memory import MemoryWriter
from futextrace.trace.rights import file_rights_of
from futextrace.tui.source import Diagnosis, Notice

REFRESH = 1.0  # seconds between rounds, while a person watches
REFRESH_BUDGET = 0.05  # of a core; a large job is refreshed less often
LINGER = 0.15  # seconds to wait for the next seek of a key that is held down
LONGEST_PAUSE = 1.0  # of the recording, for seeks
RANGE_EVERY = 10.0


class _TimelineRecorder(Recorder):
    timeline: TimelineBuilder

    def _take(self, events: Sequence[Event]) -> None:
        super()._take(events)
        for event in events:
            if isinstance(event, Started):
                self.timeline = TimelineBuilder()
                self._lanes = self.timeline.recorder(event.host, -event.t, event.t)
            self._lanes.add(event)


def serve(arguments: argparse.Namespace, news: Connection, calls: Connection) -> None:
    # Away from the terminal: its signals must not stop this process while it holds a thread.
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    server = _Server(news, calls)
    try:
        server.run(arguments, null)
    except Exception as error:
        server.send(Failure.of(error))
    server.send(Detached(server.remarks))
    if server.command_pid:
        _stay_as_parent(server.command_pid)


def _stay_as_parent(pid: int) -> NoReturn:
    """Some programs ask to be killed when their parent ends. Wait, as a small process."""
    script = f"import os\nwhile os.wait()[0] != {pid}: pass"
    os.execv(sys.executable, [sys.executable, "-IS", "-c", script])


def _open_log(arguments: argparse.Namespace) -> tuple[str, int]:
    """A file rather than a pipe, so that the command can go on writing after the UI has gone."""
    program = re.sub(r"[^\w.]+", "-", os.path.basename(arguments.command[0]))[:40]
    path = expand(arguments.log or f"{program}-{time.strftime('%Y%m%d-%H%M%S')}-{{pid}}.log")
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY
    try:
        with file_rights_of(trace_owner()):
            return path, os.open(path, flags | (0 if arguments.log else os.O_EXCL), 0o600)
    except OSError as error:
        remedy = "Name a file for the command's output with --log."
        raise FutextraceError(f"Cannot write {path}: {error.strerror}.", remedy) from error


class _Server:
    def __init__(self, news: Connection, calls: Connection) -> None:
        self.remarks: list[str] = []
        self.command_pid: int | None = None
        self._news, self._calls = news, calls
        self._interrupts = Interrupts()
        self._dismissed = False
        self._timeline = Timeline(0.0, 0.0)
        self._begin, self._begin_read = 0.0, time.monotonic()

    def send(self, message: object) -> None:
        try:
            self._news.send(message)
        except OSError:
            self._dismissed = True

    def run(self, arguments: argparse.Namespace, null: int) -> None:
        log, output = _open_log(arguments) if arguments.command else (None, null)
        try:
            options = recording_options(arguments)
            recorder = _TimelineRecorder.from_options(options, stdio=(null, output, output))
            assert isinstance(recorder, _TimelineRecorder)
            with recorder:
                if not self._calls.poll():  # the user has not quit already
                    self._record(recorder, log)
        except CannotStart:
            self.command_pid = None
            raise
        finally:
            if log and not arguments.log and not self.command_pid:
                with contextlib.suppress(OSError), file_rights_of(trace_owner()):
                    os.unlink(log)

    def _record(self, recorder: _TimelineRecorder, log: str | None) -> None:
        self._recorder = recorder
        try:
            recorder.start()
        finally:
            if recorder.command and recorder.command.released:
                self.command_pid = recorder.command.pid
        try:
            self.send(Attached(recorder.job.label))
            self._publish(recorder.snapshot())
            notices = [log and f"Its output goes to {log}.", recorder.fallback_notice]
            if any(notices):
                self.send(Notice(" ".join(n[0].upper() + n[1:] for n in notices if n)))
            reason = self._watch()
            if reason is None:
                recorder.session.finish("interrupted")
                return
            self._publish(recorder.finish(reason))
            self.send(Notice(str(recorder.write_error or "The job has ended.")))
            self.send(Ended())
            while not self._stopping:
                self._answer(LONGEST_PAUSE)
        finally:
            self._take_leave(log)

    @property
    def _stopping(self) -> bool:
        return self._dismissed or self._interrupts.any()

    def _watch(self) -> str | None:
        """Record until there is nothing more to, and say why; None if told to stop."""
        recorder = self._recorder
        while not self._stopping:
            if reason := recorder.ended:
                return reason
            cpu = time.process_time()
            if recorder.step():
                self._publish(recorder.snapshot())
                cost = time.process_time() - cpu
                recorder.session.request_round(max(REFRESH, cost / REFRESH_BUDGET))
            self._answer(0)
        return None

    def _publish(self, snapshot: Snapshot) -> None:
        recorder = self._recorder
        if time.monotonic() - self._begin_read >= RANGE_EVERY:  # the past may have been dropped
            recording = recorder.writer.recording()
            self._begin, self._begin_read = recording.begin + recording.offset, time.monotonic()
        timeline, snapshot = recorder.timeline.timeline(), recorder.with_source(snapshot)
        self.send(Diagnosis(snapshot, self._begin, max(snapshot.at, timeline.end)))
        self.send(TimelineChanges.between(self._timeline, timeline))
        self._timeline = timeline

    def _answer(self, patience: float) -> None:
        deadline, cursor = time.monotonic() + LONGEST_PAUSE, None
        try:
            while time.monotonic() < deadline and self._calls.poll(patience):
                request, patience = self._calls.recv(), LINGER
                if request is None:
                    raise EOFError
                try:
                    if request == SAVE:
                        answer: object = self._save()
                    else:
                        cursor = cursor or Cursor([self._recorder.writer.recording()])
                        answer = cursor.seek(request)
                except FutextraceError as error:
                    answer = Failure.of(error)
                self._calls.send(answer)
        except (EOFError, OSError):
            self._dismissed = True

    def _save(self) -> str:
        writer = self._recorder.writer
        if not isinstance(writer, MemoryWriter):
            return f"Everything is already being saved to {writer.path}."
        path = expand(new_trace_name(self._recorder.job))
        writer.save(path, owner=trace_owner())
        self.remarks.append(f"saved {path}")
        return f"Saved {path}"

    def _take_leave(self, log: str | None) -> None:
        command = self._recorder.command
        if self._recorder.saved:
            self.remarks.append(f"saved {self._recorder.saved}")
        if command:
            state = "has ended" if command.ended() else f"runs on as pid {command.pid}"
            self.remarks.append(f"the command {state}; its output is in {log}")
