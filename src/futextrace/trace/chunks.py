"""Turns events into compressed chunks, and back."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import zstandard
from msgspec.structs import replace

from futextrace.model.events import BlindSpot, Event
from futextrace.trace import format
from futextrace.trace.format import Chunk
from futextrace.trace.records import Malformed, PayloadBuilder, decode_events

_FULL_AT = 1 << 20  # bytes; far below the limit, to leave room for one very large event
_FULL_AT_RECORDS = 8192
_LEVEL = 3


def pack_events(events: Iterable[Event]) -> list[Chunk]:
    return list(_packed([event for event in events if abs(event.t) <= format.MAX_TIME]))


def pack_keyframe(now: float, events: Iterable[Event]) -> list[Chunk]:
    chunks = pack_events(events)
    moment = max([now, *(chunk.last for chunk in chunks)])
    return [
        replace(chunk, kind=format.KEYFRAME, part=part, parts=len(chunks), last=moment)
        for part, chunk in enumerate(chunks)
    ]


def end_marker(now: float) -> Chunk:
    return Chunk(format.END, 0, 1, 0, 0, now, now, zlib.crc32(b""), payload=b"")


def pack_payload(payload: bytes, first: float, last: float) -> Chunk:
    stored = zstandard.ZstdCompressor(level=_LEVEL).compress(payload)
    # Padding keeps even a very repetitive chunk within the readers' limit.
    stored = stored.ljust(len(payload) // format.MAX_EXPANSION + 1, b"\0")
    sizes = len(stored), len(payload)
    return Chunk(format.EVENTS, 0, 1, *sizes, first, last, zlib.crc32(stored), payload=stored)


def unpack(chunk: Chunk, stored: bytes, on_invalid: Callable[[], None]) -> Iterator[Event]:
    """The chunk's events. Raises Malformed, before the first of them, if it has none to give."""
    try:
        # The decompressor believes the frame's own size over the limit that it is given.
        if zstandard.frame_content_size(stored) != chunk.raw:
            raise Malformed
        payload = zstandard.ZstdDecompressor().decompress(stored)
    except zstandard.ZstdError as error:
        raise Malformed from error
    for event in decode_events(payload, on_invalid):
        if chunk.first <= event.t <= chunk.last:
            yield event
        else:
            on_invalid()


def _packed(events: Sequence[Event]) -> Iterator[Chunk]:
    builder, start = PayloadBuilder(), 0
    for count, event in enumerate(events, 1):
        builder.add(event)
        if count < len(events) and builder.size < _FULL_AT and len(builder) < _FULL_AT_RECORDS:
            continue
        payload, batch = builder.payload(), events[start:count]
        if len(payload) <= format.MAX_RAW and len(builder) <= format.MAX_RECORDS:
            times = [each.t for each in batch]
            yield pack_payload(payload, min(times), max(times))
        elif len(batch) > 1:
            yield from _packed(batch[:-1])
            yield from _packed([event])
        else:
            text = f"a {type(event).__name__} event was too large to store in the trace"
            yield from _packed([BlindSpot(event.t, text, getattr(event, "pid", None))])
        builder, start = PayloadBuilder(), count
