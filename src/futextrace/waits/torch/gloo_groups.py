"""PyTorch's gloo process groups, found through their worker threads.

The layout moves between releases, so members are found by their shape and each is checked.
"""

import platform
import re
import struct

from msgspec import Struct

from futextrace.model.ranks import UNKNOWN_OPERATION, Group
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols
from futextrace.waits.sample import Sample, SampledThread

RUN_LOOP = "c10d::ProcessGroupGloo::runLoop"

_VIRTUAL_TABLE = "_ZTVN4c10d16ProcessGroupGlooE"
_OBJECT_BYTES = 1024
_MAX_FRAME_BYTES = 2048
_MAX_WORKERS = 64
_MAX_QUEUED = 256
_DEQUE_BLOCK = 512
_MUTEX_BYTES = 48 if platform.machine() == "aarch64" else 40

# What precedes workMutex_: threads_, stop_, collectiveCounter_, workQueue_, workInProgress_.
_BEFORE_MUTEX = struct.Struct("<QQ8x 4xI 16x Q8xQQ Q8x8xQ QQ8x")
_AFTER_MUTEX = _MUTEX_BYTES + 2 * 48  # two condition variables, and then seq_

_OPERATIONS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    **{name: name for name in ("barrier", "broadcast", "reduce", "gather", "scatter")},
}
_OPERATION = re.compile("|".join(_OPERATIONS))


class GlooGroup(Struct, frozen=True):
    facts: Group
    rank: int  # within the group
    calls: int  # collectives, sends and receives, ever
    works: tuple[int, ...]  # the addresses of the outstanding collectives, oldest first


def operation_in(name: str) -> str | None:
    """The collective that a C++ class or function is named after."""
    match = _OPERATION.search(name.lower().replace("_", ""))
    return _OPERATIONS[match[0]] if match else None


def read_groups(sample: Sample) -> list[GlooGroup]:
    """The groups that can be read, by name."""
    known = sample.process.part(_Known)
    found = {}
    for thread in sample.threads:
        if not any(native.frame.function.startswith(RUN_LOOP) for native in thread.native):
            continue
        try:
            place = known.group_of(thread)
            if place and place not in found:
                found[place] = _read_group(sample.process.memory, *place)
        except (UnreadableMemory, ValueError, struct.error):
            continue
    return sorted(found.values(), key=lambda group: group.facts.name)


class _Known:
    """The group that each worker serves, which never changes."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._places: dict[int, tuple[int, int]] = {}

    def group_of(self, worker: SampledThread) -> tuple[int, int] | None:
        """The addresses of the group and of its mutex."""
        table = self._process.part(Symbols).address_of(_VIRTUAL_TABLE)
        if table is None:
            return None
        signature = struct.pack("<Q", table + 16)
        place = self._places.pop(worker.tid, None)
        if place is None or self._process.memory.read(place[0], 8) != signature:
            place = self._search(worker, signature)
        if place:
            self._places[worker.tid] = place
        return place

    def _search(self, worker: SampledThread, signature: bytes) -> tuple[int, int] | None:
        """The run loop's lock guard points at the mutex, inside the group."""
        memory = self._process.memory
        depth = max(i for i, n in enumerate(worker.native) if n.frame.function.startswith(RUN_LOOP))
        low, high = [*(native.sp for native in worker.native[depth : depth + 2]), None][:2]
        if not low or not high or not 0 < high - low <= _MAX_FRAME_BYTES:
            return None
        for (word,) in struct.iter_unpack("<Q", memory.read(low, high - low)):
            mapping = self._process.mapping_at(word)
            if mapping is None or mapping.inode or word % 8:
                continue
            start = max(mapping.start, word - _OBJECT_BYTES)
            try:
                offset = memory.read(start, word - start).rfind(signature)
                if offset >= 0:
                    _read_group(memory, start + offset, word)
                    return start + offset, word
            except (UnreadableMemory, ValueError):
                continue
        return None


def _read_group(memory: Memory, address: int, mutex: int) -> GlooGroup:
    raw = memory.read(mutex - _BEFORE_MUTEX.size, _BEFORE_MUTEX.size)
    threads, threads_end, entered, *queue, running, running_end = _BEFORE_MUTEX.unpack(raw)
    length = running_end - running
    if length != threads_end - threads or not 0 < length <= 8 * _MAX_WORKERS or length % 8:
        raise ValueError("not a process group")
    works = [work for (work,) in struct.iter_unpack("<Q", memory.read(running, length)) if work]
    numbers = {work: _sequence(memory, work) if len(works) > 1 else 1 for work in works}
    works.sort(key=numbers.__getitem__)
    works += _read_queue(memory, *queue)
    rank, size, name = _read_identity(memory, address)
    outstanding = tuple(_operation(memory, work) for work in works)
    if not all(numbers.values()) and len(set(outstanding[: len(numbers)])) > 1:
        outstanding = (UNKNOWN_OPERATION,) * len(works)  # which came first cannot be told
    if memory.read(mutex - _BEFORE_MUTEX.size, _BEFORE_MUTEX.size) != raw:
        outstanding, works = (), []  # it is moving, and the list may not go with the count
    calls = memory.u64(mutex + _AFTER_MUTEX)
    return GlooGroup(Group(name, size, entered, outstanding), rank, calls, tuple(works))


def _read_queue(memory: Memory, at: int, block_end: int, node: int, end: int, _: int) -> list[int]:
    works: list[int] = []
    while at != end:
        if len(works) == _MAX_QUEUED:
            raise ValueError("not a queue")
        works.append(memory.u64(at))
        at += 8
        if at == block_end:
            node += 8
            at = memory.u64(node)
            block_end = at + _DEQUE_BLOCK
    return works


def _read_identity(memory: Memory, address: int) -> tuple[int, int, str]:
    for offset in (16, 24):  # after the reference counts, which used to be wider
        rank, size = struct.unpack("<ii", memory.read(address + offset, 8))
        if 0 <= rank < size:
            name = _read_string(memory, address + offset + 16)
            if name and name.isalnum():
                return rank, size, name
    raise ValueError("a process group with no name")


def _read_string(memory: Memory, address: int) -> str | None:
    data, length = struct.unpack("<QQ", memory.read(address, 16))
    try:
        return memory.read(data, length).decode("ascii") if 0 < length <= 64 else None
    except (UnreadableMemory, UnicodeDecodeError):
        return None


def _sequence(memory: Memory, work: int) -> int:
    """A collective's number comes just before its title. 0 in releases that keep no title."""
    for address in range(work + 128, work + 384, 8):
        if (_read_string(memory, address) or "").startswith("gloo:"):
            return memory.u64(address - 8)
    return 0


def _operation(memory: Memory, work: int) -> str:
    type_info = memory.u64(memory.u64(work) - 8)
    return operation_in(memory.c_string(memory.u64(type_info + 8), 128)) or UNKNOWN_OPERATION
