"""What the writers share: when to cut a chunk, write a keyframe and drop the past."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from futextrace.model.events import Event, ProcessSample, Started
from futextrace.trace import format
from futextrace.trace.chunks import pack_events, pack_keyframe
from futextrace.trace.format import Chunk
from futextrace.trace.recording import ChunkRecording

# A seek reads one keyframe and what follows it. Spacing keyframes by that work, not by time,
# bounds the seek and keeps them a small part of even an idle trace.
_SEEK_BYTES = 1 << 20
_CHUNK_COST = 2048  # opening a chunk takes about as long as decoding so many bytes
_BYTES_PER_KEYFRAME_BYTE = 4
_KEYFRAMES_KEPT = 4  # within `keep` or `max_size`, so that the past goes in small steps


class Journal(ABC):
    """Takes events, and keeps them as chunks."""

    def __init__(self, keep: float | None, max_size: int | None) -> None:
        self.size = format.FILE_HEADER_SIZE
        self._keep = keep
        self._max_size = max_size
        self._chunks: list[Chunk] = []
        self._pending: list[Event] = []
        self._keyframe_time: float | None = None
        self._keyframe_raw = self._keyframe_size = 0
        self._work_since = self._size_since = 0

    def write(self, events: Iterable[Event]) -> None:
        self._pending.extend(events)
        # On its own and at once: the trace opens from now on, and opening decodes nothing else.
        if not self._chunks and self._pending and isinstance(self._pending[0], Started):
            self._add(pack_events(self._pending[:1]))
            self._keyframe_time = self._pending.pop(0).t

    def flush(self) -> None:
        chunks = pack_events(self._pending)
        if chunks:
            self._add(chunks)
            self._work_since += sum(chunk.raw + _CHUNK_COST for chunk in chunks)
            self._size_since += sum(chunk.size for chunk in chunks)
        self._pending = []

    def wants_keyframe(self, now: float) -> bool:
        if not self._size_since:
            return False
        if self._work_since >= max(_SEEK_BYTES, _BYTES_PER_KEYFRAME_BYTE * self._keyframe_raw):
            return True
        if self._max_size is not None:
            step = self._max_size / _KEYFRAMES_KEPT
            if self._size_since >= step or self.size + step / 2 > self._max_size:
                return self._size_since >= min(step, self._keyframe_size / 2)
        if self._keep is None or self._keyframe_time is None:
            return False
        return now - self._keyframe_time >= max(1.0, self._keep / _KEYFRAMES_KEPT)

    def write_keyframe(self, now: float, events: Iterable[Event]) -> None:
        self.flush()
        chunks = pack_keyframe(now, events)
        if not chunks:
            return
        self._add(chunks)
        self._keyframe_time = now
        self._keyframe_raw = sum(chunk.raw for chunk in chunks)
        self._keyframe_size = sum(chunk.size for chunk in chunks)
        self._work_since = self._size_since = 0

    @abstractmethod
    def recording(self) -> ChunkRecording:
        """What has been written so far."""

    @abstractmethod
    def _store(self, dropped: int, chunks: Sequence[Chunk]) -> None:
        """Drop so many of the oldest chunks and append these, or else change nothing and raise."""

    def _sample_is_pending(self) -> bool:
        return any(isinstance(event, ProcessSample) for event in self._pending)

    def _add(self, chunks: Sequence[Chunk]) -> None:
        self._store(self._droppable(chunks), chunks)

    def _droppable(self, new: Sequence[Chunk]) -> int:
        """How many old chunks should go. What is left begins with a keyframe."""
        size = self.size + sum(chunk.size for chunk in new) + format.CHUNK_HEADER_SIZE
        target = self._max_size / 2 if self._max_size and size > self._max_size else None
        aging = self._keep is not None and new[0].kind == format.KEYFRAME
        if target is None and not aging:
            return 0
        horizon = new[0].last - self._keep if self._keep is not None else float("-inf")
        droppable, left = 0, size
        for index, chunk in enumerate([*self._chunks, new[0]]):
            if chunk.kind == format.KEYFRAME and not chunk.part:
                if chunk.last > horizon and (target is None or left <= target):
                    break
                droppable, left = index, size
            size -= chunk.size
        return droppable
