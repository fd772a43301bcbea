"""Writes a trace file that is readable at every moment."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from futextrace.model.errors import TraceError
from futextrace.trace import format
from futextrace.trace.chunks import end_marker, pack_events
from futextrace.trace.format import Chunk
from futextrace.trace.journal import Journal
from futextrace.trace.output import DiskFull, File, OutputFile
from futextrace.trace.recording import ChunkRecording

__all__ = ["DiskFull", "TraceWriter"]

_COPY_BLOCK = 1 << 20


class Written(NamedTuple):
    """The file as it was at one moment. It stays readable, whatever is written or dropped later."""

    file: File
    chunks: Sequence[Chunk]  # it may grow
    length: int
    size: int

    def read(self, chunk: Chunk) -> bytes:
        return self.file.read(chunk.position + format.CHUNK_HEADER_SIZE, chunk.stored)


class TraceWriter(Journal):
    """`keep` (seconds) and `max_size` (bytes) drop the oldest part of the recording.

    With `force`, the old file is replaced only once the new one holds a sample, or is complete.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | File,
        *,
        force: bool = False,
        owner: tuple[int, int] | None = None,
        keep: float | None = None,
        max_size: int | None = None,
    ) -> None:
        super().__init__(keep, max_size)
        if isinstance(path, str | os.PathLike):
            path = OutputFile(path, force=force, owner=owner)
        self._file: File = path
        self.path: Path | None = self._file.path  # once closed: where the trace is, if anywhere
        self.failure: TraceError | None = None  # why it could not be completed
        self.problems: list[str] = []
        self._closed = False
        try:
            self._file.append(format.file_header())
        except TraceError:
            self._file.remove()
            raise

    def flush(self) -> None:
        under_way = self._sample_is_pending()
        super().flush()
        if under_way:
            self._file.publish()

    def append(self, chunks: Sequence[Chunk], *, publish: bool) -> None:
        """Add what another journal has packed, or else change nothing and raise."""
        self._add(chunks)
        if publish:
            with contextlib.suppress(TraceError):  # `close` tries again, and says why not
                self._file.publish()

    def written(self) -> Written:
        return Written(self._file, self._chunks, len(self._chunks), self.size)

    def recording(self) -> ChunkRecording:
        """Includes events that have not reached the file yet, or that it had no room for."""
        chunks = [*self._chunks, *pack_events(self._pending)]
        return ChunkRecording(self._file.path.name, chunks, self.written().read, self.problems)

    def close(self, lost: TraceError | None = None) -> None:
        """Never raises, so that a report can follow. `lost` is why chunks were not appended."""
        if self._closed:
            return
        self._closed = True
        try:
            if lost:
                raise lost
            self.flush()
            self._store(0, [end_marker(self._chunks[-1].last if self._chunks else 0.0)])
            self._file.sync()
        except TraceError as error:
            self.failure = error
            self.problems.append(f"is incomplete. {error.cause}")
        with contextlib.suppress(TraceError):  # its worker has gone, which is the failure
            self._leave()

    def _leave(self) -> None:
        if self.failure and not self._file.is_published():
            self._give_up("was not saved, and the older file of that name is kept")
            return
        try:
            self._file.publish()
        except TraceError as error:
            self.failure = error
            self._give_up(f"was not saved. {error.cause}")
            return
        if place := self._file.locate():
            self.path = Path(place)
        else:
            cause = f"{self._file.path} was deleted meanwhile, so no trace was saved."
            self.failure = TraceError(cause, "Choose a place that nothing cleans up with -o.")
            self._give_up("was deleted while it was being recorded")

    def _give_up(self, problem: str) -> None:
        self.problems.append(problem)
        self.path = None
        self._file.remove()

    def discard(self) -> None:
        """Remove the file, as the recording never began."""
        self._closed = True
        self._file.remove()

    def _store(self, dropped: int, chunks: Sequence[Chunk]) -> None:
        data = b"".join(chunk.header() + (chunk.payload or b"") for chunk in chunks)
        if dropped:
            self._rewrite(self._chunks[dropped:], data)
        else:
            self._file.append(data)
        for chunk in chunks:
            self._list(chunk)

    def _rewrite(self, kept: Sequence[Chunk], data: bytes) -> None:
        # A copy and a rename: whenever the recorder is killed, the name has a readable trace.
        successor = self._file.successor()
        try:
            successor.append(format.file_header())
            for position in range(kept[0].position if kept else self.size, self.size, _COPY_BLOCK):
                successor.append(self._file.read(position, min(_COPY_BLOCK, self.size - position)))
            successor.append(data)
            successor.sync()
            successor.publish()
        except BaseException:
            successor.remove()
            raise
        self._file.remove()  # only if it was never published
        self._file = successor
        self._chunks, self.size = [], format.FILE_HEADER_SIZE
        for chunk in kept:
            self._list(chunk)

    def _list(self, chunk: Chunk) -> None:
        self._chunks.append(replace(chunk, position=self.size, payload=None))
        self.size += chunk.size
