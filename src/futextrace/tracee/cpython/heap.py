"""One look at an interpreter's memory. Unreadable memory reads as zeros, that is, as NULL."""

import struct
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from futextrace.tracee.cpython.layouts import Layout
from futextrace.tracee.memory import Memory, UnreadableMemory

_PAGE = 4096
_BLANK = bytes(_PAGE)
_MAX_PAGES = 8192
_MAX_LOADS = 100_000  # however corrupt objects point at each other, one look ends
_MAX_READ = 1 << 20
_MAX_TEXT = 512
_MAX_CACHED = 20_000
_WORD = struct.Struct("<Q").unpack_from
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


@dataclass
class Caches:
    """What is worth keeping from one look to the next."""

    code: dict[Hashable, Any] = field(default_factory=dict)
    key_names: dict[Hashable, dict[str, int]] = field(default_factory=dict)
    name_count: int = 0

    def trim(self) -> None:
        if len(self.code) > _MAX_CACHED:
            self.code.clear()
        if self.name_count > 10 * _MAX_CACHED:
            self.key_names.clear()
            self.name_count = 0


# Forked workers have the same objects at the same addresses. Keys here include some content, since
# two of them may also have made different objects at the same addresses.
SHARED = Caches()


class Heap:
    """Reads whole pages and keeps them: objects lie close together, and so do frames."""

    def __init__(self, memory: Memory, layout: Layout, caches: Caches) -> None:
        self.memory = memory
        self.layout = layout
        self.caches = caches
        self.types: dict[int, Any] = {}
        self.types_of: dict[int, Any] = {}
        self.namespaces: dict[int, dict[str, int]] = {}
        self._loads = 0
        self._pages: dict[int, bytes] = {}
        self._texts: dict[int, str] = {}
        caches.trim()
        SHARED.trim()

    @property
    def exhausted(self) -> bool:
        return self._loads >= _MAX_LOADS

    def close(self) -> None:
        """Its objects refer to it and it to them, so this would otherwise wait for a collection."""
        for table in (self._pages, self._texts, self.types, self.types_of, self.namespaces):
            table.clear()

    def _load(self, number: int) -> bytes:
        if self.exhausted:
            return _BLANK
        self._loads += 1
        if len(self._pages) >= _MAX_PAGES:
            self._pages.clear()
        try:
            page = self.memory.read_page(number * _PAGE, _PAGE)
        except UnreadableMemory:
            page = _BLANK
        self._pages[number] = page
        return page

    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes, or none if no sane object could be that large."""
        if not 0 < size <= _MAX_READ:
            return b""
        number, offset = divmod(address, _PAGE)
        data = (self._pages.get(number) or self._load(number))[offset : offset + size]
        if len(data) == size:
            return data
        more = range(number + 1, (address + size - 1) // _PAGE + 1)
        return b"".join([data, *(self._pages.get(n) or self._load(n) for n in more)])[:size]

    def word(self, address: int) -> int:
        if address & 7:
            return 0
        number = address >> 12
        value: int = _WORD(self._pages.get(number) or self._load(number), address & 4095)[0]
        return value

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read(address, 8 * count)
        return struct.unpack(f"<{len(data) // 8}Q", data)

    def integer(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=True)

    def c_string(self, address: int) -> str:
        return self.read(address, 96).partition(b"\0")[0].decode(errors="replace")

    def text(self, address: int) -> str:
        """The str at this address, cut short if it is long."""
        text = self._texts.get(address)
        if text is None:
            layout = self.layout
            state = self.integer(address + layout.str_state) >> layout.str_kind_shift
            width, compact, is_ascii = state & 7, state & 8, state & 16
            length = min(self.word(address + layout.head), _MAX_TEXT)
            if not compact:  # an instance of a subclass
                start = self.word(address + layout.str_compact)
            else:
                start = address + (layout.str_ascii if is_ascii else layout.str_compact)
            text = ""
            if width in _ENCODINGS:
                text = self.read(start, length * width).decode(_ENCODINGS[width], "replace")
            self._texts[address] = text
        return text

    def blob(self, address: int) -> bytes:
        """The bytes object at this address."""
        return self.read(address + self.layout.bytes_data, self.word(address + self.layout.head))

    def tuple_items(self, address: int, limit: int = 4096) -> tuple[int, ...]:
        count = min(self.word(address + self.layout.head), limit)
        return self.words(address + self.layout.tuple_items, count)
