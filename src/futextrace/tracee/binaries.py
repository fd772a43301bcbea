"""What is known about each binary, shared by all the processes that map it."""

import os
from collections import OrderedDict
from collections.abc import Hashable
from functools import cached_property

from futextrace.tracee import sandbox
from futextrace.tracee.debug_files import find_debug_file
from futextrace.tracee.demangle import FORTRAN_PROGRAM, fortran_name, plain_name, without_parameters
from futextrace.tracee.dwarf_source import Place
from futextrace.tracee.elf import ElfFile
from futextrace.tracee.images import copy_image, first_page
from futextrace.tracee.process import Process
from futextrace.tracee.rules import Rule
from futextrace.tracee.state import Mapping
from futextrace.tracee.static_libc import StaticLibc
from futextrace.tracee.symbol_table import Symbol, SymbolTable

MAX_BINARIES = 320  # each holds one or two descriptors, of the usual 1,024
_MAX_BYTES = 192 << 20  # of tables and images, were they all read
_MAX_REMEMBERED = 1 << 14
_MAX_MEMBER_PATH = 200
_MAX_INFLATED_DEBUG = 32 << 20
_MAX_LOCAL_NAMES = 8 << 20  # local names have no index, so each look-up reads them all


class Binary:
    """Addresses are the file's own."""

    def __init__(self, elf: ElfFile, in_memory: bool) -> None:
        self.elf = elf
        self.users: set[object] = set()  # the modules of live processes that map it
        self.weight = elf.size if in_memory else _table_size(elf)
        self._debug: ElfFile | None = None
        self._wants_debug = not elf.has_lines()
        self._code = sandbox.SharedFile(elf)
        self._lines = _line_source(elf)
        self._addresses: dict[tuple[str, bool], int | None] = {}
        self._rules: dict[int, Rule | None] = {}
        self._places: dict[int, tuple[Place, ...]] = {}

    def look_for_debug_file(self, process: Process, mapping: Mapping) -> None:
        if self._wants_debug:
            self._wants_debug = False
            if debug := find_debug_file(process, mapping, self.elf):
                self._debug, self._lines = debug, _line_source(debug)
                self.weight += _table_size(debug)

    def address_of(self, name: str, *, local: bool, search_huge: bool = False) -> int | None:
        table = self._all_symbols() if local else self.elf.exported
        if table is None or (local and table.strings.size > _MAX_LOCAL_NAMES and not search_huge):
            return None
        if (name, local) not in self._addresses:
            self._addresses[name, local] = table.address_of(name)
        return self._addresses[name, local]

    def function_address(self, name: str) -> int | None:
        """Where a uprobe may go."""
        for local in (False, True):
            if self.address_of(name, local=local):
                table = self._all_symbols() if local else self.elf.exported
                return self.elf.function_address(name, table)
        return None

    def name_at(self, address: int) -> str | None:
        """The readable name of the function that includes the address."""
        symbol = self._symbol_at(address)
        return self._readable(symbol.name) if symbol else None

    def variable_at(self, address: int, *, members: bool) -> str | None:
        """The place in a variable: `bank.accounts[2].lock`, or without its type `bank+0x28`."""
        if (symbol := self._symbol_at(address)) is None:
            return None
        name, offset = self._readable(symbol.name), address - symbol.address
        if members and self._lines:
            path, offset = self._lines.member(symbol.name, symbol.address, offset)
            name += path[:_MAX_MEMBER_PATH]
        return f"{name}+{offset:#x}" if offset else name

    def struct_layout(self, user: int, struct: str, names: list[str]) -> dict[str, tuple[int, int]]:
        """Members' offsets and sizes, as the code at `user` has them. Empty without DWARF."""
        return self._lines.layout(user, struct, names) if self._lines else {}

    def places(self, address: int) -> tuple[Place, ...]:
        """The calls inlined at an instruction, innermost first, then the function that has it."""
        if address not in self._places:
            if len(self._places) >= _MAX_REMEMBERED:
                self._places.clear()
            found = self._lines.places(address) if self._lines else []
            declared, file, line = found.pop() if found else (None, None, None)
            name = self.name_at(address)
            if name == FORTRAN_PROGRAM and declared:
                name = declared
            inlined = [(self._readable(f), path, row) for f, path, row in found if f]
            self._places[address] = (*inlined, (name, file, line))
        return self._places[address]

    @cached_property
    def static_libc(self) -> StaticLibc:
        return StaticLibc(self.elf)

    def rule(self, address: int) -> Rule | None:
        if address not in self._rules:
            if len(self._rules) >= _MAX_REMEMBERED:
                self._rules.clear()
            self._rules[address] = self._code.rule(address)
        return self._rules[address]

    def close(self) -> None:
        for resource in (self._code, self._lines, self._debug, self.elf):
            if resource:
                resource.close()

    def _symbol_at(self, address: int) -> Symbol | None:
        for table in (self._all_symbols(), self.elf.exported):
            if table and (symbols := table.covering(address)):
                return min(symbols, key=_obscurity)
        return None

    def _readable(self, symbol: str) -> str:
        name = plain_name(symbol)
        if name.startswith(("_Z", "_R")) and (demangled := sandbox.demangle(name)):
            return without_parameters(demangled)
        return fortran_name(name, lambda: self._has_fortran)

    @cached_property
    def _has_fortran(self) -> bool:
        needed = self.elf.needed_libraries()
        return any(name.startswith("libgfortran") for name in needed) or bool(
            self.address_of("_gfortran_set_args", local=True)
        )

    def _all_symbols(self) -> SymbolTable | None:
        return self.elf.all_symbols or (self._debug.all_symbols if self._debug else None)


