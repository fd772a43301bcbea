"""MPICH's pending sends and receives, read from its pools with no symbols or debug information.

Most offsets depend on how it was configured, so each structure is found by what it must hold.
Release 5 keeps the peer of whatever goes through its own shared memory. UCX keeps a receive's
source and tag, in releases 4 and 5. Of any other request, only the direction is known.
"""

import contextlib
import re
import struct
from collections.abc import Iterator
from functools import cached_property

from futextrace.model.ranks import Runs, to_runs
from futextrace.tracee.memory import MAX_READ, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Module, Symbols
from futextrace.tracee.target import CLOCK_MONOTONIC
from futextrace.waits.mpi.requests import FIRST_NONBLOCKING_TAG, Request, Requests

# Every object begins with its handle, whose bits 26 to 29 give its type, and a reference count.
_COMMUNICATOR, _GROUP, _DATATYPE, _REQUEST = 1, 2, 3, 11
# The end of an MPIR_Object_alloc_t: objects made and free, their type and size, and the first 8.
_POOL = rb"(?s)(?<=(....)....)%c\0\0\0(..\0\0)(?:\0{4})?(.{6}\0\0)[\x08\0]\0\0\0"
_POOL_BYTES, _BLOCKS, _DIRECT = 64, 16, 48
_PREALLOCATED = 8
_MAX_POOLS = 64
_SEARCH_EVERY = 5.0  # seconds
_MAX_OBJECTS = 1 << 13
_MAX_MEMBERS = 1 << 17

_REQUEST_HEAD = struct.Struct("<Iii4xQi")  # handle, references, kind, cc_ptr, cc
_OWN_COUNTER = 24
_SEND, _RECV = 1, 2
_ANY_SOURCE, _ANY_TAG = -2, -1
# A context is a communicator's number, then bits for its parts by node, then one for collectives.
_NUMBER_SHIFT, _COLLECTIVE = 4, 1

# Release 5.
_COMM_AND_STATUS = struct.Struct("<32xQ8xii")  # comm, MPI_SOURCE, MPI_TAG
_IS_LOCAL_AND_TYPE = struct.Struct("<232xi12xi")
_ACTIVE_MESSAGE = struct.Struct("<Q24xI4xi20x")  # at the end: req, datatype, dest or context_id
_COMM = struct.Struct("<I8xiiii4xQi")  # handle, both contexts, rank, size, local_group, comm_kind
_GROUP_FIELDS = struct.Struct("<I4xii?7xqq")  # handle, size, rank, use_map, map or offset, stride

# UCX's request lies before what it hands out. Its tag is a context, a source and MPI's tag,
# and is followed by a mask and a sequence number.
_UCX_REQUEST_BYTES = 320
_UCX_TAG_AND_MASK = re.compile(
    rb"(?s)(....)(..)(..)(\xff\xff\xff|\0\0\0).(\xff\xff|\0\0)\xff\xff.....\0\0\0"
)
_UCX_TAG_BITS = 28


