"""What is known about each instruction that has been seen on a process's stacks."""

import contextlib
import os

from msgspec import Struct

from futextrace.model.state import SIGNAL_FRAME, Frame, Stack
from futextrace.tracee import instructions, registers
from futextrace.tracee.dwarf_source import Place
from futextrace.tracee.frames import STATIC_MUSL, is_glibc
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.rules import Rule
from futextrace.tracee.state import Mapping
from futextrace.tracee.symbols import Module, Symbols

_MAX_REMEMBERED = 1 << 14
_MAX_TAIL_CALLS = 3


class Site(Struct, frozen=True):
    frame: Frame
    rule: Rule | None  # None if no unwind table covers it
    inlined: Stack = ()


class Sites:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._symbols = process.part(Symbols)
        self._machine = registers.current()
        self._version = process.code_version
        self._sites: dict[tuple[int, bool], Site] = {}
        self._calls: dict[int, int | None] = {}
        self._functions: dict[int, tuple[int | None, int | None]] = {}
        self._exits: dict[int, tuple[dict[int, int], set[int]]] = {}
        self._returns: dict[tuple[int, int], list[int]] = {}

    def catch_up(self) -> None:
        remembered = len(self._sites) + len(self._calls)
        if self._version != self._process.code_version or remembered > _MAX_REMEMBERED:
            self._version = self._process.code_version
            self._sites.clear()
            self._calls.clear()
            self._functions.clear()
            self._exits.clear()
            self._returns.clear()

    def at(self, pc: int, after_call: bool) -> Site | None:
        """None if there is no code there."""
        site = self._sites.get((pc, after_call))
        if site is None and (mapping := self._code_at(pc - after_call)):
            site = self._sites[pc, after_call] = self._describe(mapping, pc, after_call)
        return site

    def call_before(self, pc: int) -> int | None:
        """As `instructions.call_before`; a signal handler's return address counts as indirect."""
        if pc not in self._calls:
            if not self._code_at(pc):
                return None
            call = instructions.call_before(self._process.memory, pc)
            self._calls[pc] = instructions.INDIRECT if self._is_signal_return(pc) else call
        return self._calls[pc]

    def function_at(self, pc: int) -> tuple[int | None, int | None]:
        """The start of the function, and the size of its frame if it has a frame pointer."""
        if pc not in self._functions:
            self._functions[pc] = (None, None)
            mapping = self._code_at(pc)
            if module := self._module(mapping) if mapping else None:
                with contextlib.suppress(OSError):
                    if start := module.binary().elf.function_start(pc - module.bias):
                        start += module.bias
                        size = instructions.frame_size(self._process.memory, start, pc)
                        self._functions[pc] = (start, size)
        return self._functions[pc]

    def calls_to(self, leaf: int, function: int) -> list[int]:
        """On aarch64: where `leaf` can return to, if `function` or its tail call calls it."""
        if (leaf, function) not in self._returns:
            self._returns[leaf, function] = [
                pc
                for each in self._continuations(function)
                for pc, callee in self._exits_of(each)[0].items()
                if leaf in self._continuations(callee)
            ]
        return self._returns[leaf, function]

    def _continuations(self, function: int) -> set[int]:
        """The function, and those that its tail calls can put in its place."""
        found = {function}
        for _ in range(_MAX_TAIL_CALLS):
            found = found.union(*(self._exits_of(each)[1] for each in found))
        return found

    def _exits_of(self, function: int) -> tuple[dict[int, int], set[int]]:
        if function not in self._exits:
            self._exits[function] = ({}, set())
            mapping = self._code_at(function)
            if module := self._module(mapping) if mapping else None:
                with contextlib.suppress(OSError):
                    if extent := module.binary().elf.function_extent(function - module.bias):
                        code = range(extent.start + module.bias, extent.stop + module.bias)
                        self._exits[function] = instructions.aarch64_exits(
                            self._process.memory, code
                        )
        return self._exits[function]

    def _code_at(self, address: int) -> Mapping | None:
        mapping = self._process.mapping_at(address)
        return mapping if mapping and mapping.permissions[2] == "x" else None

    def _module(self, mapping: Mapping) -> Module | None:
        return self._symbols.module(mapping) if mapping.inode or mapping.path == "[vdso]" else None

    def _is_signal_return(self, pc: int) -> bool:
        try:
            return self._process.memory.read_some(pc, 12).startswith(self._machine.signal_return)
        except UnreadableMemory:
            return False

    def _describe(self, mapping: Mapping, pc: int, after_call: bool) -> Site:
        name = os.path.basename(mapping.path) or "[anonymous]"
        offset = pc - mapping.start + mapping.offset if mapping.inode else pc
        function = file = line = rule = None
        calls: list[Place] = []
        libc = False
        if module := self._module(mapping):
            offset = pc - module.bias
            with contextlib.suppress(OSError):
                binary = module.binary(with_debug_file=True)
                # A call that never returns can be the last instruction of its function.
                rule = binary.rule(offset - after_call)
                *calls, (function, file, line) = binary.places(offset - after_call)
                libc = binary.static_libc.has(offset - after_call, function)
                if rule is None and binary.static_libc.is_musl:  # only musl has no tables there
                    name = STATIC_MUSL
        if (rule and rule.signal) or self._is_signal_return(pc):
            return Site(Frame(SIGNAL_FRAME, name), self._machine.signal_rule)
        frame = Frame(function or f"{offset:#x}", name, file, line, libc=libc)
        if is_glibc(frame):  # the calls inside it say nothing that its own name does not
            return Site(frame, rule)
        inlined = (Frame(call or "", name, path, row, inlined=True) for call, path, row in calls)
        return Site(frame, rule, tuple(inlined))