def _table_size(elf: ElfFile) -> int:
    table = elf.all_symbols or elf.exported
    return min(table.entries.size, elf.size) if table else 0


def _line_source(elf: ElfFile) -> sandbox.SharedFile | None:
    if elf.has_lines() and elf.inflated_debug_size() <= _MAX_INFLATED_DEBUG:
        return sandbox.SharedFile(elf)
    return None


def _obscurity(symbol: Symbol) -> tuple[int, int, bool, int, str]:
    """Prefers the innermost symbol, and among aliases the name that programs call."""
    name = plain_name(symbol.name)
    return (-symbol.address, len(name) - len(name.lstrip("_")), symbol.local, len(name), name)


_recent: OrderedDict[Hashable, Binary] = OrderedDict()


def cached(key: Hashable) -> Binary | None:
    if binary := _recent.get(key):
        _recent.move_to_end(key)
    return binary


def load(process: Process, mapping: Mapping) -> tuple[Hashable, Binary]:
    """The mapped binary and its key in the cache. Raises OSError."""
    key: Hashable
    try:
        if not mapping.inode:
            raise FileNotFoundError(mapping.path)  # the vdso
        fd = process.target.open_mapped(process, mapping)
    except OSError:
        base, page = first_page(process, mapping)
        key = (mapping.device, mapping.inode, page)
        if binary := cached(key):
            return key, binary
        return key, _remember(key, Binary(ElfFile(copy_image(process, mapping), base), True))
    found = os.fstat(fd)
    key = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns)
    if binary := cached(key):
        os.close(fd)
        return key, binary
    return key, _remember(key, Binary(ElfFile(fd), False))


def release(key: Hashable, user: object) -> None:
    if binary := _recent.get(key):
        binary.users.discard(user)


def close_unused() -> None:
    """An open file would keep the job from unmounting its file system, or freeing its space."""
    for key in [key for key, binary in _recent.items() if not binary.users]:
        _recent.pop(key).close()


def _remember(key: Hashable, binary: Binary) -> Binary:
    weight = sum(other.weight for other in _recent.values())
    while len(_recent) >= MAX_BINARIES or weight > _MAX_BYTES:
        _, oldest = _recent.popitem(last=False)
        weight -= oldest.weight
        oldest.close()
    _recent[key] = binary
    return binary
