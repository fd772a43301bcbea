"""The binaries that a process has loaded, and its symbols by name and by address."""

import os
from bisect import bisect_right
from collections.abc import Hashable, Iterator

from futextrace.model.plumbing import is_runtime_module
from futextrace.tracee import binaries
from futextrace.tracee.binaries import Binary
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_EXECUTABLE_SEGMENT = 1
_MAX_MODULES = 4096
_MAX_REMEMBERED = 4096


class Module:
    """A binary where one process has loaded it. Raises OSError if it cannot be read."""

    def __init__(self, process: Process, mapping: Mapping) -> None:
        self._process = process
        self._mapping = mapping
        self._key: Hashable = None
        loads = self.binary().elf.loads
        holders = [
            load
            for load in loads
            if load.offset - load.offset % _PAGE_SIZE <= mapping.offset < load.offset + load.size
        ]
        if not holders:
            self.close()
            raise OSError(f"{mapping.path} is not a loaded ELF file")
        # Neighbouring segments can share a page of the file.
        code = max(holders, key=lambda load: load.flags & _EXECUTABLE_SEGMENT)
        self.bias = mapping.start - mapping.offset + code.offset - code.address
        self.start = self.bias + min(load.address for load in loads)
        self.end = self.bias + max(load.address + load.size for load in loads)

    def binary(self, *, with_debug_file: bool = False) -> Binary:
        """Use it at once: the shared cache closes the binaries that it drops."""
        binary = binaries.cached(self._key)
        if binary is None:
            self._key, binary = binaries.load(self._process, self._mapping)
        binary.users.add(self)
        if with_debug_file:
            binary.look_for_debug_file(self._process, self._mapping)
        return binary

    def close(self) -> None:
        binaries.release(self._key, self)


class Symbols:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._version = -1
        self._modules: dict[Mapping, Module | None] = {}
        self._search_order: list[Mapping] = []
        self._executable = ""
        self._first: dict[str, int | None] = {}
        self._all: dict[str, list[int]] = {}
        self._variables: dict[int, str | None] = {}

    def close(self) -> None:
        for module in filter(None, self._modules.values()):
            module.close()

    def address_of(self, name: str) -> int | None:
        """An exported symbol, in the executable first as the linker has it; else a local one."""
        self._catch_up()
        if name not in self._first:
            self._first[name] = next((address for _, address in self._definitions(name)), None)
        return self._first[name]

    def addresses_of(self, name: str) -> list[int]:
        """One address for each module that defines the symbol."""
        self._catch_up()
        if name not in self._all:
            by_module: dict[int, int] = {}
            for module, address in self._definitions(name):
                by_module.setdefault(module.start, address)
            self._all[name] = list(by_module.values())
        return list(self._all[name])

    def modules_with(self, name: str, *, local: bool) -> list[Mapping]:
        """The code of each module that exports the symbol, or has it in its full table."""
        self._catch_up()
        found = {
            module.start: mapping
            for mapping in self._search_order[:_MAX_MODULES]
            if (module := self.module(mapping)) and self._look_up(mapping, name, local) is not None
        }
        return list(found.values())

    def address_in(self, mapping: Mapping, name: str) -> int | None:
        """In the module that a mapping of code belongs to."""
        return self._look_up(mapping, name, False) or self._look_up(mapping, name, True)

    def variable_at(self, address: int) -> str | None:
        """The global or static variable that holds the address, as in `accounts+0x28`."""
        self._catch_up()
        if address not in self._variables:
            if len(self._variables) >= _MAX_REMEMBERED:
                self._variables.clear()
            self._variables[address] = self._find_variable(address)
        return self._variables[address]

    def module(self, mapping: Mapping) -> Module | None:
        """The module that a mapping of code belongs to, or None if that cannot be read."""
        self._catch_up()
        if mapping not in self._modules:
            try:
                self._modules[mapping] = Module(self._process, mapping)
            except OSError:
                self._modules[mapping] = None
        return self._modules[mapping]

    def _catch_up(self) -> None:
        process = self._process
        if not process.mappings and not process.code_version:
            process.refresh(process.live_tid)
        if self._version == process.code_version:
            return
        self._version = process.code_version
        try:
            self._executable = process.target.executable(process.live_tid)
        except OSError:
            self._executable = ""
        code = process.code_mappings
        # Libraries are mapped downwards, so this is close to the order in which they were loaded.
        self._search_order = sorted(code, key=lambda m: (m.path != self._executable, -m.start))
        kept = {m: module for m in code if (module := self._modules.pop(m, None))}
        self.close()
        self._modules = dict(kept)
        self._first.clear()
        self._all.clear()
        self._variables.clear()

    def _definitions(self, name: str) -> Iterator[tuple[Module, int]]:
        for local in (False, True):
            for mapping in self._search_order[:_MAX_MODULES]:
                address = self._look_up(mapping, name, local)
                if address is not None and (module := self.module(mapping)):
                    yield module, address

    def _look_up(self, mapping: Mapping, name: str, local: bool) -> int | None:
        if not (module := self.module(mapping)):
            return None
        try:
            binary = module.binary(with_debug_file=local)
        except OSError:
            return None
        address = binary.address_of(name, local=local, search_huge=mapping.path == self._executable)
        return None if address is None else module.bias + address

    def _find_variable(self, address: int) -> str | None:
        # Zeroed variables are in anonymous memory, so go by the code on either side.
        code = self._process.code_mappings
        after = bisect_right(code, address, key=lambda mapping: mapping.start)
        for mapping in code[max(0, after - 1) : after + 1]:
            module = self.module(mapping)
            if module and module.start <= address < module.end:
                # A runtime's members mean nothing to the reader, and take time to find.
                members = not is_runtime_module(os.path.basename(mapping.path))
                try:
                    binary = module.binary(with_debug_file=True)
                    return binary.variable_at(address - module.bias, members=members)
                except OSError:
                    return None
        return None
