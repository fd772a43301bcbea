"""NCCL's communicators and their counters, read from the list that its RAS thread reports on.

The layout of `struct ncclComm` changes with every release, so it comes from the library's DWARF.
The names and their meanings are those of src/include/comm.h and src/ras/ras.cc in NCCL 2.30.7.
"""

import re
import struct
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from futextrace.model.ranks import Group, RankState
from futextrace.tracee.binaries import Binary
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping
from futextrace.tracee.symbols import Symbols
from futextrace.waits.runtime import has_library
from futextrace.waits.sample import Sample

_RAS_THREAD = "rasThreadMain"
GPU_LIBRARY = re.compile(r"libcuda\.so|libnccl")

_MAGIC = 0x0280028002800280
# Each member's format. `localPersistentRefs` came in 2.26, before which `seqNumber` counted
# only for a profiler.
_MEMBERS = {
    "startMagic": "Q",
    "endMagic": "Q",
    "commHash": "Q",
    "rank": "i",
    "nRanks": "i",
    "localPersistentRefs": "i",
    "seqNumber": "Q",
}
_MOST_OPERATIONS = 32
_MOST_COMMUNICATORS = 4096
_MOST_RANKS = 1 << 20
_MOST_COLLECTIVES = 1 << 48
_OPERATION = re.compile(r"[A-Z][A-Za-z]{1,31}")

Layout = dict[str, tuple[int, struct.Struct]]  # each member's offset and format


class UnknownLayout(Exception):
    """Its text completes "NCCL's communicators were not read: "."""


class Communicator(NamedTuple):
    group: Group
    in_graph: bool  # some of its collectives have been captured in a CUDA graph


def layout_of(binary: Binary) -> Layout:
    """Raises UnknownLayout."""
    user = binary.address_of("ncclCommCount", local=True, search_huge=True)
    found = binary.struct_layout(user, "ncclComm", list(_MEMBERS)) if user else {}
    if not found:
        raise UnknownLayout("this build of it has no debug information that describes them")
    layout = {}
    for name, kind in _MEMBERS.items():
        offset, size = found.get(name, (0, 0))
        count = min(size // 8, _MOST_OPERATIONS) if name == "seqNumber" else 1
        layout[name] = offset, struct.Struct(f"<{count}{kind}")
        if not size or layout[name][1].size != size:
            raise UnknownLayout(f"`ncclComm.{name}` is not as in the releases from 2.26 on")
    return layout


class _Library:
    """One copy of NCCL, in a library of its own or linked into another binary."""

    def __init__(self, process: Process, mapping: Mapping) -> None:
        module = process.part(Symbols).module(mapping)
        if module is None:
            raise UnknownLayout("its binary cannot be opened")
        binary = module.binary(with_debug_file=True)

        def address(name: str) -> int:
            if (found := binary.address_of(name, local=True, search_huge=True)) is None:
                raise UnknownLayout(f"this build of it has no symbol `{name}`")
            return module.bias + found

        self._layout = layout_of(binary)
        self._list, self._length = address("ncclComms"), address("nNcclComms")
        names, memory = address("ncclFuncStr"), process.memory
        count = self._layout["seqNumber"][1].size // 8
        self._operations = [
            _torch_name(memory.c_string(memory.u64(names + 8 * index))) for index in range(count)
        ]

    def read(self, memory: Memory) -> list[Communicator]:
        length = memory.i32(self._length)
        if not 0 <= length <= _MOST_COMMUNICATORS:
            raise UnknownLayout(f"its list claims to have {length:,} of them")
        table = memory.read(memory.u64(self._list), 8 * length) if length else b""
        addresses = (address for (address,) in struct.iter_unpack("<Q", table) if address)
        return [found for address in addresses if (found := self._communicator(memory, address))]

    def _communicator(self, memory: Memory, address: int) -> Communicator | None:
        def member(name: str) -> tuple[int, ...]:
            offset, layout = self._layout[name]
            return layout.unpack(memory.read(address + offset, layout.size))

        (identity,), (place,), (size,) = member("commHash"), member("rank"), member("nRanks")
        counts, (graphs,) = member("seqNumber"), member("localPersistentRefs")
        # Last, so that one which was freed meanwhile is not believed.
        whole = member("startMagic") == member("endMagic") == (_MAGIC,)
        if not whole or not 0 <= place < size <= _MOST_RANKS or max(counts) > _MOST_COLLECTIVES:
            raise UnknownLayout("one of them is damaged, or was being destroyed")
        if size == 1:  # NCCL copies instead, and counts nothing
            return None
        used = {name: count for name, count in zip(self._operations, counts, strict=True) if count}
        group = Group(f"{identity:#x}", size, sum(counts), library="NCCL", counts=used, place=place)
        return Communicator(group, graphs > 0)


def _torch_name(name: str) -> str:
    """ReduceScatter is reduce_scatter."""
    if not _OPERATION.fullmatch(name):
        raise UnknownLayout("its names for the operations are not as expected")
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _libraries(process: Process) -> dict[Mapping, _Library | str]:
    """The copies of NCCL that the process has used, or why each cannot be read."""
    return {}


def read_communicators(sample: Sample) -> list[Communicator]:
    """A forked child has its parent's communicators in memory, but no RAS thread, and so none."""
    if not has_library(sample, GPU_LIBRARY):
        return []
    process = sample.process
    libraries = process.part(_libraries)
    for thread in sample.threads:
        for native in thread.native:
            in_ras = native.frame.function.startswith(_RAS_THREAD)
            if in_ras and (mapping := process.mapping_at(native.pc)) and mapping not in libraries:
                try:
                    libraries[mapping] = _Library(process, mapping)
                except UnknownLayout as error:
                    libraries[mapping] = str(error)
                except (UnreadableMemory, OSError):
                    continue
    found: list[Communicator] = []
    for library in libraries.values():
        try:
            if isinstance(library, str):
                raise UnknownLayout(library)
            found += library.read(process.memory)
        except UnknownLayout as error:
            sample.blind_spots.append(f"NCCL's communicators were not read: {error}")
        except UnreadableMemory:
            sample.blind_spots.append("NCCL's communicators were not read: their list is damaged")
    return sorted(found, key=lambda each: (each.group.name, each.group.place))


def with_communicators(sample: Sample, state: RankState | None) -> RankState | None:
    """Add the communicators whose counts say where this rank stands."""
    if state and any(group.library == "NCCL" for group in state.groups):
        return state  # PyTorch's own log of them says more
    found = sample.once(read_communicators)
    places = Counter(each.group.name for each in found)
    own = [each for each in found if places[each.group.name] == 1]
    if len(own) < len(found):
        sample.blind_spots.append(
            "NCCL's counts are not compared where one process is several ranks of a communicator"
        )
    if not own:
        return state
    if state is None:
        world = max((each.group for each in own), key=lambda group: group.size)
        state = RankState(f"nccl:{world.name}", world.place or 0, world.size)
    groups = [each.group for each in own if not each.in_graph]
    if len(groups) < len(own):  # NCCL then counts the other collectives late, too
        sample.blind_spots.append(
            "NCCL's counts are not compared on communicators that a CUDA graph uses"
        )
    return replace(state, role="rank", groups=(*state.groups, *groups))
