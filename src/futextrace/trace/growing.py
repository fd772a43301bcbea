"""Follows a trace that is still being written, reading each chunk once."""

import os
import time
import zlib

from futextrace.model.events import Event
from futextrace.trace import format
from futextrace.trace.chunks import unpack
from futextrace.trace.format import CHUNK_HEADER_SIZE, Chunk
from futextrace.trace.reader import open_trace
from futextrace.trace.records import Malformed

# A network file system can show a file's new length before its new bytes.
_DAMAGED_AFTER = 5.0


class GrowingTrace:
    """`recording` is the trace as it was when this was made, and `more()` is what follows."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.recording = open_trace(path)
        self.modified = 0.0  # on the file system's clock, as of the last `more()`
        self._last = self.recording.chunks[-1] if self.recording.chunks else None
        self._stuck: tuple[float, int] | None = None  # since when, and the file's size then

    def more(self) -> list[Event] | None:
        """None if it must be opened again: it was rewritten, replaced or damaged."""
        try:
            # Opened each time, since only that makes NFS ask the server for the file's length.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError:
            return []
        try:
            return self._read_on(descriptor)
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def _read_on(self, descriptor: int) -> list[Event] | None:
        status, last = os.fstat(descriptor), self._last
        if last is None or os.pread(descriptor, CHUNK_HEADER_SIZE, last.position) != last.header():
            return None
        self.modified = status.st_mtime
        events: list[Event] = []
        while (position := last.position + last.size) + CHUNK_HEADER_SIZE <= status.st_size:
            header = os.pread(descriptor, CHUNK_HEADER_SIZE, position)
            chunk = format.parse_chunk_header(header, position)
            if chunk and (chunk.kind == format.END or position + chunk.size > status.st_size):
                break
            if chunk is None or (found := self._events_in(descriptor, chunk)) is None:
                return events if events or not self._has_gone_past(status.st_size) else None
            events += found
            self._last = last = chunk
            self._stuck = None
        return events

    def _events_in(self, descriptor: int, chunk: Chunk) -> list[Event] | None:
        if chunk.kind != format.EVENTS:
            return []  # a keyframe only repeats what has been read
        if not chunk.within_limits:
            return None
        stored = os.pread(descriptor, chunk.stored, chunk.position + CHUNK_HEADER_SIZE)
        try:
            intact = zlib.crc32(stored) == chunk.checksum
            return list(unpack(chunk, stored, lambda: None)) if intact else None
        except Malformed:
            return None

    def _has_gone_past(self, size: int) -> bool:
        """Whether the recorder has written on beyond bytes that stay unreadable."""
        since, size_then = self._stuck = self._stuck or (time.monotonic(), size)
        return size > size_then and time.monotonic() - since > _DAMAGED_AFTER
