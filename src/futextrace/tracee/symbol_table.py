"""Look-ups in an ELF symbol table, with no work per symbol: libtorch has half a million."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import AnyStr, NamedTuple

from msgspec import Struct

ENTRY = struct.Struct("<IBxHQQ")  # name, kind and binding, section, address, size
MAX_TABLE = 96 << 20
_MAX_NAME = 4096
_PIECE = 1 << 18
_MAX_MATCHES = 1 << 16
_MAX_HASH_CHAIN = 1024
_BLOCK_BITS = 16
_MAX_BLOCKS = 512
_ADDRESS_BLOCK_BYTE = 10  # where an entry has bits 16 to 31 of its address
_SIZE_BLOCK_BYTE = 18
_UNDEFINED, _ABSOLUTE = 0, 0xFFF1
_ADDRESSABLE = (0, 1, 2, 10)  # untyped, object, function, indirect function
_FUNCTION = 2
_OLD_VERSION = 0x8000


class Span(NamedTuple):
    """A part of a file."""

    offset: int
    size: int


class _Entry(NamedTuple):
    name: int
    info: int
    section: int
    address: int
    size: int

    @property
    def defined(self) -> bool:
        return self.section not in (_UNDEFINED, _ABSOLUTE) and self.info & 15 in _ADDRESSABLE


class Symbol(Struct, frozen=True):
    name: str
    address: int
    size: int
    local: bool


@dataclass
class SymbolTable:
    read: Callable[[int, int], bytes]
    entries: Span
    strings: Span
    gnu_hash: int | None = None  # file offsets of the tables that go with a dynamic one
    versions: int | None = None

    def __post_init__(self) -> None:
        self._blocks: dict[int, list[tuple[int, ...]]] = {}

    def covering(self, address: int) -> list[Symbol]:
        """The nearest symbols whose extent includes the address."""
        block = address >> _BLOCK_BITS
        found = (
            _including(address, self._block(block))
            or _including(address, self._block(block - 1))
            or _including(address, self._large)
        )
        return [
            Symbol(name, entry.address, entry.size, local=entry.info >> 4 == 0)
            for entry in found[:64]
            if (name := self._name(entry.name))
        ]

    def address_of(self, name: str, *, function: bool = False) -> int | None:
        """Of several versions of a symbol, the one that programs link to today."""
        search = self._search_strings if self.gnu_hash is None else self._search_hash
        found = [
            (self._is_old_version(index), entry.address)
            for index in search(name.encode())
            if (entry := self._entry(index)).defined and self._name(entry.name) == name
            if not function or entry.info & 15 == _FUNCTION
        ]
        return min(found)[1] if found else None

    def names(self) -> list[str]:
        entries = map(_Entry._make, ENTRY.iter_unpack(self._data))
        return [self._name(entry.name) for entry in entries if entry.defined]

    @cached_property
    def _data(self) -> bytes:
        data = self.read(self.entries.offset, min(self.entries.size, MAX_TABLE))
        return data[: len(data) - len(data) % ENTRY.size]

    @cached_property
    def _block_column(self) -> str:
        """One character for each symbol, since finding a character is as fast as memchr."""
        blocks = memoryview(self._data).cast("H")[_ADDRESS_BLOCK_BYTE // 2 :: ENTRY.size // 2]
        return blocks.tobytes().decode("utf-16-le", "surrogatepass")

    def _block(self, block: int) -> list[tuple[int, ...]]:
        """The entries whose addresses may lie in one 64 KiB block."""
        block &= 0xFFFF
        if block not in self._blocks:
            if len(self._blocks) >= _MAX_BLOCKS:
                self._blocks.clear()
            data, unpack = self._data, ENTRY.unpack_from
            indexes = _occurrences(self._block_column, chr(block))
            self._blocks[block] = [unpack(data, index * ENTRY.size) for index in indexes]
        return self._blocks[block]

    @cached_property
    def _large(self) -> list[_Entry]:
        """The symbols that can reach beyond the next block."""
        entries: list[_Entry] = []
        for byte in (_SIZE_BLOCK_BYTE, _SIZE_BLOCK_BYTE + 1):
            column = re.finditer(rb"[^\0]", self._data[byte :: ENTRY.size])
            entries += (self._entry(m.start()) for _, m in zip(range(4096), column, strict=False))
        return [entry for entry in entries if entry.defined]

    def _entry(self, index: int) -> _Entry:
        data = self.read(self.entries.offset + index * ENTRY.size, ENTRY.size)
        return _Entry._make(ENTRY.unpack(data.ljust(ENTRY.size, b"\0")))

    def _name(self, offset: int) -> str:
        data = self.read(self.strings.offset + offset, min(_MAX_NAME, self.strings.size - offset))
        return data.partition(b"\0")[0].decode(errors="replace")

    def _is_old_version(self, index: int) -> bool:
        if self.versions is None:
            return False
        version = int.from_bytes(self.read(self.versions + 2 * index, 2), "little")
        return bool(version & _OLD_VERSION)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self.read(offset, 4), "little")

    def _search_hash(self, name: bytes) -> Iterator[int]:
        assert self.gnu_hash is not None
        header = self.read(self.gnu_hash, 12).ljust(12, b"\0")
        bucket_count, first_hashed, bloom_words = struct.unpack("<III", header)
        if not bucket_count:
            return
        wanted = 5381
        for byte in name:
            wanted = (wanted * 33 + byte) & 0xFFFFFFFF
        buckets = self.gnu_hash + 16 + 8 * bloom_words
        first = self._word(buckets + 4 * (wanted % bucket_count))
        if not first or first < first_hashed:
            return
        for index in range(first, first + _MAX_HASH_CHAIN):
            link = self._word(buckets + 4 * (bucket_count + index - first_hashed))
            if link | 1 == wanted | 1:
                yield index
            if link & 1:
                return

    def _search_strings(self, name: bytes) -> Iterator[int]:
        # Linkers let a name share the end of a longer one, so any occurrence may be meant.
        for offset in islice(self._offsets_of(name + b"\0"), 64):
            for position in _occurrences(self._data, struct.pack("<I", offset), limit=1024):
                if position % ENTRY.size == 0:
                    yield position // ENTRY.size

    def _offsets_of(self, text: bytes) -> Iterator[int]:
        """In pieces, since libtorch has 76 MB of names."""
        size = min(self.strings.size, MAX_TABLE)
        for start in range(0, size, _PIECE):
            piece = self.read(
                self.strings.offset + start, min(_PIECE + len(text) - 1, size - start)
            )
            yield from (start + offset for offset in _occurrences(piece, text, limit=64))


def _including(address: int, rows: Sequence[tuple[int, ...]]) -> list[_Entry]:
    entries = [_Entry._make(row) for row in rows if 0 <= address - row[3] < row[4]]
    return [entry for entry in entries if entry.defined]


def _occurrences(data: AnyStr, wanted: AnyStr, limit: int = _MAX_MATCHES) -> Iterator[int]:
    position = -1
    for _ in range(limit):
        if (position := data.find(wanted, position + 1)) < 0:
            return
        yield position
