"""A recording made of chunks, wherever they are stored."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from futextrace.model.events import Event, Started
from futextrace.model.work import counted
from futextrace.trace import format
from futextrace.trace.chunks import unpack
from futextrace.trace.format import Chunk
from futextrace.trace.records import Malformed

_MAX_PROBLEMS = 20
_MANY_CHUNKS = 100


class ChunkRecording:
    """Implements `Recording`. Payloads are read only when their events are asked for."""

    def __init__(
        self,
        name: str,
        chunks: Sequence[Chunk],
        read: Callable[[Chunk], bytes] | None = None,
        problems: Iterable[str] = (),
    ) -> None:
        self.name = name
        self.chunks = [chunk for chunk in chunks if chunk.kind in (format.EVENTS, format.KEYFRAME)]
        self._read = read
        self._problems: dict[str, None] = {}
        for problem in problems:
            self.report(problem)
        self._origin, self.started = self._find_start()
        opening = self.chunks[self._origin] if self._origin is not None else None
        self.begin = opening.last if opening and opening.kind == format.KEYFRAME else self.started.t
        self.end = max([self.begin, *(chunk.last for chunk in self.chunks)])
        self.offset = -self.started.t

    @property
    def problems(self) -> Sequence[str]:
        return list(self._problems)

    def report(self, problem: str) -> None:
        if len(self._problems) >= _MAX_PROBLEMS and f"{self.name} {problem}" not in self._problems:
            problem = "has more damage than is listed"
        self._problems[f"{self.name} {problem}"] = None

    def events(self) -> Iterator[Event]:
        return self._events_from(self._origin, float("inf"))

    def events_for(self, moment: float) -> Iterator[Event]:
        for index in range(len(self.chunks) - 1, self._origin or 0, -1):
            if self.chunks[index].last <= moment and self._keyframe_at(index):
                return self._events_from(index, moment)
        return self._events_from(self._origin, moment)

    def events_in(self, chunk: Chunk) -> Iterator[Event]:
        """The events of one chunk; none if it is damaged."""
        stored = self._payload(chunk)
        if stored is None:
            return

        def on_invalid() -> None:
            self.report(f"has invalid records {self._where(chunk)}, which were skipped")

        try:
            yield from unpack(chunk, stored, on_invalid)
        except Malformed:
            self.report(f"has a malformed or oversized chunk {self._where(chunk)}; it was skipped")

    def _events_from(self, start: int | None, moment: float) -> Iterator[Event]:
        keyframe = self._keyframe_at(start) if start is not None else []
        if start is None or (self.chunks[start].kind == format.KEYFRAME and not keyframe):
            yield self.started
        for chunk in keyframe:
            yield from self.events_in(chunk)
        for chunk in counted(self.chunks[start or 0 :], "reading the trace's chunks", _MANY_CHUNKS):
            if chunk.kind == format.EVENTS and chunk.first <= moment:
                yield from (event for event in self.events_in(chunk) if event.t <= moment)

    def _keyframe_at(self, index: int) -> Sequence[Chunk]:
        """The parts of the keyframe that begins here, if all of them are undamaged."""
        head = self.chunks[index]
        if head.kind != format.KEYFRAME or head.part:
            return []
        parts: list[Chunk] = []
        for position in range(index, min(index + head.parts, len(self.chunks))):
            part = self.chunks[position]
            in_order = (part.kind, part.part, part.last) == (head.kind, len(parts), head.last)
            if not in_order or self._payload(part) is None:
                break
            parts.append(part)
        return parts if len(parts) == head.parts else []

    def _find_start(self) -> tuple[int | None, Started]:
        """The first chunk that events can be read from, and the event that describes the host."""
        for index, chunk in enumerate(self.chunks):
            if (index == 0 and chunk.kind == format.EVENTS) or self._keyframe_at(index):
                first = next(self.events_in(chunk), None)
                if isinstance(first, Started):
                    # Where only the opening record is lost, a keyframe supplies it.
                    return (index if chunk is self.chunks[0] else None), first
        self.report("has lost its opening record" if self.chunks else "holds no events")
        begin = min((chunk.first for chunk in self.chunks), default=0.0)
        return None, Started(begin, "unknown", "", 0, 0.0, "ptrace", "unknown", "unknown")

    def _payload(self, chunk: Chunk) -> bytes | None:
        stored = self._read(chunk) if chunk.payload is None and self._read else chunk.payload
        if stored is not None and len(stored) == chunk.stored:
            if zlib.crc32(stored) == chunk.checksum:
                return stored
            self.report(f"has a damaged chunk {self._where(chunk)}, which was skipped")
        else:
            self.report("lost chunks while it was being read")
        return None

    @staticmethod
    def _where(chunk: Chunk) -> str:
        return f"at byte {chunk.position}"
