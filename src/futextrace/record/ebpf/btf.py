"""The running kernel's types, from its BTF.

libbpf is not used: nodes may lack it, and an old one refuses a kernel that has newer kinds of type.
"""

import contextlib
import struct
from array import array
from pathlib import Path

from futextrace.model.errors import ProbesUnavailable

PATH = "/sys/kernel/btf/vmlinux"
_MAGIC = 0xEB9F
_HEADER = struct.Struct("H2x5I")  # magic, own length, then offset and length of types and of names
_STRUCT, _UNION, _TYPEDEF, _FUNCTION = 4, 5, 8, 12
_QUALIFIERS = (9, 10, 11, 18)
# A type is three words: name, kind and item count, size or type. By kind: the words in all when
# it has no items, and the words of each item.
_WORDS = {
    **dict.fromkeys((2, 7, _TYPEDEF, *_QUALIFIERS, _FUNCTION, 16), (3, 0)),
    **dict.fromkeys((1, 14, 17), (4, 0)),
    **dict.fromkeys((_STRUCT, _UNION, 15, 19), (3, 3)),
    **dict.fromkeys((6, 13), (3, 2)),
    3: (6, 0),
}


class _Lengths(dict[int, int]):
    """A type's words, by its second one. A kernel has over 100,000 types, so this must be quick."""

    def __missing__(self, info: int) -> int:
        fixed, each = _WORDS[info >> 24 & 0x7F]
        self[info] = fixed + each * (info & 0xFFFFFF)
        return self[info]


class KernelTypes:
    def __init__(self) -> None:
        try:
            content = Path(PATH).read_bytes()
            magic, base, types_at, types_size, names_at, names_size = _HEADER.unpack_from(content)
            if magic != _MAGIC or base + names_at + names_size > len(content):
                raise ValueError("it is not BTF")
            self._words = memoryview(content)[base + types_at :][:types_size].cast("I")
            self._names = content[base + names_at : base + names_at + names_size]
        except (OSError, ValueError, TypeError, struct.error) as error:
            raise ProbesUnavailable(f"Cannot read {PATH}: {error}.", "Report this.") from None
        self._starts = self._index()
        self._type_names = array("I", map(self._words.__getitem__, self._starts)).tobytes()
        self._offsets: dict[str, dict[str, int]] = {}

    def _index(self) -> "array[int]":
        """The word at which each type starts. Ids count from 1."""
        starts, words, lengths, at = array("I"), self._words, _Lengths(), 0
        # To the end, or to a newer kind of unknown length: only the types before it can be found.
        with contextlib.suppress(LookupError):
            while True:
                length = lengths[words[at + 1]]
                starts.append(at)
                at += length
        return starts

    def _id(self, name: str, kind: int) -> int | None:
        name_at = self._names.find(f"\0{name}\0".encode()) + 1  # each name is stored once
        wanted, at = struct.pack("I", name_at), -1
        while name_at and (at := self._type_names.find(wanted, at + 1)) >= 0:
            if at % 4 == 0 and self._kind(found := 1 + at // 4) == kind:
                return found
        return None

    def _word(self, type_id: int, number: int) -> int:
        return self._words[self._starts[type_id - 1] + number]

    def _kind(self, type_id: int) -> int:
        return self._word(type_id, 1) >> 24 & 0x7F

    def has_tracepoint(self, name: str) -> bool:
        return self._id(f"btf_trace_{name}", _TYPEDEF) is not None

    def function_id(self, name: str) -> int | None:
        return self._id(name, _FUNCTION)

    def size(self, name: str) -> int:
        found = self._id(name, _STRUCT)
        return self._word(found, 2) if found else 0

    def offsets(self, name: str) -> dict[str, int]:
        """Where each member of a struct is, in bytes."""
        if name not in self._offsets:
            found = self._id(name, _STRUCT)
            self._offsets[name] = self._members(found) if found else {}
        return self._offsets[name]

    def _members(self, type_id: int) -> dict[str, int]:
        while self._kind(type_id) in (_TYPEDEF, *_QUALIFIERS):
            type_id = self._word(type_id, 2)
        if self._kind(type_id) not in (_STRUCT, _UNION):
            return {}
        offsets = {}
        for number in range(1, 1 + (self._word(type_id, 1) & 0xFFFFFF)):
            name, member_type, bits = (self._word(type_id, 3 * number + n) for n in range(3))
            offset = (bits & 0xFFFFFF) // 8
            if name:
                offsets[self._names[name : self._names.index(0, name)].decode()] = offset
            else:  # an anonymous struct or union lends its members to its parent
                inner = self._members(member_type)
                offsets.update({member: offset + at for member, at in inner.items()})
        return offsets
