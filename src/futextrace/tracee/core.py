"""The target that is one core file."""

import errno
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal, NoReturn

from msgspec.structs import replace

from futextrace.model.ranks import RankState
from futextrace.tracee.core_file import CoreFile
from futextrace.tracee.core_memory import CoreMemory, open_file
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.ranks import rank_in
from futextrace.tracee.state import Inode, Mapping, Stat, Status
from futextrace.tracee.target import END_OF_TIME, Descriptors, Target

_AT_PLATFORM, _AT_EXECFN = 15, 31
_MAX_STRINGS = 1 << 21
_VARIABLE = re.compile(rb"[^-=/][^=/]*=")


def _not_kept() -> NoReturn:
    raise OSError(errno.ENODATA, "a core file does not record that")


class CoreTarget(Target):
    def __init__(self, core: CoreFile, memory: CoreMemory) -> None:
        self._identity = core.identity
        self._auxv = core.auxv
        self._memory = memory
        self._threads = {thread.tid: thread for thread in core.threads}
        self._now = END_OF_TIME
        # What only the process's own memory can say, once that has been read.
        self.inner_tids: dict[int, int] = {}
        self.caught_signals = 0

    def next_round(self) -> None:
        """Decoders tell one round from the next by the time."""
        self._now += 0.01

    @property
    def arguments(self) -> list[str]:
        words = takewhile(lambda word: not _VARIABLE.match(word), self._strings)
        return [word.decode(errors="replace") for word in words] or [""]

    @cached_property
    def _strings(self) -> list[bytes]:
        """The arguments and then the environment, which exec leaves at the top of the stack."""
        start, end = self._auxv.get(_AT_PLATFORM, 0), self._auxv.get(_AT_EXECFN, 0)
        try:
            data = self._memory.read(start, min(end - start, _MAX_STRINGS))
        except UnreadableMemory:
            return []
        return list(filter(None, data.split(b"\0")))[1:]

    def memory(self, tid: int) -> Memory:
        return self._memory

    def mappings(self, pid: int, tid: int) -> list[Mapping]:
        return self._memory.mappings if pid == self._identity.pid else _not_kept()

    def executable(self, tid: int) -> str:
        return self._memory.program or _not_kept()

    def open_mapped(self, process: Process, mapping: Mapping) -> int:
        return self._memory.open_binary(mapping)

    def open_in_root(self, process: Process, path: str) -> int:
        return open_file(path)

    def path_in_root(self, process: Process, mapping: Mapping) -> str:
        return mapping.path

    def tids(self, pid: int) -> list[int]:
        return sorted(self._threads) if pid == self._identity.pid else _not_kept()

    def stat(self, pid: int, tid: int | None = None) -> Stat:
        it, threads = self._identity, len(self.tids(pid))
        return Stat(it.name, "S", it.parent, it.group, -1, it.forked, False, 0, 0, threads, 0, 0, 0)

    def status(self, pid: int, tid: int) -> Status:
        thread = self._threads.get(tid) or _not_kept()
        inner = self.inner_tids.get(tid, tid)
        return Status(self._identity.pid, inner, 0, 0, self.caught_signals, thread.blocked_signals)

    def wait_channel(self, pid: int, tid: int) -> str | None:
        return None

    def io_bytes(self, pid: int, tid: int) -> int | None:
        return None

    def file_path(self, tid: int, fd: int) -> str:
        _not_kept()

    def file_inode(self, tid: int, fd: int) -> Inode:
        _not_kept()

    def path_inode(self, tid: int, path: str) -> Inode:
        _not_kept()

    def file_info(self, tid: int, fd: int) -> list[tuple[str, str]]:
        _not_kept()

    def find_open_files(self) -> Descriptors:
        return {}

    def recent_open_files(self) -> Descriptors:
        return {}

    def pids(self) -> list[int]:
        _not_kept()

    def has_ended(self, pid: int) -> bool:
        return False

    def children(self, pid: int) -> list[int]:
        return []

    def children_of_thread(self, pid: int, tid: int) -> list[int]:
        return []

    def nested_ids(self, pid: int, of: Literal["NSpid", "NSpgid"]) -> Sequence[int]:
        return []

    def pid_namespace(self, pid: int | None = None) -> int:
        _not_kept()

    def rank(self, pid: int) -> RankState | None:
        given = rank_in(self._strings)
        # A launcher's variables arrive only by exec.
        return replace(given, role="helper") if given and self._identity.forked else given

    def time(self, clock: int) -> float:
        return self._now

    def clock_offsets(self, pid: int) -> dict[int, float]:
        return {}
