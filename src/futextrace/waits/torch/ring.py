"""The ring of entries in one of PyTorch's Flight Recorders.

torch has no debug information, so `python -m tests.support.torch_layouts` takes the offsets from
each release's headers. A layout is chosen by what it decodes and not by the version, because
containers and nightly builds lie between the releases.
"""

import pkgutil
import platform
import struct
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct

from futextrace.model.flight_recorder import TENSORS_KEPT, Entry
from futextrace.model.ranks import Shapes
from futextrace.tracee.memory import Memory, UnreadableMemory

WINDOW = 4096  # a longer ring is read only this far back
_MAX_CAPACITY = 1 << 30
_MAX_TEXT = 256
_MAX_DIMENSIONS = 64
_MAX_FRAMES = 256
_ATTEMPTS = 3  # the job may be adding an entry
_MUTEX_GROWTH = 8 if platform.machine() == "aarch64" else 0  # the layouts are x86-64's
_OLD_STRING_HEADER = 24
_WORD = struct.Struct("<Q").unpack_from
_VECTOR = struct.Struct("<QQ").unpack_from
_SMALL_VECTOR = struct.Struct("<QI").unpack_from


class Layout(Struct, frozen=True, kw_only=True):
    string_size: int  # 8 before the C++11 ABI
    # In the recorder.
    entries: int
    capacity: int
    next_slot: int
    next_id: int
    epoch: int | None = None
    # In an entry.
    entry_size: int
    id: int
    group_id: int
    group_name: int
    collective_number: int
    transfer_number: int
    title: int
    traceback: int
    end_event: int
    timeout: int
    is_transfer: int
    input_dims: int
    input_dtypes: int
    output_dims: int
    dim_size: int
    sizes: int
    thread: int | None = None
    retired: int
    # In a traceback.
    python_frames: int


class Releases(Struct, frozen=True):
    releases: tuple[str, ...]
    offsets: Layout


class Table(Struct, frozen=True):
    dtypes: tuple[str, ...]
    layouts: tuple[Releases, ...]  # newest first


class Header(NamedTuple):
    start: int
    capacity: int
    ids: range  # of the entries that can be read
    shift: int  # from an id to its slot; a reset starts the ids again
    epoch: int


@cache
def table() -> Table:
    return msgspec.json.decode(pkgutil.get_data(__package__, "layouts.json") or b"", type=Table)


def open_ring(memory: Memory, address: int) -> "Ring | None":
    """None while it has no entries to tell its layout by. Raises LookupError if none fits."""
    for _ in range(_ATTEMPTS):
        is_empty = False
        for known in table().layouts:
            ring = Ring(memory, address, known.offsets)
            try:
                if ring.check():
                    return ring
                is_empty = True
            except (UnreadableMemory, ValueError):
                continue
        if is_empty:
            return None
    raise LookupError


def is_off(memory: Memory, address: int) -> bool:
    """Of a recorder with no entries. Every layout has its capacity in the same place."""
    return not memory.u64(address + _MUTEX_GROWTH + table().layouts[0].offsets.capacity)


