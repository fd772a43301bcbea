"""What a thread's live frames refer to: in their code (x86-64 only), and in their locals."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from futextrace.tracee import arch, instructions
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Module, Symbols
from futextrace.waits.sample import SampledThread

_MAX_FUNCTION = 1 << 15
_MAX_CALLS = 256
_MAX_REMEMBERED = 4096
_MAX_STACK = 1 << 16
# Instructions are not decoded, so some matches are noise. Noise rarely equals a given address.
_RELATIVE = re.compile(rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(.{4}))", re.S)
_ABSOLUTE = re.compile(rb"[\xb8-\xbf](?=(.{4}))", re.S)  # mov of a constant, without -fPIE
_CALL = re.compile(rb"(?=(\xe8.{4}|\xff\x15.{4}))", re.S)
_IMMEDIATES = (0, 1, 4)  # bytes between a displacement and the end of its instruction


@dataclass
class Function:
    """One function's machine code."""

    _process: Process
    _start: int
    _code: bytes

    def refers_to(self, address: int) -> bool:
        return any(address - size in self._operands for size in _IMMEDIATES)

    @cached_property
    def _operands(self) -> frozenset[int]:
        relative = (
            self._start + each.end(1) + int.from_bytes(each[1], "little", signed=True)
            for each in _RELATIVE.finditer(self._code)
        )
        absolute = (int.from_bytes(each[1], "little") for each in _ABSOLUTE.finditer(self._code))
        return frozenset(filter(self._process.mapping_at, (*relative, *absolute)))

    @cached_property
    def callees(self) -> frozenset[int]:
        process = self._process
        returns = [self._start + each.end(1) for each in _CALL.finditer(self._code)]
        targets = (instructions.call_before(process.memory, pc) for pc in returns[:_MAX_CALLS])
        return frozenset(each for each in targets if each and _module_at(process, each))

    @cached_property
    def callee_names(self) -> str:
        return " ".join(function_name(self._process, each) for each in self.callees)


def _module_at(process: Process, pc: int) -> Module | None:
    mapping = process.mapping_at(pc)
    if mapping is None or not mapping.inode or "x" not in mapping.permissions:
        return None
    return process.part(Symbols).module(mapping)


def function_name(process: Process, pc: int) -> str:
    with contextlib.suppress(OSError):
        if module := _module_at(process, pc):
            return module.binary().name_at(pc - module.bias) or ""
    return ""


def _functions(_: Process) -> dict[tuple[int, int], Function | None]:
    return {}


def function_at(process: Process, pc: int) -> Function | None:
    """None if its code cannot be read whole."""
    known, key = process.part(_functions), (process.code_version, pc)
    if key not in known:
        if len(known) >= _MAX_REMEMBERED:
            known.clear()
        known[key] = None
        with contextlib.suppress(OSError, UnreadableMemory):
            known[key] = _read_function(process, pc)
    return known[key]


def _read_function(process: Process, pc: int) -> Function | None:
    module = _module_at(process, pc) if arch.current().name == "x86_64" else None
    extent = module.binary().elf.function_extent(pc - module.bias) if module else None
    if module is None or extent is None or len(extent) > _MAX_FUNCTION:
        return None
    start = module.bias + extent.start
    return Function(process, start, process.memory.read_some(start, len(extent)))


def is_global(process: Process, address: int) -> bool:
    """Whether the address is in some binary's own data, where code can refer to it directly."""
    symbols = process.part(Symbols)
    modules = filter(None, map(symbols.module, process.code_mappings))
    return any(module.start <= address < module.end for module in modules)


def words_between(thread: SampledThread, inner: NativeFrame, outer: NativeFrame) -> Iterator[int]:
    """The locals and saved registers of the frames from `inner` up to `outer`, innermost first."""
    if inner.sp is not None and outer.sp is not None and outer.sp > inner.sp:
        size = min(outer.sp - inner.sp, _MAX_STACK)
        data = thread.sample.process.memory.read_some(inner.sp, size)
        yield from memoryview(data[: len(data) & ~7]).cast("Q")
