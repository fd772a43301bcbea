"""Where structs keep their members, as in `.accounts[2].lock`. Runs in the sandbox."""

import ctypes
import math
import re
from collections.abc import Iterable
from ctypes import byref, c_uint64
from itertools import islice

from futextrace.tracee.dwarf_entries import Die, Entries, new_die

_TAG_ARRAY, _TAG_MEMBER, _TAG_BASE_CLASS, _TAG_SUBRANGE, _TAG_VARIABLE = 1, 0x0D, 0x1C, 0x21, 0x34
_STRUCT_TAGS = (0x02, 0x13)  # not unions: nothing says which of their members is in use
_AT_UPPER_BOUND, _AT_COUNT, _AT_MEMBER_OFFSET, _AT_TYPE = 0x2F, 0x37, 0x38, 0x49
_AT_LOCATION, _AT_DECLARATION = 0x02, 0x3C
_OP_ADDR = b"\x03"
_RESERVED = re.compile(r"_[_A-Z]")  # the standard library's own members, such as _M_mutex
_MAX_ENTRIES = 20_000  # for each file: about 30 ms
_MAX_UNIT_ENTRIES = 200_000
_MAX_DEPTH = 32


class _Block(ctypes.Structure):
    _fields_ = (("size", c_uint64), ("data", ctypes.c_void_p))


class Members:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._dw = library
        self._entries = Entries(library)
        self._variables: dict[int | str, Die] = {}  # by address; by symbol if only declared
        self._searched: set[int] = set()
        self._budget = _MAX_ENTRIES

    def path(self, units: Iterable[Die], symbol: str, start: int, offset: int) -> tuple[str, int]:
        """The members and subscripts that lead to an offset, and what is left of the offset."""
        for unit in units:
            if start in self._variables or symbol in self._variables:
                break
            self._search(unit)
        part = self._variables.get(start) or self._variables.get(symbol)
        path = ""
        for _ in range(_MAX_DEPTH):
            if part is None or (step := self._step(part, offset)) is None:
                break
            part, text, offset = step
            path += text
        return path, offset

    def layout(self, unit: Die, struct: str, names: list[str]) -> dict[str, tuple[int, int]]:
        """The offsets and sizes of some members, of a struct that the unit defines."""
        dw, entries = self._dw, self._entries
        for die in islice(entries.children(unit), _MAX_UNIT_ENTRIES):
            is_wanted = dw.dwarf_tag(die) in _STRUCT_TAGS and entries.name(die) == struct
            if is_wanted and not entries.has(die, _AT_DECLARATION):
                return {
                    name: (offset, self._size_of(member))
                    for member in islice(entries.children(die), _MAX_ENTRIES)
                    if dw.dwarf_tag(member) == _TAG_MEMBER
                    if (name := entries.name(member) or "") in names
                    if (offset := entries.number(member, _AT_MEMBER_OFFSET)) is not None
                }
        return {}

    def _search(self, unit: Die) -> None:
        if unit[0] in self._searched:
            return
        self._searched.add(unit[0])
        entries = self._entries
        for die in islice(entries.children(unit), self._budget):
            self._budget -= 1
            if self._dw.dwarf_tag(die) != _TAG_VARIABLE:
                continue
            if address := self._address(die):
                self._variables[address] = new_die(*die)
            elif entries.has(die, _AT_DECLARATION):
                name = entries.linkage_name(die) or entries.name(die) or ""
                self._variables[name] = new_die(*die)

    def _address(self, variable: Die) -> int | None:
        dw, attribute, block = self._dw, new_die(), _Block()
        failed = dw.dwarf_formblock(dw.dwarf_attr(variable, _AT_LOCATION, attribute), byref(block))
        code = b"" if failed or block.size != 9 else ctypes.string_at(block.data, 9)
        return int.from_bytes(code[1:], "little") if code.startswith(_OP_ADDR) else None

    def _step(self, part: Die, offset: int) -> "tuple[Die, str, int] | None":
        """One level into a variable, a member or an array's element."""
        kind = self._type_of(part)
        tag = self._dw.dwarf_tag(kind) if kind else None
        if kind and tag == _TAG_ARRAY:
            return self._element(kind, offset)
        return self._member(kind, offset) if kind and tag in _STRUCT_TAGS else None

    def _member(self, struct: Die, offset: int) -> "tuple[Die, str, int] | None":
        entries = self._entries
        # Last first, since an empty base class shares its offset with the first member.
        for member in reversed([new_die(*child) for child in entries.children(struct)]):
            is_part = self._dw.dwarf_tag(member) in (_TAG_MEMBER, _TAG_BASE_CLASS)
            start = entries.number(member, _AT_MEMBER_OFFSET) if is_part else None
            if start is None or not 0 <= offset - start < self._size_of(member):
                continue
            name = entries.name(member)
            if name and not _RESERVED.match(name):
                return member, f".{name}", offset - start
            # Passing over a later part in silence could give two locks the same name.
            return None if start else (member, "", offset)
        return None

    def _element(self, array: Die, offset: int) -> "tuple[Die, str, int] | None":
        entries, size = self._entries, self._size_of(array)
        counts = [
            entries.number(child, _AT_COUNT) or (entries.number(child, _AT_UPPER_BOUND) or 0) + 1
            for child in islice(entries.children(array), _MAX_DEPTH)
            if self._dw.dwarf_tag(child) == _TAG_SUBRANGE
        ]
        if size <= 1:  # opaque storage
            return None
        text = ""
        for dimension in range(len(counts)):
            index, offset = divmod(offset, size * math.prod(counts[dimension + 1 :]))
            text += f"[{index}]"
        return array, text, offset

    def _type_of(self, die: Die) -> "Die | None":
        """Without typedefs and qualifiers."""
        dw, attribute, kind = self._dw, new_die(), new_die()
        found = dw.dwarf_formref_die(dw.dwarf_attr_integrate(die, _AT_TYPE, attribute), kind)
        return kind if found and dw.dwarf_peel_type(kind, kind) == 0 else None

    def _size_of(self, die: Die) -> int:
        kind, size = self._type_of(die), c_uint64()
        return size.value if kind and not self._dw.dwarf_aggregate_size(kind, byref(size)) else 0
