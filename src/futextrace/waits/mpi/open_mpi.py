"""Open MPI's pending sends and receives, read from its request pools with no debug information.

This covers releases 4 and 5 with the ob1 messaging layer. Anything else fails the checks made here.
"""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from functools import cached_property

from futextrace.model.ranks import Runs, to_runs
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols
from futextrace.waits.mpi.requests import Request, Requests

# Offsets on x86-64, by the names in Open MPI's headers. A test compares them.
_RELEASE_4 = {
    "ompi_communicator_t.c_name": 160,
    "ompi_communicator_t.c_contextid": 224,
    "ompi_communicator_t.c_my_rank": 228,
    "ompi_communicator_t.c_local_group": 248,
    "ompi_communicator_t.c_remote_group": 256,
    "ompi_communicator_t.c_pml_comm": 328,
    "ompi_group_t.grp_proc_count": 16,
    "ompi_group_t.grp_proc_pointers": 32,
    "opal_proc_t.proc_name": 40,
    "ompi_request_t.req_complete": 88,
    "ompi_request_t.req_state": 96,
    "mca_pml_base_request_t.req_comm": 176,
    "mca_pml_base_request_t.req_peer": 472,
    "mca_pml_base_request_t.req_tag": 476,
    "mca_pml_base_request_t.req_sequence": 488,
    "opal_free_list_t.fl_num_allocated": 88,
    "opal_free_list_t.fl_frag_size": 112,
    "opal_free_list_t.fl_frag_alignment": 120,
    "opal_free_list_t.fl_allocations": 256,
    "opal_list_t.opal_list_sentinel": 16,
    "opal_list_item_t.opal_list_next": 16,
}
_RELEASE_5 = _RELEASE_4 | {
    "ompi_communicator_t.c_contextid": 168,
    "ompi_communicator_t.c_my_rank": 220,
    "ompi_communicator_t.c_local_group": 264,
    "ompi_communicator_t.c_remote_group": 272,
    "mca_pml_base_request_t.req_peer": 488,
    "mca_pml_base_request_t.req_tag": 492,
    "mca_pml_base_request_t.req_sequence": 504,
}
LAYOUTS = {4: _RELEASE_4, 5: _RELEASE_5}
_OFFSETS = {
    release: {name.partition(".")[2]: offset for name, offset in layout.items()}
    for release, layout in LAYOUTS.items()
}

# ob1 installs no headers: its table of peers, a peer's unexpected messages, a message's header.
_PEERS, _UNEXPECTED, _SOURCE_AND_TAG = 216, 104, 60
_MAX_UNEXPECTED = 4

_ACTIVE = 2
_COMPLETED = 1
_ANY = -1
_CHUNK_HEADER = 56
_REQUEST_BYTES = range(512, 1 << 14)
_MAX_REQUESTS = 8192
_MAX_MEMBERS = 1 << 17


