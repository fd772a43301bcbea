"""Joins a session to a trace and to the analysis, for `record`, `why`, `live` and `demo`."""

import contextlib
import importlib
import os
import re
import socket
import time
from collections.abc import Callable, Sequence

from futextrace.analysis.observations import Observations
from futextrace.model.errors import TraceError
from futextrace.model.events import Dropped, Event, Exited, ProcessSample, SourceText
from futextrace.model.snapshot import Snapshot
from futextrace.monitor.options import RecordingOptions
from futextrace.monitor.places import places_in, with_sources
from futextrace.monitor.spool import Spool
from futextrace.record.command import Command
from futextrace.record.footprint import give_back_memory
from futextrace.record.job import Job
from futextrace.record.schedule import CONFIRM_AFTER
from futextrace.record.session import Options, Session
from futextrace.record.sources import Sources
from futextrace.record.user import invoking_user
from futextrace.trace.memory import MemoryWriter

Writer = Spool | MemoryWriter

_FLUSH_EVERY = 0.7  # with a step's length, at least once a second
_KEPT_IN_MEMORY = 3600.0
_SAVE_SOURCE_EVERY = 5.0  # at most; it cannot be read once the job has been killed


def trace_owner() -> tuple[int, int] | None:
    user = invoking_user()
    return (user.uid, user.gid) if user else None


def new_trace_name(job: Job) -> str:
    """Its pid and host tell it from the other recorders' in a shared folder."""
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", job.label).strip("-.")[:40] or "job"
    return f"{label}-{{host}}-{time.strftime('%Y%m%d-%H%M%S')}-{{pid}}.ftx"


def expand(name: str, pid: int | None = None) -> str:
    return name.replace("{host}", socket.gethostname()).replace("{pid}", str(pid or os.getpid()))


def open_writer(
    path: str | None, *, force: bool, keep: float | None = None, max_size: int | None = None
) -> Writer:
    """With no path, the recording is kept in memory."""
    if path is None:
        return MemoryWriter(keep or _KEPT_IN_MEMORY)
    return Spool(expand(path), force=force, owner=trace_owner(), keep=keep, max_size=max_size)


