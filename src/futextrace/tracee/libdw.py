"""elfutils' libdw, for unwind tables and debug information. Only the sandbox gives it files."""

import ctypes
import os
from ctypes import (
    POINTER,
    byref,
    c_bool,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint64,
    c_void_p,
)

from futextrace.tracee.dwarf_members import Members
from futextrace.tracee.dwarf_source import Place, SourceInfo
from futextrace.tracee.rules import CFA, Rule, Value

_ELF_C_READ_MMAP, _ELF_C_FDDONE = 8, 5
_PROT_READ, _PROT_WRITE, _MAP_PRIVATE = 1, 2, 2
_HEADER_SIZE, _SECTIONS_AT, _SECTION_COUNTS = 64, 40, 60  # of the ELF header
_OP_DEREF, _OP_PLUS_UCONST, _OP_LIT0, _OP_REG0, _OP_BREG0 = 0x06, 0x23, 0x30, 0x50, 0x70
_OP_REGX, _OP_BREGX, _OP_CFA, _OP_STACK_VALUE = 0x90, 0x92, 0x9C, 0x9F
_OP_CONST4S, _OP_MINUS, _OP_PLUS = 0x0D, 0x1C, 0x22
_PLT_TAIL = [0x2A, 0x33, 0x24, 0x22]  # ... >= << 3 +


class _Op(ctypes.Structure):
    _fields_ = (
        ("atom", ctypes.c_uint8),
        ("a", ctypes.c_int64),
        ("b", ctypes.c_int64),
        ("at", c_uint64),
    )


_P = c_void_p
_PROTOTYPES = {
    "elf_version": (c_uint, c_uint),
    "elf_begin": (_P, c_int, c_int, _P),
    "elf_memory": (_P, _P, c_size_t),
    "elf_cntl": (c_int, _P, c_int),
    "elf_end": (c_int, _P),
    "dwarf_getcfi_elf": (_P, _P),
    "dwarf_getcfi": (_P, _P),
    "dwarf_cfi_end": (c_int, _P),
    "dwarf_cfi_addrframe": (c_int, _P, c_uint64, _P),
    "dwarf_frame_info": (c_int, _P, _P, _P, _P),
    "dwarf_frame_cfa": (c_int, _P, _P, _P),
    "dwarf_frame_register": (c_int, _P, c_int, _P, _P, _P),
    "dwarf_begin_elf": (_P, _P, c_int, _P),
    "dwarf_end": (c_int, _P),
    "dwarf_addrdie": (_P, _P, c_uint64, _P),
    "dwarf_get_units": (c_int, _P, _P, _P, _P, _P, _P, _P),
    "dwarf_haspc": (c_int, _P, c_uint64),
    "dwarf_getsrc_die": (_P, _P, c_uint64),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_getfuncs": (c_ssize_t, _P, _P, _P, c_ssize_t),
    "dwarf_ranges": (c_ssize_t, _P, c_ssize_t, _P, _P, _P),
    "dwarf_child": (c_int, _P, _P),
    "dwarf_siblingof": (c_int, _P, _P),
    "dwarf_formblock": (c_int, _P, _P),
    "dwarf_peel_type": (c_int, _P, _P),
    "dwarf_aggregate_size": (c_int, _P, _P),
    "dwarf_diename": (c_char_p, _P),
    "dwarf_attr_integrate": (_P, _P, c_uint, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formref_die": (_P, _P, _P),
    "dwarf_getscopes_die": (c_int, _P, _P),
    "dwarf_tag": (c_int, _P),
    "dwarf_attr": (_P, _P, c_uint, _P),
    "dwarf_formudata": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, c_size_t, _P, _P),
    "free": (None, _P),
    "mmap": (c_ssize_t, _P, c_size_t, c_int, c_int, c_int, c_int64),
    "mprotect": (c_int, _P, c_size_t, c_int),
    "munmap": (c_int, _P, c_size_t),
}


def load(path: str) -> ctypes.CDLL:
    """Raises OSError or AttributeError if that is no usable libdw."""
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.elf_version(1)
    return library


class _Segments:
    """A view of a file without its section table.

    Given sections, libdw misses the index of .eh_frame where that follows it, as gold puts it, and
    parses all unwind tables up to the one that is wanted: 0.1 s for libtorch.
    """

    def __init__(self, library: ctypes.CDLL, fd: int) -> None:
        self._dw, self._size = library, os.fstat(fd).st_size
        self.elf: int | None = None
        # Only the header is made writable, since writable pages count against the limit on memory.
        self._start = start = library.mmap(None, self._size, _PROT_READ, _MAP_PRIVATE, fd, 0)
        if start != -1 and not library.mprotect(start, _HEADER_SIZE, _PROT_READ | _PROT_WRITE):
            ctypes.memset(start + _SECTIONS_AT, 0, 8)
            ctypes.memset(start + _SECTION_COUNTS, 0, 4)
            self.elf = library.elf_memory(start, self._size)

    def close(self) -> None:
        self._dw.elf_end(self.elf)
        if self._start != -1:
            self._dw.munmap(self._start, self._size)


