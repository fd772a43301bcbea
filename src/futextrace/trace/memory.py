"""A recording that is kept in memory, compressed as it would be in a file."""

import os
from collections.abc import Iterator, Sequence

from futextrace.trace.chunks import end_marker, pack_events
from futextrace.trace.format import Chunk, file_header
from futextrace.trace.journal import Journal
from futextrace.trace.output import OutputFile
from futextrace.trace.recording import ChunkRecording


class MemoryWriter(Journal):
    """A TraceWriter with no file."""

    path = None

    def __init__(self, keep: float | None = None) -> None:
        super().__init__(keep, None)

    def recording(self) -> ChunkRecording:
        return ChunkRecording("the recording", [*self._chunks, *pack_events(self._pending)])

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        force: bool = False,
        owner: tuple[int, int] | None = None,
    ) -> None:
        """Write what has been recorded so far as a complete trace."""
        with OutputFile(path, force=force, owner=owner) as output:
            for block in self.blocks():
                output.append(block)

    def blocks(self) -> Iterator[bytes]:
        """The bytes of a complete trace of what has been recorded so far."""
        recording = self.recording()
        yield file_header()
        for chunk in [*recording.chunks, end_marker(recording.end)]:
            yield chunk.header() + (chunk.payload or b"")

    def close(self) -> None:
        self.flush()

    def discard(self) -> None:
        self._pending = []
        self._store(len(self._chunks), [])

    def _store(self, dropped: int, chunks: Sequence[Chunk]) -> None:
        self.size += sum(chunk.size for chunk in chunks)
        self.size -= sum(chunk.size for chunk in self._chunks[:dropped])
        del self._chunks[:dropped]
        self._chunks.extend(chunks)
