"""Python objects in another process.

Whatever is missing, of the wrong type or corrupt is a false object, an empty container or None,
so a chain of look-ups needs one check, at its end.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from futextrace.tracee.cpython.heap import SHARED, Heap

MAX_ITEMS = 8192  # a longer container is cut short

_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE = 1 << 2, 1 << 4, 1 << 9
_INT, _LIST, _TUPLE, _STR, _DICT, _TYPE = (1 << bit for bit in (24, 25, 26, 28, 29, 31))
_OBJECT_MEMBERS = (6, 16)  # T_OBJECT and T_OBJECT_EX
_DEQUE_BLOCK = 64
_MAX_BASES = 24
_EARLY = 256
_FEW_NAMES = 8


class Type:
    """A class. Its name has no module if it was written in Python."""

    def __init__(self, heap: Heap, address: int) -> None:
        self.heap = heap
        self.address = address
        layout = heap.layout
        metatype = heap.word(address + layout.ob_type) if address else 0
        valid = metatype and heap.word(metatype + layout.type_flags) & _TYPE
        self.name = heap.c_string(heap.word(address + layout.type_name)) if valid else ""
        self.flags = heap.word(address + layout.type_flags) if valid else 0

    @staticmethod
    def at(heap: Heap, address: int) -> Type:
        found: Type | None = heap.types.get(address)
        if found is None:
            found = heap.types[address] = Type(heap, address)
        return found

    @property
    def size(self) -> int:
        return self.heap.word(self.address + self.heap.layout.type_size)

    @cached_property
    def lineage(self) -> list[Type]:
        """Itself, then its primary bases."""
        found: list[Type] = []
        each = self
        while each.name and len(found) < _MAX_BASES:
            found.append(each)
            each = Type.at(self.heap, self.heap.word(each.address + self.heap.layout.type_base))
        return found

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(each.name for each in self.lineage)

    @property
    def bases(self) -> list[Type]:
        bases = self.heap.word(self.address + self.heap.layout.type_bases)
        return [Type.at(self.heap, each) for each in self.heap.tuple_items(bases, _MAX_BASES)]

    @property
    def is_python(self) -> bool:
        return bool(self.flags & _HEAP_TYPE) and "." not in self.name

    @property
    def namespace(self) -> Object:
        if not self.flags & _HEAP_TYPE:
            return Object(self.heap, 0)
        return Object(self.heap, self.heap.word(self.address + self.heap.layout.type_dict))

    @cached_property
    def slots(self) -> dict[str, int]:
        """The offsets of `__slots__`, and of a C type's members that are objects."""
        heap, found = self.heap, {}
        for each in self.lineage:
            table = heap.word(each.address + heap.layout.type_members)
            for entry in range(table, table + 40 * 128, 40) if table else ():
                name, kind, offset = heap.words(entry, 3)
                if not name:
                    break
                if kind & 0xFFFFFFFF in _OBJECT_MEMBERS:
                    found[heap.c_string(name)] = offset
        return found


