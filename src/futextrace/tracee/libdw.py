"""elfutils' libdw, for unwind tables and line numbers. Only the sandbox gives it files."""

import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

from futextrace.tracee.rules import CFA, Rule, Value

_ELF_C_READ_MMAP, _ELF_C_FDDONE = 8, 5
_OP_DEREF, _OP_PLUS_UCONST, _OP_LIT0, _OP_REG0, _OP_BREG0 = 0x06, 0x23, 0x30, 0x50, 0x70
_OP_REGX, _OP_BREGX, _OP_CFA, _OP_STACK_VALUE = 0x90, 0x92, 0x9C, 0x9F
_PLT_TAIL = [0x2A, 0x33, 0x24, 0x22]  # ... >= << 3 +
_TAG_INLINED, _TAG_FUNCTION = 0x1D, 0x2E
_AT_CALL_FILE, _AT_CALL_LINE = 0x58, 0x59
_MAX_UNITS = 1 << 14


class _Op(ctypes.Structure):
    _fields_ = (
        ("atom", ctypes.c_uint8),
        ("a", ctypes.c_int64),
        ("b", ctypes.c_int64),
        ("at", c_uint64),
    )


_Die = c_uint64 * 4  # opaque, as is an attribute, which is no larger
_P = c_void_p
_PROTOTYPES = {
    "elf_version": (c_uint, c_uint),
    "elf_begin": (_P, c_int, c_int, _P),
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
    "dwarf_getscopes": (c_int, _P, c_uint64, _P),
    "dwarf_getscopes_die": (c_int, _P, _P),
    "dwarf_tag": (c_int, _P),
    "dwarf_attr": (_P, _P, c_uint, _P),
    "dwarf_formudata": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, c_size_t, _P, _P),
    "free": (None, _P),
}


def load(path: str) -> ctypes.CDLL:
    """Raises OSError or AttributeError if that is no usable libdw."""
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.elf_version(1)
    return library


class DwarfFile:
    """Maps the file, so `fd` may be closed afterwards."""

    def __init__(self, library: ctypes.CDLL, fd: int) -> None:
        self._dw = library
        self._elf = library.elf_begin(fd, _ELF_C_READ_MMAP, None)
        library.elf_cntl(self._elf, _ELF_C_FDDONE)
        self._cfi: int | None = None
        self._dwarf: int | None = None

    def close(self) -> None:
        self._dw.dwarf_cfi_end(self._cfi)
        self._dw.dwarf_end(self._dwarf)
        self._dw.elf_end(self._elf)

    def rule(self, address: int, registers: list[int]) -> Rule | None:
        """The rule at an address, with how it restores `registers`."""
        dw = self._dw
        self._cfi = self._cfi or dw.dwarf_getcfi_elf(self._elf)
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

    def line(self, address: int) -> tuple[str, int] | None:
        """The line in the function that the symbol names, not in one that was inlined into it."""
        dw = self._dw
        self._dwarf = self._dwarf or dw.dwarf_begin_elf(self._elf, 0, None)
        if not self._dwarf or (unit := self._unit(address)) is None:
            return None
        if call := self._inlined_call(unit, address):
            return call
        row, number = dw.dwarf_getsrc_die(unit, address), c_int()
        if not row or dw.dwarf_lineno(row, byref(number)):
            return None
        return _source_line(dw.dwarf_linesrc(row, None, None), number.value)

    def _unit(self, address: int) -> "ctypes.Array[c_uint64] | None":
        dw, die, unit = self._dw, _Die(), c_void_p()
        if dw.dwarf_addrdie(self._dwarf, address, die):
            return die
        for _ in range(_MAX_UNITS):  # clang writes no index of addresses
            if dw.dwarf_get_units(self._dwarf, unit, byref(unit), None, None, die, None):
                break
            if dw.dwarf_haspc(die, address) > 0:
                return die
        return None

    def _inlined_call(self, unit: "ctypes.Array[c_uint64]", address: int) -> tuple[str, int] | None:
        dw, innermost, scopes = self._dw, POINTER(_Die)(), POINTER(_Die)()
        try:
            if dw.dwarf_getscopes(unit, address, byref(innermost)) <= 0:
                return None
            outermost = None
            for index in range(dw.dwarf_getscopes_die(innermost, byref(scopes))):
                tag = dw.dwarf_tag(scopes[index])
                if tag == _TAG_FUNCTION:
                    break
                if tag == _TAG_INLINED:
                    outermost = scopes[index]
            files = c_void_p()
            if outermost is None or dw.dwarf_getsrcfiles(unit, byref(files), None):
                return None
            file, line, attribute = c_uint64(), c_uint64(), _Die()
            dw.dwarf_formudata(dw.dwarf_attr(outermost, _AT_CALL_FILE, attribute), byref(file))
            dw.dwarf_formudata(dw.dwarf_attr(outermost, _AT_CALL_LINE, attribute), byref(line))
            return _source_line(dw.dwarf_filesrc(files, file, None, None), line.value)
        finally:
            dw.free(innermost)
            dw.free(scopes)


def _source_line(file: bytes | None, line: int) -> tuple[str, int] | None:
    if not file or not 0 < line < 1 << 31:
        return None
    return os.path.normpath(file[-1024:].decode(errors="replace")), line


def _cfa(ops: list[_Op], address: int) -> Value:
    if len(ops) == 9 and [op.atom for op in ops[5:]] == _PLT_TAIL:
        # A stub in the procedure linkage table, which pushes one word part of the way through.
        pushed = address & 15 >= ops[4].atom - _OP_LIT0
        return Value(ops[0].atom - _OP_BREG0, ops[0].a + 8 * pushed, False)
    return _simplify(ops, is_address=False)


def _simplify(ops: list[_Op], *, is_address: bool) -> Value:
    """Reduce a DWARF expression. Compilers emit no others; ValueError if this is one."""
    base, offset, loads = None, 0, 0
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
        elif op.atom == _OP_DEREF:
            loads = 1
        else:
            raise ValueError("unknown operation")
    if base is None or loads + is_address > 1:
        raise ValueError("not a register and an offset")
    return Value(base, offset, bool(loads or is_address))
