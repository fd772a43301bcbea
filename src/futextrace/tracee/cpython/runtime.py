"""Finds the CPython that runs in a process, and its version."""

import os
from dataclasses import dataclass, field

from msgspec.structs import replace

from futextrace.tracee.cpython.heap import Caches
from futextrace.tracee.cpython.layouts import LAYOUTS, Layout
from futextrace.tracee.cpython.releases import release
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping
from futextrace.tracee.symbols import Symbols

_DEBUG_COOKIE, _DEBUG_SIZE = b"xdebugpy", 1024
_MAX_OFFSET = 1 << 16
# Py_Version came with 3.11. Before that: minor version -> a function that it added.
_FIRST_EXPORTS = {10: "PyIter_Send", 9: "PyFrame_GetCode", 8: "PyConfig_Clear"}


@dataclass(eq=False)
class Runtime:
    address: int  # of _PyRuntime
    version: str
    module: str  # the base name of the binary that holds the interpreter
    layout: Layout
    caches: Caches = field(default_factory=Caches)
    # Found by looking, because patch releases move them: interpreter -> address.
    gils: dict[int, int] = field(default_factory=dict)
    module_tables: dict[int, int] = field(default_factory=dict)
    signal_table: int | None = None


class RuntimeFinder:
    """Use as `process.part(RuntimeFinder)`."""

    def __init__(self, process: Process) -> None:
        self.unsupported: str | None = None  # the version of a CPython that cannot be read
        self._process = process
        self._code_version = -1
        self._candidates: list[Runtime] = []
        self._running: Runtime | None = None

    def find(self) -> Runtime | None:
        """The copy that has been initialised: a process may map several."""
        if self._code_version != self._process.code_version:
            self._code_version = self._process.code_version
            if self._running is None or not self._process.mapping_at(self._running.address):
                self._running = None
                self._list_candidates()
        if self._running is None:
            self._running = next(filter(self._has_started, self._candidates), None)
        return self._running

    def _has_started(self, runtime: Runtime) -> bool:
        try:
            head = runtime.address + runtime.layout.runtime_interpreters
            return self._process.memory.u64(head) != 0
        except UnreadableMemory:
            return False

    def _list_candidates(self) -> None:
        self._candidates, self.unsupported = [], None
        symbols, seen = self._process.part(Symbols), set[Mapping]()
        for local in (False, True):
            for binary in symbols.modules_with("Py_IsInitialized", local=local):
                if binary in seen:
                    continue
                seen.add(binary)
                try:
                    if runtime := self._describe(binary):
                        self._candidates.append(runtime)
                except UnreadableMemory:
                    self._code_version = -1  # it is still being loaded
            # A copy that exports nothing takes a search of every library's local names to find.
            if any(map(self._has_started, self._candidates)):
                return

    def _symbol(self, binary: Mapping, name: str) -> int | None:
        return self._process.part(Symbols).address_in(binary, name)

    def _describe(self, binary: Mapping) -> Runtime | None:
        memory = self._process.memory
        address = self._symbol(binary, "_PyRuntime")
        table = memory.read(address, _DEBUG_SIZE) if address else b""
        free_threaded = table.startswith(_DEBUG_COOKIE) and table[16] == 1
        if number := self._symbol(binary, "Py_Version"):
            _, micro, minor, major = memory.read(number, 4)
            version = f"{major}.{minor}.{micro}{'t' if free_threaded else ''}"
        else:
            minor = next((n for n, name in _FIRST_EXPORTS.items() if self._symbol(binary, name)), 0)
            major, version = 3, f"3.{minor}" if minor else "3.7 or older"
        layout = LAYOUTS.get((minor, free_threaded)) if major == 3 else None
        if layout is None or not address or (minor >= 13 and not table.startswith(_DEBUG_COOKIE)):
            self.unsupported = version
            return None
        offsets = {
            name: int.from_bytes(table[place : place + 8], "little")
            for name, place in release(minor).debug.items()
        }
        if any(offset > _MAX_OFFSET for offset in offsets.values()):  # not the table that we know
            self.unsupported = version
            return None
        layout = replace(layout, **offsets)
        return Runtime(address, version, os.path.basename(binary.path), layout)
