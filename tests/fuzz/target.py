"""What the fuzzer drives: the reader, the analysis and every report and export.

Random changes to a file die at its first checksum. So an input is either a whole file, or else
the decompressed payloads of its chunks, which are framed here with correct checksums.
"""

import contextlib
from pathlib import Path

from futextrace import api
from futextrace.render.exports import FORMATS
from futextrace.trace import format
from futextrace.trace.chunks import pack_payload
from futextrace.trace.records import Malformed, PayloadBuilder, decode_events

BETWEEN_PAYLOADS = b"\xc1NEXT"  # 0xc1 begins no MessagePack value


def input_for(events):
    """The events in the second form."""
    payloads = []
    for batch in events[:1], events[1:]:
        builder = PayloadBuilder()
        for event in batch:
            builder.add(event)
        payloads.append(builder.payload())
    return BETWEEN_PAYLOADS.join(payloads)


def exercise(data: bytes, path: Path):
    """Raises only if futextrace has a bug. Returns the diagnosis, if there was one."""
    path.write_bytes(data if data.startswith(format.MAGIC[:2]) else _framed(data))
    try:
        job = api.open_job(path)
    except api.TraceError:
        return None
    snapshot = job.diagnose()
    job.diagnose((job.begin + job.end) / 2)
    for verbose in False, True:
        for render in api.render_text, api.render_markdown:
            assert not set(render(snapshot, verbose=verbose)) & set("\x1b\x9b\r\u202e")
    assert api.render_json(snapshot).isascii()
    job.diagnose = lambda: snapshot
    for name in FORMATS:
        b"".join(job.export(name))
    return snapshot


def _framed(data):
    parts = [format.file_header()]
    for payload in data.split(BETWEEN_PAYLOADS):
        times = []
        with contextlib.suppress(Malformed):
            times = [event.t for event in decode_events(payload, lambda: None)]
        times = [t for t in times if abs(t) <= format.MAX_TIME] or [0.0]
        chunk = pack_payload(payload, min(times), max(times))
        parts += [chunk.header(), chunk.payload]
    return b"".join(parts)