class OpenMpi:
    """The library in one process."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._memory = process.memory

    def _symbol(self, name: str) -> int | None:
        return self._process.part(Symbols).address_of(name)

    def is_present(self) -> bool:
        return self._symbol("ompi_mpi_comm_world") is not None

    @cached_property
    def _release(self) -> int:
        """Told by where MPI_COMM_WORLD has its name. Raises until MPI_Init has put it there."""
        name = self._world() + _OFFSETS[4]["c_name"]
        if self._memory.c_string(name, 16) == "MPI_COMM_WORLD":
            return 4
        if self._memory.c_string(self._memory.u64(name), 16) == "MPI_COMM_WORLD":
            return 5
        raise ValueError("an unknown layout")

    @property
    def _at(self) -> dict[str, int]:
        return _OFFSETS[self._release]

    def _world(self) -> int:
        return self._symbol("ompi_mpi_comm_world") or 0

    def rank_and_size(self) -> tuple[int, int] | None:
        if not (world := self._world()):
            return None
        rank = self._memory.i32(world + self._at["c_my_rank"])
        size = self._size(self._memory.u64(world + self._at["c_local_group"]))
        return (rank, size) if 0 <= rank < size else None

    def one_caller(self) -> bool:
        flag = self._symbol("ompi_mpi_thread_multiple")
        return flag is not None and self._memory.read(flag, 1) == b"\0"

    def context(self, communicator: int) -> int:
        address = communicator + self._at["c_contextid"]
        if self._release == 4:
            return self._memory.u32(address)
        base, number = struct.unpack("<QQ", self._memory.read(address, 16))
        return zlib.crc32(self._memory.read(address, 16)) if base else int(number)

    def name(self, communicator: int) -> str:
        if communicator == self._world():
            return "MPI_COMM_WORLD"
        return f"communicator {self.context(communicator)}"

    def members(self, communicator: int) -> Runs:
        group = self._memory.u64(communicator + self._at["c_local_group"])
        size = self._size(group)
        if communicator == self._world():
            return ((0, size, 1),)
        if group != self._memory.u64(communicator + self._at["c_remote_group"]):
            return ()
        table = self._memory.read(self._memory.u64(group + self._at["grp_proc_pointers"]), 8 * size)
        return to_runs(self._world_rank(entry) for (entry,) in struct.iter_unpack("<Q", table))

    def peer(self, request: Request) -> int | None:
        if request.peer is None or request.communicator is None:
            return None
        group = self._memory.u64(request.communicator + self._at["c_remote_group"])
        if not 0 <= request.peer < self._size(group):
            raise ValueError("a peer outside its communicator")
        table = self._memory.u64(group + self._at["grp_proc_pointers"])
        return self._world_rank(self._memory.u64(table + 8 * request.peer))

    def unexpected_tags(self, request: Request) -> list[int]:
        memory = self._memory
        tags: list[int] = []
        with contextlib.suppress(UnreadableMemory):
            matching = memory.u64((request.communicator or 0) + self._at["c_pml_comm"])
            peers = memory.u64(matching + _PEERS)
            peer = memory.u64(peers + 8 * (request.peer or 0))
            end = item = peer + _UNEXPECTED + self._at["opal_list_sentinel"]
            for _ in range(_MAX_UNEXPECTED):
                item = memory.u64(item + self._at["opal_list_next"])
                if item == end or self._class_of(item) != "mca_pml_ob1_recv_frag_t":
                    break
                source, tag = struct.unpack("<ii", memory.read(item + _SOURCE_AND_TAG, 8))
                if source == request.peer and tag >= 0:
                    tags.append(tag)
        return tags

    def _class_of(self, address: int) -> str:
        return self._memory.c_string(self._memory.u64(self._memory.u64(address)), 64)

    def _size(self, group: int) -> int:
        size = self._memory.i32(group + self._at["grp_proc_count"])
        if not 0 < size <= _MAX_MEMBERS:
            raise ValueError("not a group")
        return size

    def _world_rank(self, entry: int) -> int:
        job, rank = self._process_name(entry)
        own = self._symbol("ompi_proc_local_proc")
        if own and job != self._process_name(self._memory.u64(own))[0]:
            raise ValueError("a process of another launch")
        return rank

    def _process_name(self, entry: int) -> tuple[int, int]:
        if entry & 1:  # a peer not yet talked to has its name packed in place of a pointer
            return (entry & 0xFFFF0000) | (entry & 0xFFFF) >> 1, entry >> 32
        job, rank = struct.unpack("<II", self._memory.read(entry + self._at["proc_name"], 8))
        return job, rank

    def requests(self) -> Requests:
        """Finished requests keep their sequence numbers, and pending ones count their bytes."""
        if self.rank_and_size() is None:
            raise ValueError("an unknown layout")
        at = self._at
        pending = []
        version = 0
        for direction in ("send", "recv"):
            for raw in self._pool(direction):
                (sequence,) = struct.unpack_from("<Q", raw, at["req_sequence"])
                (complete,) = struct.unpack_from("<Q", raw, at["req_complete"])
                (state,) = struct.unpack_from("<i", raw, at["req_state"])
                version = (version * 31 + sequence) % (1 << 61)
                if state == _ACTIVE and complete != _COMPLETED:
                    (communicator,) = struct.unpack_from("<Q", raw, at["req_comm"])
                    (peer,) = struct.unpack_from("<i", raw, at["req_peer"])
                    (tag,) = struct.unpack_from("<i", raw, at["req_tag"])
                    peer, tag = (None if value == _ANY else value for value in (peer, tag))
                    version += zlib.crc32(raw)
                    sending = direction == "send"
                    pending.append(Request(sending, communicator, peer, tag, sequence, complete))
        return Requests(tuple(pending), version + len(pending))

    def _pool(self, direction: str) -> Iterator[bytes]:
        """Every request of a free list, in use or not. Raises unless all can be found."""
        memory = self._memory
        pool = self._symbol(f"mca_pml_base_{direction}_requests") or 0
        remaining = memory.u64(pool + self._at["fl_num_allocated"])
        size = memory.u64(pool + self._at["fl_frag_size"])
        alignment = memory.u64(pool + self._at["fl_frag_alignment"])
        if not (0 < remaining <= _MAX_REQUESTS and size in _REQUEST_BYTES and alignment > 0):
            raise ValueError("not a pool of requests")
        stride = -(-size // alignment) * alignment
        end = chunk = pool + self._at["fl_allocations"] + self._at["opal_list_sentinel"]
        kind = None
        while remaining and (chunk := memory.u64(chunk + self._at["opal_list_next"])) != end:
            address = -(-(chunk + _CHUNK_HEADER) // alignment) * alignment
            if kind is None:
                if self._class_of(address) != f"mca_pml_ob1_{direction}_request_t":
                    raise ValueError("another messaging layer")
                kind = memory.read(address, 8)
            before = remaining
            # A chunk does not record its length, but each object starts with its class.
            while remaining and (raw := self._read_request(address, size)).startswith(kind):
                yield raw
                address += stride
                remaining -= 1
            if remaining == before:
                break
        if remaining:
            raise ValueError("part of the pool is missing")

    def _read_request(self, address: int, size: int) -> bytes:
        try:
            return self._memory.read(address, size)
        except UnreadableMemory:
            return b""