class Mpich:
    """The library in one process. Its communicators go by their contexts."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._memory = process.memory
        self._communicators: dict[int, int] = {}  # addresses
        self._ranks: dict[int, range | list[int]] = {}
        self._unexpected: list[Request] = []
        self._search_again_at = 0.0

    def is_present(self) -> bool:
        return self._process.part(Symbols).address_of("MPII_Version_string") is not None

    def requests(self) -> Requests:
        if self._release not in ("4", "5") or not self._build("device").startswith("ch4"):
            raise ValueError("an unknown release or device")
        self._communicators.clear()
        self._ranks.clear()
        self._unexpected.clear()
        pending = []
        for address, raw in self._objects(_REQUEST):
            _, _, kind, counter, left = _REQUEST_HEAD.unpack_from(raw)
            if kind not in (_SEND, _RECV) or not left:
                continue
            if counter != address + _OWN_COUNTER:
                raise ValueError("not a request")
            if request := self._read(address, raw, sending=kind == _SEND):
                pending.append(request)
        return Requests(tuple(pending))

    def context(self, communicator: int) -> int:
        return communicator

    def name(self, communicator: int) -> str:
        number = communicator >> _NUMBER_SHIFT
        return f"communicator {number}" if number else "MPI_COMM_WORLD"

    def members(self, communicator: int) -> Runs:
        whole = communicator >> _NUMBER_SHIFT << _NUMBER_SHIFT
        if whole == 0 and (state := self._process.target.rank(self._process.pid)):
            return ((0, state.size, 1),)
        with contextlib.suppress(ValueError):
            ranks = self._world_ranks(whole)
            if isinstance(ranks, range) and ranks.step > 0:
                return ((ranks.start, len(ranks), ranks.step if len(ranks) > 1 else 1),)
            return to_runs(ranks)
        return ()

    def peer(self, request: Request) -> int | None:
        if request.peer is None or request.communicator == 0:
            return request.peer
        ranks = self._world_ranks(request.communicator or 0)
        if not 0 <= request.peer < len(ranks):
            raise ValueError("a peer outside its communicator")
        return ranks[request.peer]

    def unexpected_tags(self, request: Request) -> list[int]:
        return [
            each.tag
            for each in self._unexpected
            if (each.communicator, each.peer) == (request.communicator, request.peer)
            and each.tag is not None
            and each.tag >= 0
        ]

    def _build(self, fact: str) -> str:
        address = self._process.part(Symbols).address_of(f"MPII_Version_{fact}")
        return self._memory.c_string(address, 4096) if address else ""

    @cached_property
    def _release(self) -> str:
        return self._build("string").partition(".")[0]

    @cached_property
    def _has_usual_ucx_tags(self) -> bool:
        return "ucx" in self._build("device") and "ucx-rankbits" not in self._build("configure")

    def _read(self, address: int, raw: bytes, *, sending: bool) -> Request | None:
        """None for a message that has arrived before its receive."""
        if self._release == "5" and (word := _active_message(raw)) is not None:
            comm, source, tag = _COMM_AND_STATUS.unpack_from(raw)
            if not comm and not sending:
                self._unexpected.append(_receive(word, source, tag))
                return None
            context = self._meet(comm)
            if sending:
                return Request(True, context, word)
            if word & ~_COLLECTIVE == context:
                return _receive(word, source, tag)
        elif not sending and self._has_usual_ucx_tags and (found := self._ask_ucx(address, raw)):
            return found
        return Request(sending, None)

    def _ask_ucx(self, address: int, raw: bytes) -> Request | None:
        """From the one UCX request that this one points to and that points back."""
        found = set()
        back = struct.pack("<Q", address)
        for pointer in set(memoryview(raw).cast("Q")):
            mapping = self._process.mapping_at(pointer)
            if not mapping or mapping.permissions != "rw-p" or 0 <= pointer - address < len(raw):
                continue
            with contextlib.suppress(UnreadableMemory):
                theirs = self._memory.read(pointer - _UCX_REQUEST_BYTES, _UCX_REQUEST_BYTES + 8)
                if back in theirs:
                    starts = range(0, len(theirs), 8)
                    matches = (_UCX_TAG_AND_MASK.match(theirs, start) for start in starts)
                    found |= {match.groups() for match in matches if match}
        if len(found) != 1:
            return None
        tag, source, context, tag_mask, source_mask = (
            int.from_bytes(part, "little") for part in found.pop()
        )
        if tag >> _UCX_TAG_BITS:  # part of one of MPICH's own protocols
            return None
        return _receive(
            context, source if source_mask else _ANY_SOURCE, tag if tag_mask else _ANY_TAG
        )

    def _meet(self, comm: int) -> int:
        handle, _, context, rank, size, _, _ = self._unpack(_COMM, comm)
        if _type_of(handle) != _COMMUNICATOR or not 0 <= rank < size:
            raise ValueError("not a communicator")
        self._communicators[context] = comm
        return int(context)

    def _world_ranks(self, context: int) -> range | list[int]:
        if context not in self._ranks:
            self._ranks[context] = self._read_group(context)
        return self._ranks[context]

    def _read_group(self, context: int) -> range | list[int]:
        if self._release != "5":
            raise ValueError("only release 5 keeps a group with each communicator")
        if context not in self._communicators:
            for address, _ in self._objects(_COMMUNICATOR):
                with contextlib.suppress(ValueError):  # it is still being made
                    self._meet(address)
        if context not in self._communicators:
            raise ValueError("no such communicator")
        _, _, _, rank, size, group, inter = self._unpack(_COMM, self._communicators[context])
        handle, *place, listed, first, step = self._unpack(_GROUP_FIELDS, group)
        if inter or _type_of(handle) != _GROUP or place != [size, rank] or size > _MAX_MEMBERS:
            raise ValueError("not an intracommunicator's group")
        ranks: range | list[int] = range(first, first + size * (step or 1), step or 1)
        if listed:
            ranks = memoryview(self._memory.read(first, 8 * size)).cast("q").tolist()
        ends = ranks if listed else (ranks[0], ranks[-1])
        if not 0 <= min(ends) <= max(ends) < _MAX_MEMBERS << 8:
            raise ValueError("a process of another launch")
        return ranks

    def _unpack(self, layout: struct.Struct, address: int) -> tuple[int, ...]:
        return layout.unpack(self._memory.read(address, layout.size))

    @cached_property
    def _pools(self) -> dict[int, list[int]]:
        """The pools of requests and of communicators, found once in the library's variables."""
        process, symbols = self._process, self._process.part(Symbols)
        code = process.mapping_at(symbols.address_of("PMPI_Comm_rank") or 0)
        module = symbols.module(code) if code else None
        pools: dict[int, list[int]] = {_REQUEST: [], _COMMUNICATOR: []}
        for mapping in process.mappings:
            if module and "w" in mapping.permissions and module.start <= mapping.start < module.end:
                size = min(mapping.end, module.end) - mapping.start
                data = self._memory.read(mapping.start, min(size, MAX_READ))
                for kind, found in pools.items():
                    found += _find_pools(data, mapping.start, kind, module)
        return pools

    def _objects(self, kind: int) -> Iterator[tuple[int, bytes]]:
        """Those in use. Raises unless all can be found."""
        if not self._pools[kind]:
            if (now := self._process.target.time(CLOCK_MONOTONIC)) > self._search_again_at:
                self._search_again_at = now + _SEARCH_EVERY
                del self._pools  # MPI_Init may not have made them yet
            raise ValueError("no pool was found")
        for pool in self._pools[kind]:
            raw = self._memory.read(pool, _POOL_BYTES)
            match = re.search(_POOL % kind, raw)
            made, size, direct = (_number(part) for part in match.groups()) if match else (-1, 0, 0)
            table, count = struct.unpack_from("<Qi", raw, _BLOCKS)
            if size % 8 or not 0 <= count <= made <= _MAX_OBJECTS + _PREALLOCATED:
                raise ValueError("not a pool, or too large a one")
            blocks = [(direct, _PREALLOCATED)] if direct and made else []
            each = (made - _PREALLOCATED * len(blocks)) // max(count, 1)
            blocks += [(self._memory.u64(table + 8 * index), each) for index in range(count)]
            for start, length in blocks:
                data = self._memory.read(start, length * size)
                words = memoryview(data).cast("I")
                for index, references in enumerate(words[1 :: size // 4]):
                    if references and _type_of(words[index * size // 4]) == kind:
                        yield start + index * size, data[index * size : (index + 1) * size]


def _find_pools(data: bytes, start: int, kind: int, module: Module) -> list[int]:
    """The first has objects in the library's variables. One for each further channel follows."""
    pools: list[int] = []
    first_size = 0
    for match in re.finditer(_POOL % kind, data):
        size, direct = _number(match[2]), _number(match[3])
        pool = start + match.start(3) - _DIRECT
        if pool % 8 or size % 8 or size < _COMM_AND_STATUS.size:
            continue
        if not pools and module.start <= direct < module.end:
            pools, first_size = [pool], size
        elif pools and kind == _REQUEST and size == first_size and len(pools) < _MAX_POOLS:
            pools.append(pool)
    return pools


def _active_message(raw: bytes) -> int | None:
    """A send's destination or a receive's context, if MPICH matches the request itself."""
    if len(raw) < _IS_LOCAL_AND_TYPE.size + _ACTIVE_MESSAGE.size:
        return None
    is_local, is_active = _IS_LOCAL_AND_TYPE.unpack_from(raw)
    extension, datatype, word = _ACTIVE_MESSAGE.unpack_from(raw, len(raw) - _ACTIVE_MESSAGE.size)
    valid = is_local in (0, 1) and is_active == 1 and extension and _type_of(datatype) == _DATATYPE
    return int(word) if valid else None


def _receive(context: int, source: int, tag: int) -> Request:
    peer = None if source == _ANY_SOURCE else source
    if context & _COLLECTIVE:
        return Request(False, context & ~_COLLECTIVE, peer, max(-2 - tag, FIRST_NONBLOCKING_TAG))
    return Request(False, context, peer, None if tag == _ANY_TAG else tag)


def _type_of(handle: int) -> int:
    return handle >> 26 & 0xF if handle >> 30 else 0


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")
