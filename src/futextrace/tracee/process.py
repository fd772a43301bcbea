"""A process: its memory, its mappings and its threads' ids."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, TypeVar, cast

from futextrace.tracee.state import Mapping
from futextrace.tracee.target import Target

T = TypeVar("T")


class Process:
    """One program image. After an exec, or when the pid is reused, make a new one."""

    def __init__(self, target: Target, pid: int) -> None:
        self.target = target
        self.pid = pid
        self.live_tid = pid
        self.memory = target.memory(pid)
        self.mappings: list[Mapping] = []
        self.code_version = 0  # goes up when a library is loaded or unloaded
        self.outer_tids: dict[int, int] = {}  # its own namespace's tids -> ours
        self.library_names: frozenset[str] = frozenset()  # the base names of its mapped code
        self._starts: list[int] = []
        self._code: list[Mapping] = []
        self._parts: dict[object, Any] = {}

    def refresh(self, live_tid: int | None = None) -> None:
        """Read the mappings again. /proc shows none through a main thread that has exited."""
        self.live_tid = self.memory.tid = live_tid or self.pid
        self.mappings = self.target.mappings(self.pid, self.live_tid)
        self._starts = [mapping.start for mapping in self.mappings]
        code = [m for m in self.mappings if m.inode and "x" in m.permissions]
        if code != self._code:
            self._code = code
            self.library_names = frozenset(m.path.rpartition("/")[2] for m in code)
            self.code_version += 1

    @property
    def code_mappings(self) -> list[Mapping]:
        return self._code

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect_right(self._starts, address) - 1
        if index >= 0 and address < self.mappings[index].end:
            return self.mappings[index]
        return None

    def memory_key(self, address: int) -> str:
        """An identity for the address that is the same in every process that shares it."""
        mapping = self.mapping_at(address)
        if mapping and mapping.permissions.endswith("s"):
            return f"{shared_key(mapping)}:{address - mapping.start + mapping.offset:#x}"
        return f"mem:{self.pid}:{address:#x}"

    def part(self, factory: Callable[["Process"], T]) -> T:
        """`factory(self)`, made once and kept: symbol tables, the interpreter, the unwinder."""
        if factory not in self._parts:
            self._parts[factory] = factory(self)
        return cast(T, self._parts[factory])

    def close(self) -> None:
        for part in self._parts.values():
            if close := getattr(part, "close", None):
                close()
        self._parts.clear()


def shared_key(mapping: Mapping) -> str:
    return f"shared:{mapping.device}:{mapping.inode}"
