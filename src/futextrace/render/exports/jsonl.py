"""Every event as one line of JSON."""

from collections.abc import Iterator

import msgspec

from futextrace.render.exports.source import Source, job_events
from futextrace.render.json import ascii_json


def export(source: Source) -> Iterator[bytes]:
    for at, host, event in job_events(source.recordings):
        line = {"type": type(event).__name__, "at": round(at, 6), "host": host, **_fields(event)}
        yield ascii_json(msgspec.json.encode(line)).encode() + b"\n"


def _fields(struct: msgspec.Struct) -> dict[str, object]:
    """Every field by name, where the trace leaves out defaults and stores some types as arrays."""
    return {name: _value(value) for name, value in msgspec.structs.asdict(struct).items()}


def _value(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return _fields(value)
    return [_value(item) for item in value] if isinstance(value, tuple) else value
