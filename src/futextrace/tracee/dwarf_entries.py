"""Reads DWARF's debugging information entries (DIEs) through libdw."""

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_uint64
from typing import TypeAlias

Die: TypeAlias = "ctypes.Array[c_uint64]"  # its first word, its address, identifies it
new_die = c_uint64 * 4  # an attribute is no larger
MAX_NAME = 1400

_AT_LINKAGE_NAMES = (0x6E, 0x2007)  # since DWARF 4, and before


class Entries:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._dw = library

    def children(self, parent: Die) -> Iterator[Die]:
        """One buffer is reused, so copy a child or stop at it."""
        child = new_die()
        missing = self._dw.dwarf_child(parent, child)
        while not missing:
            yield child
            missing = self._dw.dwarf_siblingof(child, child)

    def has(self, die: Die, kind: int) -> bool:
        return bool(self._dw.dwarf_attr(die, kind, new_die()))

    def number(self, die: Die, kind: int) -> int | None:
        dw, attribute, value = self._dw, new_die(), c_uint64()
        failed = dw.dwarf_formudata(dw.dwarf_attr(die, kind, attribute), byref(value))
        return None if failed else value.value

    def referent(self, die: Die, kind: int) -> "Die | None":
        dw, attribute, result = self._dw, new_die(), new_die()
        return result if dw.dwarf_formref_die(dw.dwarf_attr(die, kind, attribute), result) else None

    def text(self, die: Die, kind: int) -> str | None:
        """None if it is too long, since part of a mangled name or a path is of no use."""
        dw, attribute = self._dw, new_die()
        text: bytes | None = dw.dwarf_formstring(dw.dwarf_attr_integrate(die, kind, attribute))
        return text.decode(errors="replace") if text and len(text) <= MAX_NAME else None

    def name(self, die: Die) -> str | None:
        name: bytes | None = self._dw.dwarf_diename(die)
        return name[:MAX_NAME].decode(errors="replace") if name else None

    def linkage_name(self, die: Die) -> str | None:
        """What is private to its file, or written in C, has none."""
        return next(filter(None, (self.text(die, kind) for kind in _AT_LINKAGE_NAMES)), None)