class Object(Struct, frozen=True):
    heap: Heap
    address: int

    def __bool__(self) -> bool:
        """False for NULL, None and anything that is not an object."""
        return self.type.name not in ("", "NoneType")

    @property
    def type(self) -> Type:
        heap, address = self.heap, self.address
        found: Type | None = heap.types_of.get(address)
        if found is None:
            pointer = heap.word(address + heap.layout.ob_type) if address else 0
            found = heap.types_of[address] = Type.at(heap, pointer)
        return found

    def is_a(self, *names: str) -> bool:
        return not self.type.names.isdisjoint(names)

    def word(self, index: int) -> int:
        """The word at this place in the C struct, counted from the end of the object's header."""
        return self.heap.word(self.address + self.heap.layout.head + 8 * index)

    def field(self, index: int) -> Object:
        return Object(self.heap, self.word(index) if self.address else 0)

    def pointer(self, offset: int) -> Object:
        return Object(self.heap, self.heap.word(self.address + offset))

    @property
    def references(self) -> int:
        heap = self.heap
        if heap.layout.head == 16:
            return heap.integer(self.address)
        # A free-threaded build counts those of the owning thread and those of the others apart.
        return heap.integer(self.address + 12) + (heap.integer(self.address + 16, 8) >> 2)

    @property
    def is_counted(self) -> bool:
        """Whether it starts with a reference count, unlike a C struct that points to types."""
        first = self.heap.word(self.address)
        return self.heap.layout.head > 16 or bool(first & 0xFFFFFFFF and not first >> 32 & 0xFFFF)

    def as_type(self) -> Type | None:
        return Type.at(self.heap, self.address) if self.type.flags & _TYPE else None

    def as_str(self) -> str | None:
        return self.heap.text(self.address) if self.type.flags & _STR else None

    def as_int(self) -> int | None:
        """An int or bool of up to 90 bits."""
        if not self.type.flags & _INT:
            return None
        start = self.address + self.heap.layout.head
        size = self.heap.integer(start, 8)
        count, negative = abs(size), size < 0
        if self.heap.layout.minor >= 12:
            count, negative = size >> 3, size & 3 == 2
        if not 0 <= count <= 3:
            return None
        value = sum(self.heap.integer(start + 8 + 4 * n) << 30 * n for n in range(count))
        return -value if negative else value

    def as_number(self) -> float | None:
        if not self.is_a("float"):
            return self.as_int()
        value: float = struct.unpack("<d", struct.pack("<Q", self.word(0)))[0]
        return value

    def unwrap(self) -> Object:
        """What a cell holds or a weak reference refers to; otherwise the object itself."""
        wrapper = self.type.name in ("cell", "weakref", "weakref.ReferenceType")
        return self.field(0) if wrapper else self

    def bound_self(self) -> Object:
        """The object that a method is bound to."""
        bound = self.type.name in ("method", "builtin_function_or_method", "builtin_method")
        return self.field(1) if bound else Object(self.heap, 0)

    def items(self) -> list[Object]:
        """The members of a list, tuple, deque or set."""
        heap, flags = self.heap, self.type.flags
        addresses: Sequence[int] = ()
        if flags & _TUPLE:
            addresses = heap.tuple_items(self.address, MAX_ITEMS)
        elif flags & _LIST:
            addresses = heap.words(self.word(1), min(self.word(0), MAX_ITEMS))
        elif self.is_a("collections.deque"):
            addresses = list(self._deque_items())
        elif self.is_a("set", "frozenset"):
            table = heap.words(self.word(3), 2 * min(self.word(2) + 1, 4 * MAX_ITEMS))
            pairs = zip(table[::2], table[1::2], strict=True)
            addresses = [key for key, key_hash in pairs if key_hash != (1 << 64) - 1]
        return [Object(heap, address) for address in addresses if address]

    def _deque_items(self) -> Iterator[int]:
        block, index = self.word(1), self.word(3) % _DEQUE_BLOCK
        left = min(self.word(0), MAX_ITEMS)
        while left and block:
            count = min(left, _DEQUE_BLOCK - index)
            yield from self.heap.words(block + 8 + 8 * index, count)
            left -= count
            block, index = self.heap.word(block + 8 + 8 * _DEQUE_BLOCK), 0

    def length(self) -> int | None:
        if self.type.flags & (_TUPLE | _LIST | _DICT) or self.is_a("collections.deque"):
            return self.word(0) & ((1 << 62) - 1)
        return self.word(1) & ((1 << 62) - 1) if self.is_a("set", "frozenset") else None

    def _table(self) -> tuple[int, int]:
        """A dict's keys and, if it is split, its values."""
        if not self.type.flags & _DICT:
            return 0, 0
        keys, values = self.heap.words(self.address + self.heap.layout.dict_keys, 2)
        return keys, values

    def entries(self) -> list[tuple[Object, Object]]:
        """A dict's keys and values."""
        pairs = zip(*_read_table(self.heap, *self._table()), strict=False)
        return [(Object(self.heap, key), Object(self.heap, value)) for key, value in pairs if value]

    def by_name(self) -> dict[str, int]:
        """The addresses of a dict's values, for the keys that are strings."""
        found = self.heap.namespaces.get(self.address)
        if found is None:
            found = self.heap.namespaces[self.address] = _by_name(self.heap, *self._table())
        return found

    def get(self, name: str) -> Object:
        """A dict's value."""
        return Object(self.heap, self.by_name().get(name, 0))

    def get_early(self, name: str) -> Object:
        """The same, but cheaper for a key near the start of a large dict such as sys.modules."""
        table = self._table()
        keys, values = _read_table(self.heap, *table)
        if _fingerprint(self.heap, table[0], keys) not in SHARED.key_names:
            for key, value in zip(keys[:_EARLY], values, strict=False):
                if value and Object(self.heap, key).as_str() == name:
                    return Object(self.heap, value)
        return self.get(name)

    def attributes(self) -> dict[str, int]:
        """The addresses of an instance's, a module's or a class's own attributes."""
        heap, kind = self.heap, self.type
        if not kind.name:
            return {}
        if kind.flags & _TYPE:
            return Type.at(heap, self.address).namespace.by_name()
        found = heap.namespaces.get(-self.address)
        if found is None:
            found = self._instance_dict()
            if slots := {name: heap.word(self.address + at) for name, at in kind.slots.items()}:
                found = found | {name: value for name, value in slots.items() if value}
            heap.namespaces[-self.address] = found
        return found

    def attr(self, *path: str) -> Object:
        """`self.a.b`, from instances' own attributes."""
        found = self
        for name in path:
            found = Object(self.heap, found.attributes().get(name, 0))
        return found

    def class_attr(self, name: str) -> Object:
        """An attribute of its class or, if it is a class, of its bases."""
        values = (each.namespace.get(name) for each in (self.as_type() or self.type).lineage)
        return next(filter(None, values), Object(self.heap, 0))

    def _instance_dict(self) -> dict[str, int]:
        heap, layout, kind = self.heap, self.heap.layout, self.type
        if layout.minor < 11 or not kind.flags & _MANAGED_DICT:
            offset = heap.integer(kind.address + layout.type_dict_offset, 8)
            return self.pointer(offset).by_name() if offset > 0 else {}
        # Until somebody asks for __dict__ there is only an array of values; the class has the keys.
        pointer, values = heap.word(self.address + layout.managed_dict), 0
        if layout.minor == 11:
            values = heap.word(self.address + layout.managed_dict - 8)
        elif layout.minor == 12:
            values = pointer + 1 if pointer & 1 else 0
        elif not pointer and kind.flags & _INLINE_VALUES:
            values = self.address + kind.size
        if values:
            return _by_name(heap, heap.word(kind.address + layout.type_shared_keys), values)
        return Object(heap, pointer).by_name()


