"""What a binary's DWARF says about its source: lines and inlined calls. Runs in the sandbox."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import POINTER, byref, c_int, c_uint64, c_void_p
from typing import TypeAlias

from futextrace.tracee.dwarf_entries import MAX_NAME, Die, Entries, new_die

Place: TypeAlias = tuple[str | None, str | None, int | None]  # function, file and line

_VISITOR = ctypes.CFUNCTYPE(c_int, POINTER(new_die), c_void_p)
_TAG_BLOCK, _TAG_INLINED, _TAG_MODULE, _TAG_FUNCTION, _TAG_NAMESPACE = 0x0B, 0x1D, 0x1E, 0x2E, 0x39
_CLASS_TAGS = (0x02, 0x13, 0x17)  # class, struct, union
_AT_ORIGIN, _AT_SPECIFICATION, _AT_CALL_FILE, _AT_CALL_LINE = 0x31, 0x47, 0x58, 0x59
_AT_BUILD_FOLDER = 0x1B
_MAX_UNITS = 1 << 14
_MAX_INDEXED_UNITS = 256
_MAX_DEPTH = 256
_MAX_INLINED = 30  # with the limits on names and paths, this keeps an answer within one message
_MAX_PATH = 512


class SourceInfo:
    def __init__(self, library: ctypes.CDLL, dwarf: int) -> None:
        self._dw = library
        self._entries = Entries(library)
        self._dwarf = dwarf
        self.units: dict[int, Die] = {}  # those whose code has been asked about
        self._functions: dict[int, list[tuple[int, int, Die]]] = {}
        self._names: dict[int, str | None] = {}

    def places(self, address: int) -> list[Place]:
        """The calls inlined at an instruction, innermost first, then the function that has it."""
        if (unit := self.unit_at(address)) is None:
            return []
        function = self._function(unit, address)
        calls = list(self._inlined_calls(function, address)) if function else []
        # Each function is at the line that calls the next, and the last at the instruction's own.
        lines = [self._call_line(unit, call) for call in calls[: _MAX_INLINED + 1]]
        lines.append(self._line(unit, address))
        names = [self._entries.name(function) if function else None]
        names += map(self._full_name, calls[:_MAX_INLINED])
        return [(name, *line) for name, line in zip(names, lines, strict=False)][::-1]

    def unit_at(self, address: int) -> "Die | None":
        dw, die, unit = self._dw, new_die(), c_void_p()
        if dw.dwarf_addrdie(self._dwarf, address, die):
            return die
        for _ in range(_MAX_UNITS):  # clang writes no index of addresses
            if dw.dwarf_get_units(self._dwarf, unit, byref(unit), None, None, die, None):
                break
            if dw.dwarf_haspc(die, address) > 0:
                return die
        return None

    def _function(self, unit: Die, address: int) -> "Die | None":
        """dwarf_getscopes looks inside no namespace, where clang and rustc put functions."""
        key = unit[0]
        if key not in self._functions:
            if len(self._functions) >= _MAX_INDEXED_UNITS:
                self._functions.clear()
                self.units.clear()
            self.units[key] = unit
            self._functions[key] = self._index(unit)
        return next((die for low, high, die in self._functions[key] if low <= address < high), None)

    def _index(self, unit: Die) -> list[tuple[int, int, Die]]:
        found = []
        base, low, high = c_uint64(), c_uint64(), c_uint64()
        results = byref(base), byref(low), byref(high)

        def visit(die: "ctypes._Pointer[Die]", _: int) -> int:
            offset = 0
            while (offset := self._dw.dwarf_ranges(die, offset, *results)) > 0:
                if low.value:  # the linker leaves the functions that it discards at 0
                    found.append((low.value, high.value, new_die(*die.contents)))
            return 0

        self._dw.dwarf_getfuncs(unit, _VISITOR(visit), None, 0)
        return found

    def _inlined_calls(self, scope: Die, address: int) -> Iterator[Die]:
        """Outermost first."""
        dw = self._dw
        for _ in range(_MAX_DEPTH):
            scopes = (
                c
                for c in self._entries.children(scope)
                if dw.dwarf_tag(c) in (_TAG_BLOCK, _TAG_INLINED)
            )
            inner = next((child for child in scopes if dw.dwarf_haspc(child, address) > 0), None)
            if inner is None:
                return
            scope = inner
            if dw.dwarf_tag(scope) == _TAG_INLINED:
                yield scope

    def _line(self, unit: Die, address: int) -> tuple[str | None, int | None]:
        dw = self._dw
        row, number = dw.dwarf_getsrc_die(unit, address), c_int()
        if not row or dw.dwarf_lineno(row, byref(number)):
            return None, None
        return self._source_line(unit, dw.dwarf_linesrc(row, None, None), number.value)

    def _call_line(self, unit: Die, call: Die) -> tuple[str | None, int | None]:
        dw, files = self._dw, c_void_p()
        if dw.dwarf_getsrcfiles(unit, byref(files), None):
            return None, None
        file = dw.dwarf_filesrc(files, self._entries.number(call, _AT_CALL_FILE) or 0, None, None)
        return self._source_line(unit, file, self._entries.number(call, _AT_CALL_LINE) or 0)

    def _source_line(
        self, unit: Die, file: bytes | None, line: int
    ) -> tuple[str | None, int | None]:
        if not file or not 0 < line < 1 << 31:
            return None, None
        path = file.decode(errors="replace")
        folder = self._entries.text(unit, _AT_BUILD_FOLDER) or ""
        if os.path.isabs(folder):  # libdw has joined a relative one already
            path = os.path.join(folder, path)
        return os.path.normpath(path)[-_MAX_PATH:], line

    def _full_name(self, call: Die) -> str | None:
        return self._entries.linkage_name(call) or self._qualified_name(call)

    def _qualified_name(self, die: Die, depth: int = 0) -> str | None:
        for _ in range(8):
            earlier = self._entries.referent(die, _AT_ORIGIN) or self._entries.referent(
                die, _AT_SPECIFICATION
            )
            if earlier is None:
                break
            die = earlier
        key = die[0]
        if key not in self._names:
            own = self._entries.name(die)
            self._names[key] = own and "::".join([*self._scope_names(die, depth), own])[:MAX_NAME]
        return self._names[key]

    def _scope_names(self, die: Die, depth: int) -> list[str]:
        dw, scopes = self._dw, POINTER(new_die)()
        names: list[str] = []
        for index in range(1, dw.dwarf_getscopes_die(die, byref(scopes))):
            scope = scopes[index]
            tag = dw.dwarf_tag(scope)
            if tag == _TAG_FUNCTION and depth < 8:
                names.append(self._qualified_name(scope, depth + 1) or "{function}")
                break
            if tag in _CLASS_TAGS:
                is_call = not names and (self._entries.name(die) or "").startswith("operator()")
                names.append(
                    self._entries.name(scope) or ("{lambda}" if is_call else "{unnamed type}")
                )
            elif tag in (_TAG_NAMESPACE, _TAG_MODULE):
                names.append(self._entries.name(scope) or "(anonymous namespace)")
        dw.free(scopes)
        return names[::-1]