class Recorder:
    """`start()`, `step()` until `ended`, `finish()`. Leaving the `with` block detaches, and
    leaves the job running.
    """

    def __init__(
        self, job: Job, writer: Writer, options: Options, command: Command | None = None
    ) -> None:
        self.job = job
        self.writer = writer
        self.command = command
        self.observations = Observations()
        self.trace_problems: list[str] = []  # damage that `finish` found
        self.events = self.dropped = 0
        self.began = self._flushed = time.monotonic()
        self._threads: dict[int, int] = {}
        self._sources = Sources()
        self._save_source = options.save_source
        self._source_due = 0.0
        self._begun = self._finished = False
        try:
            self.session = Session(job, self._take, options)
        except BaseException:
            writer.discard()
            raise

    @classmethod
    def from_options(
        cls,
        options: RecordingOptions,
        *,
        always_save: bool = False,
        stdio: Sequence[int] | None = None,
        supervisor: int | None = None,
    ) -> "Recorder":
        """With no trace to save, it records to memory.

        `stdio` gives a command three descriptors and its own session.
        """
        with contextlib.ExitStack() as undo:
            command = None
            if options.command:
                command = Command(options.command, invoking_user(), stdio)
                undo.callback(command.cancel)
                name = os.path.basename(options.command[0])
                job = Job.of_command(name, command.pid, supervisor)
            else:
                job = Job.of_everything() if options.everything else Job.named(options.selectors)
            path = options.output
            if path is None and always_save:
                path = new_trace_name(job)
            writer = open_writer(
                path and expand(path, supervisor),
                force=options.force,
                keep=options.keep,
                max_size=options.max_size,
            )
            recorder = cls(job, writer, options.session, command)
            undo.pop_all()
        return recorder

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def saved(self) -> str | None:
        return str(self.writer.path) if self.writer.path else None

    @property
    def write_error(self) -> TraceError | None:
        """Why the trace lags behind or, once it is finished, why it is not whole."""
        return self.writer.problem if isinstance(self.writer, Spool) else None

    def settle(self) -> None:
        """Let the trace catch up, unless its disk is in trouble."""
        if isinstance(self.writer, Spool):
            self.writer.settle()

    @property
    def threads(self) -> int:
        return sum(self._threads.values())

    @property
    def fallback_notice(self) -> str | None:
        error = self.session.fallback
        if error is None:
            return None
        return (
            "using ptrace, so there is no history (usual wakers, who sent what, how processes"
            f" died). {error}"
        )

    @property
    def ended(self) -> str | None:
        """Why there is nothing more to record, if that is so."""
        if self.command:
            return "job ended" if self.command.ended() else None
        return None if self.job.everything or self.job.alive() else "job ended"

    def start(self, attached: Callable[[], None] = lambda: None, *, will_step: bool = True) -> None:
        """`attached` is called once nothing can be missed, and before a command writes anything."""
        self.began = time.monotonic()
        self.session.start()
        self.settle()
        if self.write_error:
            raise self.write_error
        if self.command:
            attached()
            self.command.release()
            self._begun = True
        self.session.attach(will_step=will_step)
        self._begun = True
        self._flush()
        if not self.command:
            self.settle()
            attached()
        # Not before the attach, which it would delay, nor hours later, when its disk may hang.
        importlib.import_module("futextrace.diagnosis")

    def step(self) -> bool:
        """Takes a fraction of a second, or one round. True if it was a round."""
        sampled = self.session.step()
        if sampled and time.monotonic() >= self._source_due:
            self._store_source()
        if sampled or time.monotonic() - self._flushed >= _FLUSH_EVERY:
            self._flush()
        return sampled

    def look(self, after: float, cut_short: Callable[[], bool] = lambda: False) -> None:
        """One round, `after` so many seconds of profiling."""
        deadline = time.monotonic() + after
        while (left := deadline - time.monotonic()) > 0 and not cut_short():
            self.session.watch(min(left, _FLUSH_EVERY), cut_short)
            self._flush()
        self.session.round()
        self._flush()

    def last_looks(self, cut_short: Callable[[], bool] = lambda: False) -> None:
        """Enough rounds to diagnose a hang that has only just begun."""
        for after in (0.0, *CONFIRM_AFTER):
            if cut_short() or not self.job.alive():
                return
            self.look(after, cut_short)

    def snapshot(self) -> Snapshot:
        from futextrace.diagnosis import diagnose

        return diagnose([self.observations])

    def with_source(self, snapshot: Snapshot) -> Snapshot:
        """Add the text of the lines that it shows. Only --save-source puts it in the trace."""
        texts = self._sources.read(time.monotonic(), places_in(snapshot, self.observations))
        if self._save_source:
            stored = {(e.file, e.first, e.lines) for e in self.observations.latest(SourceText)}
            self._take([e for e in texts if (e.file, e.first, e.lines) not in stored])
        return with_sources(snapshot, texts)

    def _store_source(self) -> None:
        if self._save_source:
            self._source_due = time.monotonic() + _SAVE_SOURCE_EVERY
            with contextlib.suppress(Exception):  # a failed diagnosis must not end the recording
                self.with_source(self.snapshot())

    def finish(self, reason: str, *, detach: bool = True) -> Snapshot:
        """Complete the trace, and return what `report` will make of it.

        Without `detach` it can still look at the job, though no longer for the trace.
        """
        from futextrace.diagnosis import final_snapshot

        self._store_source()
        self.session.finish(reason)
        self._finished = True
        if detach:
            self.close()
        else:
            self.writer.close()
        recording = self.writer.recording()
        self.trace_problems = [] if self.write_error else list(recording.problems)
        return self.with_source(final_snapshot([recording]))

    def close(self) -> None:
        try:
            self.session.close()
        finally:
            if self._begun:
                self.writer.close()
            else:
                self.writer.discard()
                if self.command:
                    self.command.cancel()

    def _take(self, events: Sequence[Event]) -> None:
        self.events += len(events)
        if not self._finished:
            self.writer.write(events)
        for event in events:
            self.observations.add(event)
            if isinstance(event, ProcessSample):
                self._threads[event.pid] = len(event.threads)
            elif isinstance(event, Exited) and event.tid is None:
                self._threads.pop(event.pid, None)
            elif isinstance(event, Dropped):
                self.dropped = event.count

    def _flush(self) -> None:
        now = self._flushed = time.monotonic()
        if self._finished:
            return
        self.writer.flush()
        if self.writer.wants_keyframe(now):
            self.writer.write_keyframe(now, self.observations.keyframe())
            give_back_memory()
