"""Traces for the tests: sound ones from the writer, and hostile ones made chunk by chunk."""

from futextrace.model.events import BlindSpot
from futextrace.trace import format
from futextrace.trace.chunks import end_marker, pack_events
from futextrace.trace.writer import TraceWriter
from tests.support.snapshots import started


def note(t, text=None):
    return BlindSpot(float(t), text or f"note {t}")


def write_trace(path, events, **options):
    """A complete trace with a chunk for each event."""
    writer = TraceWriter(path, **options)
    for event in events:
        writer.write([event])
        writer.flush()
    writer.close()
    return path


def with_chunks(path, *chunks):
    """A complete trace with `chunks` between its start and one sound event, at 200."""
    every = [*pack_events([started()]), *chunks, *pack_events([note(200)]), end_marker(200.0)]
    path.write_bytes(format.file_header() + b"".join(c.header() + c.payload for c in every))
    return path


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x40
    path.write_bytes(data)
