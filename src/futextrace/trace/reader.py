"""Opens a trace file by reading its chunk headers."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from futextrace.model.errors import TraceError
from futextrace.trace import format
from futextrace.trace.format import CHUNK_HEADER_SIZE, Chunk
from futextrace.trace.recording import ChunkRecording

_BLOCK = 1 << 16
# What the search for the next chunk may cost in one file, however it was damaged.
_MAX_SEARCHED = 256 << 20
_MAX_FALSE_MARKS = 10_000


def open_trace(path: str | os.PathLike[str]) -> ChunkRecording:
    """The trace as far as it has been written. No descriptor stays open."""
    file = _TraceFile(path)
    with file.opened() as descriptor:
        scan = _Scan(descriptor, file.name)
    return ChunkRecording(Path(path).name, scan.chunks, file.read, scan.problems)


class _TraceFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._path = os.path.abspath(path)
        self._moved: dict[bytes, int] = {}
        self._scanned: int | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        try:
            # Opening a device can have side effects, and opening a FIFO can block.
            self._require_regular(os.stat(self._path))
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                self._require_regular(os.fstat(descriptor))
                yield descriptor
            finally:
                os.close(descriptor)
        except PermissionError as error:
            remedy = "Traces are private to their owner: ask for a copy, or use sudo."
            raise TraceError(f"Cannot read {self.name}: permission denied.", remedy) from error
        except OSError as error:
            cause = f"Cannot read {self.name}: {error.strerror}."
            raise TraceError(cause, "Check the path.") from error

    def read(self, chunk: Chunk) -> bytes:
        """The chunk's payload; empty if the recorder has dropped it since the file was opened."""
        header = chunk.header()
        with self.opened() as descriptor:
            data = os.pread(descriptor, chunk.size, self._moved.get(header, chunk.position))
            if not data.startswith(header):
                self._find_moved_chunks(descriptor)
                if header not in self._moved:
                    return b""
                data = os.pread(descriptor, chunk.size, self._moved[header])
        return data[CHUNK_HEADER_SIZE:]

    def _find_moved_chunks(self, descriptor: int) -> None:
        changed = os.fstat(descriptor).st_ctime_ns
        if changed != self._scanned:
            self._scanned = changed
            chunks = _Scan(descriptor, self.name).chunks
            self._moved = {chunk.header(): chunk.position for chunk in chunks}

    def _require_regular(self, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            remedy = f"Name the traces in it: {os.path.join(self.name, '*.ftx')}"
            raise TraceError(f"{self.name} is a folder, not a trace.", remedy)
        if not stat.S_ISREG(status.st_mode):
            remedy = "Save the trace to a file, and name that."
            raise TraceError(f"{self.name} is not a regular file, so it is not a trace.", remedy)


class _Scan:
    """The whole chunks of a file, and what is wrong with the rest."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.chunks: list[Chunk] = []
        self.problems: list[str] = []
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._searched = self._false_marks = 0
        if not format.check_file_header(os.pread(descriptor, format.FILE_HEADER_SIZE, 0), name):
            self.problems.append("has a damaged header, and was read as format 1")
        if not self._read_to_end_marker():
            self.problems.insert(0, "is incomplete: it was cut off, or is still being written")

    def _read_to_end_marker(self) -> bool:
        position = format.FILE_HEADER_SIZE
        while position + CHUNK_HEADER_SIZE <= self._size:
            chunk = self._header_at(position)
            if chunk is None:
                self.problems.append(f"has a damaged chunk at byte {position}, which was skipped")
                chunk = self._search_from(position + 1)
            if chunk is None or chunk.position + chunk.size > self._size:
                return False
            position = chunk.position + chunk.size
            if chunk.kind == format.END:
                if position < self._size:
                    self.problems.append("has bytes after its end, which were ignored")
                return True
            if chunk.within_limits:
                self.chunks.append(chunk)
            else:
                self.problems.append(
                    f"has a chunk at byte {chunk.position} beyond the limits on size or time, "
                    "which was skipped"
                )
        return False

    def _header_at(self, position: int) -> Chunk | None:
        data = os.pread(self._descriptor, CHUNK_HEADER_SIZE, position)
        return format.parse_chunk_header(data, position)

    def _search_from(self, position: int) -> Chunk | None:
        while position < self._size and self._searched < _MAX_SEARCHED:
            block = os.pread(self._descriptor, _BLOCK + len(format.CHUNK_MARK) - 1, position)
            self._searched += _BLOCK
            found = -1
            while (found := block.find(format.CHUNK_MARK, found + 1)) >= 0:
                if chunk := self._header_at(position + found):
                    return chunk
                self._false_marks += 1
                if self._false_marks > _MAX_FALSE_MARKS:
                    return None
            position += _BLOCK
        return None
