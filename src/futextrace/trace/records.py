"""Events as MessagePack records, with each distinct stack stored once per chunk."""

import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

from msgspec import DecodeError, Meta, Raw, Struct, json, msgpack
from msgspec.structs import astuple, force_setattr

from futextrace.model.catalog import EVENT_TYPES
from futextrace.model.events import Event, ProcessInfo, ProcessSample, RunningStack
from futextrace.model.state import Frame, Stack, ThreadSample
from futextrace.trace.format import MAX_FRAMES, MAX_NUMBER, MAX_RECORDS


class _StoredThread(ThreadSample, frozen=True):
    stack: int = -1  # type: ignore[assignment]


class _StoredSample(ProcessSample, frozen=True, tag="ProcessSample"):
    threads: tuple[_StoredThread, ...]


class _StoredRunningStack(RunningStack, frozen=True, tag="RunningStack"):
    stack: int  # type: ignore[assignment]


class _Payload(Struct, array_like=True):
    stacks: Annotated[list[Raw], Meta(max_length=MAX_RECORDS)]
    records: Annotated[list[Raw], Meta(max_length=MAX_RECORDS)]


class _Tag(Struct):
    type: str


_Kind = TypeVar("_Kind", bound=Struct)
_STORED_AS: dict[type, type] = {ProcessSample: _StoredSample, RunningStack: _StoredRunningStack}
_KNOWN_TAGS = {kind.__name__ for kind in EVENT_TYPES}
_encode = msgpack.Encoder().encode
_decode_payload = msgpack.Decoder(_Payload).decode
_decode_tag = msgpack.Decoder(_Tag).decode
_decode_stack = msgpack.Decoder(Annotated[Stack, Meta(max_length=MAX_FRAMES)]).decode
_decode_record: Callable[[Raw], Event] = msgpack.Decoder(
    functools.reduce(operator.or_, [_STORED_AS.get(kind, kind) for kind in EVENT_TYPES])
).decode

# A float too large to be real, or other bytes that resemble one. Few records need a closer look.
# Two patterns, because one that starts with a fixed byte is searched several times faster.
_WILD_DOUBLE = re.compile(rb"\xcb[\x44-\x7f\xc4-\xff]")
_WILD_SINGLE = re.compile(rb"\xca[\x5f-\x7f\xdf-\xff]")
# Large records resemble one by chance. JSON settles most of those, far sooner than a walk would.
_WILD_IN_JSON = re.compile(rb"null|e\+?\d+[,}\]]")
# Ranks run the same code, so 10,000 traces can share a few hundred stacks and library lists.
_SHARED_UP_TO = 1 << 16  # bytes


class Malformed(Exception):
    """A payload that cannot be taken apart."""


class PayloadBuilder:
    """Collects the events of one chunk."""

    def __init__(self) -> None:
        self.size = 0
        self._records: list[Raw] = []
        self._stacks: dict[bytes, int] = {}
        self._by_identity: dict[int, tuple[Stack, int]] = {}  # held, so that the id stays its own

    def __len__(self) -> int:
        return max(len(self._records), len(self._stacks))

    def add(self, event: Event) -> None:
        record = _encoded(self._stored(event))
        self._records.append(Raw(record))
        self.size += len(record)

    def payload(self) -> bytes:
        return _encode(_Payload([Raw(stack) for stack in self._stacks], self._records))

    def _stored(self, event: Event) -> Event:
        if isinstance(event, RunningStack):
            return _recast(event, _StoredRunningStack, "stack", self._index(event.stack))
        if isinstance(event, ProcessSample):
            threads = tuple(
                _recast(thread, _StoredThread, "stack", self._index(thread.stack))
                for thread in event.threads
            )
            return _recast(event, _StoredSample, "threads", threads)
        return event

    def _index(self, stack: Stack) -> int:
        if not stack:
            return -1
        if id(stack) not in self._by_identity:
            self._by_identity[id(stack)] = stack, self._store(stack)
        return self._by_identity[id(stack)][1]

    def _store(self, stack: Stack) -> int:
        if len(stack) > MAX_FRAMES:
            inner, outer = MAX_FRAMES * 3 // 4, MAX_FRAMES // 4 - 1
            gap = Frame(f"<{len(stack) - inner - outer} frames left out>")
            stack = (*stack[:inner], gap, *stack[-outer:])
        encoded = _encoded(stack)
        if encoded not in self._stacks:
            self._stacks[encoded] = len(self._stacks)
            self.size += len(encoded)
        return self._stacks[encoded]


def decode_events(data: bytes, on_invalid: Callable[[], None]) -> Iterator[Event]:
    """The events of a payload. Unknown types are skipped in silence."""
    try:
        payload = _decode_payload(data)
        stacks = dict(enumerate(map(_stack, payload.stacks)))
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise Malformed from error
    stacks[-1] = ()
    for record in payload.records:
        try:
            event = _restored(record, stacks)
        except (DecodeError, UnicodeError, RecursionError, KeyError):
            if not _is_unknown(record):
                on_invalid()
        else:
            yield event


def _restored(record: Raw, stacks: dict[int, Stack]) -> Event:
    event = _decode_record(record)
    suspect = _WILD_DOUBLE.search(record) or _WILD_SINGLE.search(record)
    if suspect and _WILD_IN_JSON.search(json.encode(event)):
        moment = event.t
        event = _tamed(event)
        force_setattr(event, "t", moment)  # an impossible time is refused, not mended
    if isinstance(event, _StoredSample):
        threads = tuple(
            [_recast(each, ThreadSample, "stack", stacks[each.stack]) for each in event.threads]
        )
        return _recast(event, ProcessSample, "threads", threads)
    if isinstance(event, _StoredRunningStack):
        return _recast(event, RunningStack, "stack", stacks[event.stack])
    if isinstance(event, ProcessInfo) and len(record) <= _SHARED_UP_TO:
        force_setattr(event, "libraries", _shared_names(event.libraries))
    return event


def _is_unknown(record: Raw) -> bool:
    try:
        return _decode_tag(record).type not in _KNOWN_TAGS
    except (DecodeError, UnicodeError, RecursionError):
        return False


def _stack(encoded: Raw) -> Stack:
    decode = _shared_stack if len(encoded) <= _SHARED_UP_TO else _decode_stack
    stack: Stack = decode(bytes(encoded))
    return stack


_shared_stack = functools.lru_cache(maxsize=1024)(_decode_stack)


@functools.lru_cache(maxsize=64)
def _shared_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(sys.intern, names))  # each rank may list the same ones in another order


def _recast(value: Struct, kind: type[_Kind], field: str, replacement: object) -> _Kind:
    recast = kind(*astuple(value))
    force_setattr(recast, field, replacement)
    return recast


def _encoded(value: object) -> bytes:
    try:
        return _encode(value)
    except (UnicodeError, OverflowError):  # a target's names and memory can hold anything
        return _encode(_tamed(value))


def _tamed(value: Any) -> Any:
    """`value` with finite floats, 64-bit integers and valid Unicode."""
    if isinstance(value, Struct):
        return type(value)(*map(_tamed, astuple(value)))
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple(map(_tamed, value))
    if kind is float and not -MAX_NUMBER <= value <= MAX_NUMBER:
        return 0.0 if math.isnan(value) else math.copysign(MAX_NUMBER, value)
    if kind is int and not -(1 << 63) <= value < 1 << 64:
        return (1 << 64) - 1 if value > 0 else -(1 << 63)
    if kind is str and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    if kind is dict:
        return {_tamed(key): _tamed(item) for key, item in value.items()}
    return value
