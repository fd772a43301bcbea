"""Writes a trace in the background, so that trouble with its disk never holds up the watching."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from futextrace.model.errors import TraceError
from futextrace.model.events import BlindSpot
from futextrace.monitor.remote_file import FileWorker, RemoteFile
from futextrace.record.pauses import start_thread
from futextrace.trace import format
from futextrace.trace.chunks import pack_events
from futextrace.trace.format import Chunk
from futextrace.trace.journal import Journal
from futextrace.trace.output import file_path
from futextrace.trace.recording import ChunkRecording
from futextrace.trace.writer import TraceWriter

T = TypeVar("T")

PATIENCE = 5.0  # seconds without an answer from the file system
_PATIENCE_AT_FIRST = 20.0  # an automounter can be slow
_RETRY_EVERY = 1.0
_MAX_BACKLOG = 16 << 20  # compressed bytes
_KEYFRAMES_AT_HAND = 2


class _Batch(NamedTuple):
    chunks: Sequence[Chunk]
    has_sample: bool

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)


class Spool(Journal):
    """A TraceWriter whose methods all return in time. What cannot be written waits in memory.

    So do the latest chunks, written or not, since the last report is made from them.
    """

    def __init__(
        self,
        path: str,
        *,
        force: bool = False,
        owner: tuple[int, int] | None = None,
        keep: float | None = None,
        max_size: int | None = None,
    ) -> None:
        super().__init__(keep, max_size)
        self.path: Path | None = file_path(path)  # once closed: where the trace is, if anywhere
        self._name = self.path.name
        self._worker = worker = FileWorker(self.path, force, owner)
        self._backlog: deque[_Batch] = deque()
        self._backlog_size = 0
        self._at_hand: dict[bytes, bytes] = {}  # the payloads of `_chunks`, by header
        self._changed = threading.Condition()
        self._failure: TraceError | None = None
        self._asked_at: float | None = None
        self._closing = self._has_sample = self._silent = False
        self._done = threading.Event()
        self._writer = self._within(
            lambda: TraceWriter(RemoteFile(worker), keep=keep, max_size=max_size),
            _PATIENCE_AT_FIRST,
        )
        self._written = self._writer.written()
        start_thread(self._write_backlog)

    @property
    def problem(self) -> TraceError | None:
        """Why the file lags behind the recording, for as long as it does."""
        asked_at = self._asked_at
        if self._silent or (asked_at is not None and time.monotonic() - asked_at > PATIENCE):
            return self._no_answer()
        return self._failure

    def flush(self) -> None:
        self._has_sample = self._sample_is_pending()
        super().flush()
        self._has_sample = False
        self.size = self._written.size + self._backlog_size

    def settle(self) -> None:
        """Give the file a moment to catch up, for a reader that is about to be sent to it."""
        with self._changed:
            self._worker.wait(
                lambda tick: self._changed.wait_for(
                    lambda: not self._backlog or self.problem is not None, tick
                ),
                PATIENCE,
            )

    def recording(self) -> ChunkRecording:
        with self._changed:
            written = self._written
            waiting = [chunk for batch in self._backlog for chunk in batch.chunks]
        at_hand = dict(self._at_hand)

        def read(chunk: Chunk) -> bytes:
            if payload := at_hand.get(chunk.header()):
                return payload
            with contextlib.suppress(TraceError):
                if not self._silent:
                    return self._within(lambda: written.read(chunk), PATIENCE)
            return b""

        chunks = [*written.chunks[: written.length], *waiting, *pack_events(self._pending)]
        return ChunkRecording(self._name, chunks, read, self._problems())

    def close(self) -> None:
        """Never raises, so that a report can follow."""
        if not self._closing:
            self.flush()
            self._stop()

    def discard(self) -> None:
        """Remove the file, as the recording never began."""
        self.settle()
        with contextlib.suppress(TraceError):
            self._within(self._writer.discard, PATIENCE)
        with self._changed:
            self._backlog.clear()
        self._stop()

    def _stop(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._silent = not self._worker.wait(self._done.wait, PATIENCE)
        self.path = None if self._silent else self._writer.path

    def _problems(self) -> Sequence[str]:
        if self._closing and not self._done.is_set():
            return [f"may be incomplete. {self._no_answer().cause}"]
        return self._writer.problems

    def _add(self, chunks: Sequence[Chunk]) -> None:
        self._store(0, chunks)  # it is for the writer to drop the past

    def _store(self, dropped: int, chunks: Sequence[Chunk]) -> None:
        self._keep_at_hand(chunks)
        batches = [_Batch(chunks, self._has_sample)]
        with self._changed:
            # A keyframe repeats all that a diagnosis needs, so what lies before it can go.
            if self._backlog_size > _MAX_BACKLOG and chunks[0].kind == format.KEYFRAME:
                while len(self._backlog) > 1:  # the first may be on its way
                    self._backlog_size -= self._backlog.pop().size
                gap = BlindSpot(chunks[0].last, "part of the trace is missing: its disk had failed")
                batches.append(_Batch(pack_events([gap]), False))
            self._backlog += batches
            self._backlog_size += sum(batch.size for batch in batches)
            self._changed.notify_all()

    def _keep_at_hand(self, chunks: Sequence[Chunk]) -> None:
        self._chunks += chunks
        self._at_hand.update((chunk.header(), chunk.payload or b"") for chunk in chunks)
        if chunks[0].kind == format.KEYFRAME:
            listed = enumerate(self._chunks)
            heads = [i for i, chunk in listed if chunk.kind == format.KEYFRAME and not chunk.part]
            if len(heads) >= _KEYFRAMES_AT_HAND:
                del self._chunks[: heads[-_KEYFRAMES_AT_HAND]]
                self._at_hand = {chunk.header(): chunk.payload or b"" for chunk in self._chunks}

    def _write_backlog(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._closing)
                if not self._backlog:
                    break
                batch, last_try = self._backlog[0], self._closing
            if self._write(batch):
                continue
            if last_try:
                break
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closing, _RETRY_EVERY)
        self._writer.close(self._failure)
        self._failure = self._writer.failure
        self._done.set()

    def _write(self, batch: _Batch) -> bool:
        self._asked_at = time.monotonic()
        try:
            self._writer.append(batch.chunks, publish=batch.has_sample)
        except TraceError as error:
            self._failure = error
            return False
        finally:
            self._asked_at = None
        with self._changed:
            if self._backlog:
                self._backlog_size -= self._backlog.popleft().size
            self._written, self._silent = self._writer.written(), False
            if not self._backlog:
                self._failure = None
            self._changed.notify_all()
        return True

    def _within(self, action: Callable[[], T], patience: float) -> T:
        results: list[T | TraceError] = []
        done = threading.Event()

        def run() -> None:
            try:
                results.append(action())
            except TraceError as error:
                results.append(error)
            finally:
                done.set()

        start_thread(run)
        if not self._worker.wait(done.wait, patience):
            self._silent = True
            raise self._no_answer()
        if isinstance(result := results[0], TraceError):
            raise result
        return result

    def _no_answer(self) -> TraceError:
        return TraceError(
            f"Cannot write {self._worker.path}: its file system does not answer.",
            "Check the mount, or choose a local disk with -o.",
        )
