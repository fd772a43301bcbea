"""A 64-bit little-endian ELF file, which may be corrupt or change while it is read.

Every read is a bounded pread: a mapped file that is truncated would raise SIGBUS.
"""

import os
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from futextrace.tracee.symbol_table import ENTRY, MAX_TABLE, Span, SymbolTable

MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<24xQQQ8xH2xHH")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SECTION = struct.Struct("<IIQ8xQQI20x")
_MAX_HEADERS = 4096

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE, _PT_EH_FRAME = 1, 2, 3, 4, 0x6474E550
_PF_X = 1
_SHT_SYMTAB, _SHT_NOBITS, _SHT_DYNSYM = 2, 8, 11
_SHF_COMPRESSED = 0x800
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 1, 4, 5, 6, 10
_DT_GNU_HASH, _DT_VERSYM = 0x6FFFFEF5, 0x6FFFFFF0
_NT_ABI_TAG, _NT_BUILD_ID = 1, 3
_MAX_NEEDED = 256
_LAST_FUNCTION = 4096  # bytes; the index does not say where it ends
_SORTED_FUNCTION_TABLE = b"\x01\x1b\x03\x3b"  # the .eh_frame_hdr encodings that linkers use


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int


class ElfFile:
    """Takes over `fd`. Anything that is not such a file simply has no symbols.

    Addresses are the file's own, before relocation. `moved_by` is for a copy of a loaded file,
    whose dynamic section the loader has relocated by that much.
    """

    def __init__(self, fd: int, moved_by: int = 0) -> None:
        self.fd = fd
        self.size = os.fstat(fd).st_size
        self._moved_by = moved_by
        header = self.read(0, _HEADER.size)
        if not header.startswith(MAGIC) or len(header) < _HEADER.size:
            header = bytes(_HEADER.size)
        entry, segments_at, sections_at, segments, sections, names = _HEADER.unpack(header)
        self.entry: int = entry
        self._names_index = names
        self._section_table = (sections_at, sections)
        self._segments = [Segment(*row) for row in self._rows(_SEGMENT, segments_at, segments)]
        self.loads = [segment for segment in self._segments if segment.kind == _PT_LOAD]

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def read(self, offset: int, size: int) -> bytes:
        """As much of the range as exists."""
        size = min(size, self.size - offset, MAX_TABLE)
        if offset < 0 or size <= 0:
            return b""
        try:
            return os.pread(self.fd, size, offset)
        except OSError:
            return b""

    def file_offset(self, name: str) -> int | None:
        """Where in the file a function's code is, as a uprobe needs it."""
        for table in (self.exported, self.all_symbols):
            if (address := self.function_address(name, table)) is not None:
                return self.offset_of(address)
        return None

    def function_address(self, name: str, table: SymbolTable | None) -> int | None:
        """Only of code: a breakpoint in a pointer that has a function's name would corrupt it."""
        address = table.address_of(name, function=True) if table else None
        code = (load for load in self.loads if load.flags & _PF_X)
        if address is not None and any(0 <= address - c.address < c.file_size for c in code):
            return address
        return None

    def exported_names(self) -> list[str]:
        return list(dict.fromkeys(self.exported.names())) if self.exported else []

    def offset_of(self, address: int) -> int | None:
        for load in self.loads:
            if 0 <= address - load.address < load.file_size:
                return address - load.address + load.offset
        return None

    @cached_property
    def exported(self) -> SymbolTable | None:
        """Found through the dynamic section, which unlike the section headers is never stripped."""
        tags = dict(self._dynamic_entries())

        def place(tag: int) -> int | None:
            if (address := tags.get(tag)) is None:
                return None
            return self.offset_of(address - self._moved_by * (address >= self._moved_by))

        entries, strings = place(_DT_SYMTAB), place(_DT_STRTAB)
        if entries is None or strings is None:
            return None
        size = next((s.size for s in self._sections if s.kind == _SHT_DYNSYM), None)
        if size is None:
            size = ENTRY.size * self._count_exports(place(_DT_HASH), place(_DT_GNU_HASH))
        return SymbolTable(
            self.read,
            Span(entries, size),
            Span(strings, tags.get(_DT_STRSZ, 0)),
            gnu_hash=place(_DT_GNU_HASH),
            versions=place(_DT_VERSYM),
        )

    @cached_property
    def all_symbols(self) -> SymbolTable | None:
        """The full table, with local symbols. Stripped files have none."""
        for section in self._sections:
            if section.kind == _SHT_SYMTAB and section.link < len(self._sections):
                strings = self._sections[section.link]
                return SymbolTable(
                    self.read,
                    Span(section.offset, section.size),
                    Span(strings.offset, strings.size),
                )
        return None

    @cached_property
    def build_id(self) -> str | None:
        ids = (data for kind, data in self._gnu_notes() if kind == _NT_BUILD_ID)
        return next((data.hex() for data in ids if 2 <= len(data) <= 64), None)

    def has_gnu_abi_tag(self) -> bool:
        """glibc's start-up code puts this note in every program."""
        return any(kind == _NT_ABI_TAG for kind, _ in self._gnu_notes())

    def is_static(self) -> bool:
        has_loader = any(segment.kind == _PT_INTERP for segment in self._segments)
        return not has_loader and _DT_NEEDED not in dict(self._dynamic_entries())

    def needed_libraries(self) -> list[str]:
        if self.exported is None:
            return []
        offsets = [value for tag, value in self._dynamic_entries() if tag == _DT_NEEDED]
        names = (self.read(self.exported.strings.offset + at, 256) for at in offsets[:_MAX_NEEDED])
        return [os.fsdecode(name.partition(b"\0")[0]) for name in names]

    def debug_link(self) -> tuple[str, int] | None:
        """The name and CRC-32 of the separate debug file."""
        section = self._named_sections.get(b".gnu_debuglink")
        data = self.read(section.offset, min(section.size, 264)) if section else b""
        name = os.fsdecode(data.partition(b"\0")[0])
        return (name, int.from_bytes(data[-4:], "little")) if name and "/" not in name else None

    def has_section(self, name: bytes) -> bool:
        return name in self._named_sections

    def has_lines(self) -> bool:
        return b".debug_line" in self._named_sections

    def inflated_debug_size(self) -> int:
        """How many bytes libdw would have to decompress before it reads any DWARF."""
        return sum(
            int.from_bytes(self.read(section.offset + 8, 8), "little")
            for section in self._named_sections.values()
            if section.flags & _SHF_COMPRESSED
        )

    def function_start(self, address: int) -> int | None:
        extent = self.function_extent(address)
        return extent.start if extent is not None else None

    def function_extent(self, address: int) -> range | None:
        """Up to the next function, by the unwind tables' index, which stripped files have too."""
        index = next((s for s in self._segments if s.kind == _PT_EH_FRAME), None)
        if index is None or self.read(index.offset, 4) != _SORTED_FUNCTION_TABLE:
            return None

        def start(row: int) -> int:
            data = self.read(index.offset + 12 + 8 * row, 4)
            return index.address + int.from_bytes(data, "little", signed=True)

        count = int.from_bytes(self.read(index.offset + 8, 4), "little")
        row = bisect_right(range(count), address, key=start)
        end = start(row) if row < count else address + _LAST_FUNCTION
        return range(start(row - 1), end) if row else None

    def _rows(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[int, ...]]:
        data = self.read(offset, layout.size * min(count, _MAX_HEADERS))
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    @cached_property
    def _sections(self) -> list[Section]:
        return [Section(*row) for row in self._rows(_SECTION, *self._section_table)]

    @cached_property
    def _named_sections(self) -> dict[bytes, Section]:
        if self._names_index >= len(self._sections):
            return {}
        table = self._sections[self._names_index]
        names = self.read(table.offset, min(table.size, 1 << 20))
        return {
            names[section.name : section.name + 64].partition(b"\0")[0]: section
            for section in self._sections
            if section.kind != _SHT_NOBITS
        }

    def _gnu_notes(self) -> Iterator[tuple[int, bytes]]:
        for segment in [s for s in self._segments if s.kind == _PT_NOTE][:16]:
            notes = self.read(segment.offset, min(segment.file_size, 4096))
            while len(notes) >= 16:
                name_size, size, kind = struct.unpack_from("<III", notes)
                start = 12 + (name_size + 3 & ~3)
                if notes[12:start] == b"GNU\0":
                    yield kind, notes[start : start + size]
                notes = notes[start + (size + 3 & ~3) :]

    def _dynamic_entries(self) -> Iterator[tuple[int, int]]:
        if segment := next((s for s in self._segments if s.kind == _PT_DYNAMIC), None):
            for tag, value in self._rows(struct.Struct("<QQ"), segment.offset, segment.size // 16):
                if not tag:
                    break
                yield tag, value

    def _count_exports(self, old_hash: int | None, gnu_hash: int | None) -> int:
        """Only the hash tables say how long the dynamic symbol table is."""
        if old_hash is not None:
            return int.from_bytes(self.read(old_hash + 4, 4), "little")
        if gnu_hash is None:
            return 0
        bucket_count, first, bloom = struct.unpack("<III", self.read(gnu_hash, 12).ljust(12, b"\0"))
        buckets = gnu_hash + 16 + 8 * bloom
        data = self.read(buckets, 4 * min(bucket_count, 1 << 20))
        last: int = max(memoryview(data[: len(data) & ~3]).cast("I"), default=0)
        chain = self.read(buckets + 4 * (bucket_count + last - first), 4096)[::4]
        return last + next((length for length, link in enumerate(chain, 1) if link & 1), 0)