class Ring:
    """A copy of the newest entries, as `update` last read them. Rows count from the oldest."""

    def __init__(self, memory: Memory, address: int, layout: Layout) -> None:
        self.layout = layout
        self.ids = range(0)
        self.epoch = 0
        self._memory = memory
        self._address = address + _MUTEX_GROWTH
        self._start = 0
        self._data = bytearray()

    def check(self) -> bool:
        """Whether it has entries. Raises if they are not laid out like this."""
        header = self._header()
        if not header.start:
            return False
        # After a reset no entry is current, and the old ones are still in their slots.
        newest = range(header.ids.stop - min(2, len(header.ids) or 1), header.ids.stop)
        self.ids, self._data = newest, bytearray(self._read(header, newest))
        if header.ids and self.words(self.layout.id) != list(newest):
            raise ValueError("not the ids of entries")
        for row in range(len(newest)):
            self.entry(row)
            self.group(row)
        if max(self.flags(self.layout.retired) + self.flags(self.layout.is_transfer)) > 1:
            raise ValueError("not flags")
        self.ids, self._data = range(0), bytearray()
        return True

    def update(self, first_pending: int | None) -> int | None:
        """The first row that may have changed, if any has. Entries before that id are final."""
        header, size = self._header(), self.layout.entry_size
        ids, old = header.ids, self.ids
        first = old.stop if first_pending is None else first_pending
        # Entries point into themselves, so copies are void once the ring has grown and moved.
        is_same = (header.start, header.epoch) == (self._start, self.epoch)
        if not is_same or not old.start <= ids.start <= first <= ids.stop:
            first = ids.start
        fresh = self._read(header, range(first, ids.stop))
        if is_same and ids == old and self._data.endswith(fresh):
            return None
        found = memoryview(fresh).cast("Q")[self.layout.id // 8 :: size // 8] if fresh else ()
        if found and found[-1] != ids[-1]:
            raise ValueError("an entry is being added")
        # The job may have gone round and overwritten the oldest meanwhile.
        if lost := next((n for n, each in enumerate(found) if each == first + n), 0):
            first += lost
            ids = range(first, ids.stop)
        if first > ids.start:
            del self._data[: (ids.start - old.start) * size]
        self._data[(first - ids.start) * size :] = memoryview(fresh)[lost * size :]
        self.ids, self._start, self.epoch = ids, header.start, header.epoch
        return first - ids.start

    def words(self, offset: int, first: int = 0) -> list[int]:
        """One member of every entry, from that row on."""
        if not self._data:
            return []
        step = self.layout.entry_size // 8
        return memoryview(self._data).cast("Q")[first * step + offset // 8 :: step].tolist()

    def flags(self, offset: int, first: int = 0) -> bytearray:
        return self._data[first * self.layout.entry_size + offset :: self.layout.entry_size]

    def word(self, row: int, offset: int) -> int:
        value: int = _WORD(self._data, row * self.layout.entry_size + offset)[0]
        return value

    def is_transfer(self, row: int) -> bool:
        return bool(self._data[row * self.layout.entry_size + self.layout.is_transfer])

    def group(self, row: int) -> tuple[str, str]:
        """Its name and description. libstdc++ lays a tuple out backwards."""
        at = self.layout.group_name
        return self._string(row, at + self.layout.string_size), self._string(row, at)

    def title(self, row: int) -> str:
        return self._string(row, self.layout.title)

    def entry(self, row: int) -> Entry:
        """Without its site."""
        layout, base = self.layout, row * self.layout.entry_size
        dim = "q" if layout.dim_size == 8 else "i"
        inputs, outputs = (
            self._array(row, at, dim) for at in (layout.input_dims, layout.output_dims)
        )
        sizes = self._array(row, layout.sizes, "q")
        start, end = _VECTOR(self._data, base + layout.input_dtypes)
        dims = inputs + outputs
        if end - start != len(inputs) or sum(dims) != len(sizes):
            raise ValueError("not the tensors of an entry")
        if not all(0 <= each <= _MAX_DIMENSIONS for each in dims):
            raise ValueError("not the dimensions of tensors")
        names = table().dtypes
        dtypes = self._memory.read(start, min(len(inputs), TENSORS_KEPT)) if inputs else b""
        transfer = self.is_transfer(row)
        return Entry(
            title=self.title(row),
            number=self.word(row, layout.transfer_number if transfer else layout.collective_number),
            transfer=transfer,
            order=self.ids[row],
            shapes=_shapes(inputs, sizes, 0),
            output_shapes=_shapes(outputs, sizes, sum(inputs)),
            dtypes=tuple(names[each] if each < len(names) else f"dtype {each}" for each in dtypes),
            thread=None if layout.thread is None else str(self.word(row, layout.thread)),
            site=(),
            timeout_ms=self.word(row, layout.timeout),
        )

    def python_frames(self, row: int) -> list[tuple[int, int]]:
        """Code objects and the offsets into them, innermost first."""
        traceback = self.word(row, self.layout.traceback)
        if not traceback:
            return []
        start, end = _VECTOR(self._memory.read(traceback + self.layout.python_frames, 16))
        if (end - start) % 16 or end <= start:
            return []
        data = self._memory.read(start, min(end - start, 16 * _MAX_FRAMES))
        return list(struct.iter_unpack("<Qi4x", data))

    def _header(self) -> Header:
        layout = self.layout
        raw = self._memory.read(self._address, max(layout.next_id, layout.epoch or 0) + 8)
        start, end = _VECTOR(raw, layout.entries)
        capacity, slot, next_id = (
            _WORD(raw, at)[0] for at in (layout.capacity, layout.next_slot, layout.next_id)
        )
        epoch = 0 if layout.epoch is None else _WORD(raw, layout.epoch)[0]
        count, rest = divmod(end - start, layout.entry_size)
        if not (start or end or slot or next_id):
            return Header(0, 1, range(0), 0, 0)
        if rest or not 0 < count <= capacity <= _MAX_CAPACITY or slot >= capacity:
            raise ValueError("not a ring")
        shift = slot - next_id if epoch else 0
        if not epoch and not 0 <= count - min(next_id, capacity) <= 1:
            raise ValueError("not the count of the entries")
        ids = range(next_id - min(count, next_id, WINDOW), next_id)
        return Header(start, capacity, ids, shift, epoch)

    def _read(self, header: Header, ids: range) -> bytes:
        size, slot = self.layout.entry_size, (ids.start + header.shift) % header.capacity
        before_end = min(len(ids), header.capacity - slot)
        parts = ((slot, before_end), (0, len(ids) - before_end))
        return b"".join(
            self._memory.read(header.start + at * size, n * size) for at, n in parts if n
        )

    def _array(self, row: int, offset: int, kind: str) -> tuple[int, ...]:
        """A c10::SmallVector."""
        start, count = _SMALL_VECTOR(self._data, row * self.layout.entry_size + offset)
        data = self._memory.read(start, count * struct.calcsize(kind)) if count else b""
        return struct.unpack(f"<{count}{kind}", data)

    def _string(self, row: int, offset: int) -> str:
        start = self.word(row, offset)
        if self.layout.string_size == 8:
            length = self._memory.u64(start - _OLD_STRING_HEADER)
        else:
            length = self.word(row, offset + 8)
        data = self._memory.read(start, min(length, _MAX_TEXT) + 1)
        if b"\0" in data[:-1] or (length <= _MAX_TEXT and data[-1]):
            raise ValueError("not a string")
        return data[:-1].decode(errors="replace")


def _shapes(dims: tuple[int, ...], sizes: tuple[int, ...], first: int) -> Shapes:
    bounds = accumulate(dims[:TENSORS_KEPT], initial=first)
    return tuple(sizes[start:end] for start, end in pairwise(bounds))
