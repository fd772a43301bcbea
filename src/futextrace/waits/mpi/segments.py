"""Whether the memory that a rank shares with other processes has changed.

Only pages that are resident and that another process has mapped too are read. Reading any other
could allocate it, and it cannot have carried a message.
"""

import zlib
from collections.abc import Iterable, Iterator
from mmap import PAGESIZE
from weakref import WeakKeyDictionary

from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping
from futextrace.tracee.target import CLOCK_MONOTONIC, Target

_CHUNK = 16  # pages; the kernel maps that many around a fault, so ranks mostly have the same ones
_MOST_MAPPED = 1 << 30  # bytes of one mapping
_MOST_READ = 1 << 29  # bytes of all of them
_ROUND_GAP = 0.1  # seconds between two ranks of one round, at most

# A chunk of a mapping, by its first page and which of its pages are shared.
_Chunk = tuple[Mapping, int, bytes]


class TooLarge(Exception):
    """Reading it in every round would cost too much."""


class _Round:
    """The checksums of one round, so that a page is read once however many ranks map it."""

    def __init__(self) -> None:
        self.checksums: dict[tuple[str, int, int, int, bytes], int] = {}
        self._readers: set[object] = set()
        self._last_used = 0.0

    def enter(self, reader: object, now: float) -> None:
        if reader in self._readers or now - self._last_used > _ROUND_GAP:
            self.checksums.clear()
            self._readers.clear()
        self._readers.add(reader)
        self._last_used = now

    def leave(self, now: float) -> None:
        self._last_used = now


_ROUNDS: WeakKeyDictionary[Target, _Round] = WeakKeyDictionary()


class Segments:
    """Some of one process's shared mappings, from look to look."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._round = _ROUNDS.setdefault(process.target, _Round())
        self._checksums: dict[_Chunk, int] | None = None
        self._busiest: _Chunk | None = None

    @property
    def in_use(self) -> bool:
        return bool(self._checksums)

    def changed(self, mappings: Iterable[Mapping]) -> bool:
        """Since the last look; never at the first. The mappings must be backed by memory."""
        target = self._process.target
        self._round.enter(id(self), target.time(CLOCK_MONOTONIC))
        try:
            return self._busiest_changed() or self._any_changed(mappings)
        finally:
            self._round.leave(target.time(CLOCK_MONOTONIC))

    def _busiest_changed(self) -> bool:
        """In a healthy job, what changed last time nearly always has again."""
        if not (self._busiest and self._checksums):
            return False
        mapping, first, shared = chunk = self._busiest
        process = self._process
        if process.mapping_at(mapping.start) != mapping:
            return False
        if process.target.shared_pages(process.live_tid, mapping)[first : first + _CHUNK] != shared:
            return False
        before, self._checksums[chunk] = self._checksums[chunk], self._checksum(chunk)
        return before != self._checksums[chunk]

    def _any_changed(self, mappings: Iterable[Mapping]) -> bool:
        chunks = list(self._chunks(mappings))
        before, now = self._checksums, {chunk: self._checksum(chunk) for chunk in chunks}
        self._checksums = now
        if before is None:
            return False
        self._busiest = next((c for c, value in now.items() if before.get(c, value) != value), None)
        return before != now

    def _chunks(self, mappings: Iterable[Mapping]) -> Iterator[_Chunk]:
        total = 0
        for mapping in mappings:
            size = mapping.end - mapping.start
            if size > _MOST_MAPPED:
                raise TooLarge
            shared = self._process.target.shared_pages(self._process.live_tid, mapping)
            total += PAGESIZE * shared.count(1)
            if total > _MOST_READ:
                raise TooLarge
            page = shared.find(1)
            while page >= 0:
                first = page - page % _CHUNK
                yield mapping, first, shared[first : first + _CHUNK]
                page = shared.find(1, first + _CHUNK)

    def _checksum(self, chunk: _Chunk) -> int:
        mapping, first, shared = chunk
        key = mapping.device, mapping.inode, mapping.offset, first, shared
        if key not in self._round.checksums:
            value, address = 0, mapping.start + first * PAGESIZE
            for run in shared.split(b"\0"):
                if run:
                    data = self._process.memory.read(address, len(run) * PAGESIZE)
                    value = zlib.crc32(data, value)
                address += (len(run) + 1) * PAGESIZE
            self._round.checksums[key] = value
        return self._round.checksums[key]