def _read_table(heap: Heap, keys: int, values: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not keys:
        return (), ()
    layout = heap.layout
    count = min(heap.word(keys + layout.keys_count), MAX_ITEMS)
    if layout.minor >= 11:
        _, log_index_bytes, kind = heap.read(keys + 8, 3)
        index_bytes, stride = 1 << min(log_index_bytes, 40), 2 if kind else 3
    else:
        size = heap.word(keys + 8)
        index_bytes, stride = size * (1 if size <= 0xFF else 2 if size <= 0xFFFF else 4), 3
    table = heap.words(keys + layout.keys_count + 8 + index_bytes, count * stride)
    found = table[stride - 2 :: stride]
    if not values:
        return found, table[stride - 1 :: stride]
    if layout.minor >= 13:  # the class may have gained keys since this array was made
        count = min(count, heap.read(values, 1)[0])
    return found, heap.words(values + layout.dict_values_start, count)


def _fingerprint(heap: Heap, keys: int, addresses: tuple[int, ...]) -> Hashable:
    """Stands for a table's names, which are costly to read.

    Other names can get the same addresses, but hardly the same places in the hash table as well.
    """
    if len(addresses) < _FEW_NAMES:
        return None
    indexes = heap.read(keys + heap.layout.keys_count + 8, min(3 * len(addresses) // 2, 4096))
    return addresses, indexes, Object(heap, addresses[-1]).as_str()


def _by_name(heap: Heap, keys: int, values: int) -> dict[str, int]:
    key_addresses, addresses = _read_table(heap, keys, values)
    fingerprint = _fingerprint(heap, keys, key_addresses)
    places = SHARED.key_names.get(fingerprint)
    if places is None:
        names = (Object(heap, key).as_str() for key in key_addresses)
        places = {name: place for place, name in enumerate(names) if name is not None}
        if len(places) >= _FEW_NAMES:
            SHARED.key_names[fingerprint] = places
            SHARED.name_count += len(key_addresses)
    count = len(addresses)
    return {name: addresses[at] for name, at in places.items() if at < count and addresses[at]}
