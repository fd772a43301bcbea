"""The few messages of Perfetto's protobuf schema that the export writes.

Encoding them here saves every user a dependency on protobuf. The tests parse the result with
Perfetto's own schema.
"""

import struct
from collections.abc import Mapping

from futextrace.render.safe import clip

SLICE_BEGIN, SLICE_END, INSTANT, COUNTER = 1, 2, 3, 4

_TEXT_LIMIT = 4000


def process_track(uuid: int, pid: int, name: str) -> bytes:
    return _track(uuid, _message(3, _number(1, pid) + _text(6, name)))


def thread_track(uuid: int, pid: int, tid: int, name: str) -> bytes:
    return _track(uuid, _message(4, _number(1, pid) + _number(2, tid) + _text(5, name)))


def named_track(uuid: int, name: str, parent: int | None = None, counter: bool = False) -> bytes:
    fields = _text(2, name) + (_number(5, parent) if parent else b"")
    return _track(uuid, fields + (_message(8, b"") if counter else b""))


def event(
    kind: int,
    track: int,
    nanoseconds: int,
    name: str | None = None,
    category: str | None = None,
    details: Mapping[str, str | int | None] | None = None,
    *,
    starts_flow: int | None = None,
    ends_flow: int | None = None,
    value: int | None = None,
) -> bytes:
    fields = _number(9, kind) + _number(11, track)
    for field, text in (23, name), (22, category):
        if text is not None:
            fields += _text(field, text)
    for key, detail in (details or {}).items():
        if detail is not None:
            encoded = _number(4, detail) if isinstance(detail, int) else _text(6, detail)
            fields += _message(4, _text(10, key) + encoded)
    for field, flow in (47, starts_flow), (48, ends_flow):
        if flow is not None:
            fields += _varint(field << 3 | 1) + struct.pack("<Q", flow)
    if value is not None:
        fields += _number(30, value)
    return _packet(_number(8, nanoseconds) + _message(11, fields))


def _track(uuid: int, fields: bytes) -> bytes:
    return _packet(_message(60, _number(1, uuid) + fields))


def _packet(fields: bytes) -> bytes:
    return _message(1, fields + _number(10, 1))  # all on one sequence


def _text(field: int, text: str) -> bytes:
    return _message(field, clip(text, _TEXT_LIMIT).encode())


def _message(field: int, body: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(body)) + body


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