class DwarfFile:
    """Maps the file, so `fd` may be closed afterwards."""

    def __init__(self, library: ctypes.CDLL, fd: int) -> None:
        self._dw = library
        self._elf = library.elf_begin(fd, _ELF_C_READ_MMAP, None)
        library.elf_cntl(self._elf, _ELF_C_FDDONE)
        self._segments = _Segments(library, fd)
        self._cfi: int | None = None
        self._dwarf: int | None = None
        self._source: SourceInfo | None = None
        self._members = Members(library)

    def close(self) -> None:
        self._dw.dwarf_cfi_end(self._cfi)
        self._dw.dwarf_end(self._dwarf)
        self._dw.elf_end(self._elf)
        self._segments.close()

    def rule(self, address: int, registers: list[int]) -> Rule | None:
        """The rule at an address, with how it restores `registers`."""
        dw = self._dw
        self._cfi = self._cfi or dw.dwarf_getcfi_elf(self._segments.elf)
        self._cfi = self._cfi or dw.dwarf_getcfi_elf(self._elf)  # static programs have no index
        frame = c_void_p()
        if dw.dwarf_cfi_addrframe(self._cfi, address, byref(frame)):
            return None
        try:
            signal, ops, count = c_bool(), POINTER(_Op)(), c_size_t()
            link = dw.dwarf_frame_info(frame, None, None, byref(signal))
            if link < 0 or dw.dwarf_frame_cfa(frame, byref(ops), byref(count)):
                return None
            cfa = _cfa(ops[: count.value], address)
            saved = [(r, value) for r in registers if (value := self._register(frame, r))]
            changed = tuple((r, value) for r, value in saved if value != Value(r, 0, False))
            return Rule(cfa, self._register(frame, link), changed, signal.value)
        except ValueError:
            return None
        finally:
            dw.free(frame)

    def _register(self, frame: c_void_p, register: int) -> Value | None:
        scratch, ops, count = (_Op * 3)(), POINTER(_Op)(), c_size_t()
        if self._dw.dwarf_frame_register(frame, register, scratch, byref(ops), byref(count)):
            raise ValueError("unreadable rule")
        if not count.value:
            return None if ops else Value(register, 0, False)  # undefined, or unchanged
        return _simplify(ops[: count.value], is_address=True)

    def places(self, address: int) -> list[Place]:
        source = self._source_info()
        return source.places(address) if source else []

    def member(self, symbol: str, start: int, offset: int) -> tuple[str, int]:
        """Only the units seen on stacks are searched: the code that uses a lock declares it."""
        units = self._source.units.values() if self._source else ()
        return self._members.path(units, symbol, start, offset)

    def layout(self, address: int, struct: str, names: list[str]) -> dict[str, tuple[int, int]]:
        """As `Members.layout`, in the unit that has the code at an address."""
        source = self._source_info()
        unit = source.unit_at(address) if source else None
        return self._members.layout(unit, struct, names) if unit else {}

    def _source_info(self) -> SourceInfo | None:
        if self._source is None:
            self._dwarf = self._dw.dwarf_begin_elf(self._elf, 0, None)
            self._source = SourceInfo(self._dw, self._dwarf) if self._dwarf else None
        return self._source


def _cfa(ops: list[_Op], address: int) -> Value:
    if len(ops) == 9 and [op.atom for op in ops[5:]] == _PLT_TAIL:
        # A stub in the procedure linkage table, which pushes one word part of the way through.
        pushed = address & 15 >= ops[4].atom - _OP_LIT0
        return Value(ops[0].atom - _OP_BREG0, ops[0].a + 8 * pushed, False)
    return _simplify(ops, is_address=False)


def _simplify(ops: list[_Op], *, is_address: bool) -> Value:
    """Reduce a DWARF expression. Compilers emit no others; ValueError if this is one."""
    base, offset, loads, constant = None, 0, 0, None
    for op in ops:
        if op.atom == _OP_STACK_VALUE:
            is_address = False
        elif loads:
            raise ValueError("arithmetic on a loaded word")
        elif op.atom == _OP_CFA:
            base = CFA
        elif op.atom == _OP_BREGX:
            base, offset = op.a, op.b
        elif _OP_BREG0 <= op.atom < _OP_BREG0 + 32:
            base, offset = op.atom - _OP_BREG0, op.a
        elif op.atom == _OP_REGX:
            base, is_address = op.a, False
        elif _OP_REG0 <= op.atom < _OP_REG0 + 32:
            base, is_address = op.atom - _OP_REG0, False
        elif op.atom == _OP_PLUS_UCONST:
            offset += op.a
        elif op.atom == _OP_CONST4S and constant is None:
            constant = ctypes.c_int32(op.a).value
        elif op.atom in (_OP_PLUS, _OP_MINUS) and constant is not None:
            offset, constant = offset + (constant if op.atom == _OP_PLUS else -constant), None
        elif op.atom == _OP_DEREF:
            loads = 1
        else:
            raise ValueError("unknown operation")
    if base is None or constant is not None or loads + is_address > 1:
        raise ValueError("not a register and an offset")
    return Value(base, offset, bool(loads or is_address))
