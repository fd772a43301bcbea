"""Writes a trace file that is readable at every moment."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from futextrace.model.errors import TraceError
from futextrace.model.events import ProcessSample
from futextrace.trace import format
from futextrace.trace.chunks import end_marker, pack_events
from futextrace.trace.format import Chunk
from futextrace.trace.journal import Journal
from futextrace.trace.output import DiskFull, OutputFile
from futextrace.trace.recording import ChunkRecording

__all__ = ["DiskFull", "TraceWriter"]

_COPY_BLOCK = 1 << 20


class TraceWriter(Journal):
    """`keep` (seconds) and `max_size` (bytes) drop the oldest part of the recording.

    With `force`, the old file is replaced only once the new one holds a sample, or is complete.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        force: bool = False,
        owner: tuple[int, int] | None = None,
        keep: float | None = None,
        max_size: int | None = None,
    ) -> None:
        super().__init__(keep, max_size)
        self._file = OutputFile(path, force=force, owner=owner)
        self.path = self._file.path
        self._closed = False
        self._problems: list[str] = []
        try:
            self._file.append(format.file_header())
        except TraceError:
            self._file.remove()
            raise

    def flush(self) -> None:
        under_way = any(isinstance(event, ProcessSample) for event in self._pending)
        super().flush()
        if under_way:
            self._file.publish()

    def recording(self) -> ChunkRecording:
        """Includes events that have not reached the file yet, or that it had no room for."""
        file = self._file

        def read(chunk: Chunk) -> bytes:
            return file.read(chunk.position + format.CHUNK_HEADER_SIZE, chunk.stored)

        chunks = [*self._chunks, *pack_events(self._pending)]
        return ChunkRecording(self.path.name, chunks, read, self._problems)

    def close(self) -> None:
        """Never raises, so that a report can follow. A failure is in the recording's problems."""
        if self._closed:
            return
        self._closed = True
        try:
            self.flush()
            self._store(0, [end_marker(self._chunks[-1].last if self._chunks else 0.0)])
            self._file.sync()
        except TraceError as error:
            self._problems.append(f"is incomplete. {error.cause}")
            if not self._file.published:
                self._problems.append("was not saved, and the older file of that name is kept")
                self._file.remove()
                return
        try:
            self._file.publish()
        except TraceError as error:
            self._problems.append(f"was not saved. {error.cause}")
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
        with self._file.successor() as successor:
            successor.append(format.file_header())
            for position in range(kept[0].position if kept else self.size, self.size, _COPY_BLOCK):
                successor.append(self._file.read(position, min(_COPY_BLOCK, self.size - position)))
            successor.append(data)
        self._file.remove()  # only if it was never published
        self._file = successor
        self._chunks, self.size = [], format.FILE_HEADER_SIZE
        for chunk in kept:
            self._list(chunk)

    def _list(self, chunk: Chunk) -> None:
        self._chunks.append(replace(chunk, position=self.size, payload=None))
        self.size += chunk.size
