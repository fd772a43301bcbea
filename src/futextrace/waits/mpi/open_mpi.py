"""Open MPI's pending sends and receives, read from its request pools with no debug information.

This covers release 4 with the ob1 messaging layer. Anything else fails the checks made here.
"""

import contextlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from futextrace.model.ranks import Runs, to_runs
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols
from futextrace.waits.sample import Sample

# Offsets on x86-64, by the names in Open MPI's headers. A test compares them.
LAYOUT = {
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
_AT = {name.partition(".")[2]: offset for name, offset in LAYOUT.items()}

# ob1 installs no headers: its table of peers, a peer's unexpected messages, a message's header.
_PEERS, _UNEXPECTED, _SOURCE_AND_TAG = 216, 104, 60
_MAX_UNEXPECTED = 4

_ACTIVE = 2
_COMPLETED = 1
_ANY = -1
_CHUNK_HEADER = 56
_REQUEST_BYTES = 496
_MAX_REQUESTS = 8192
_MAX_MEMBERS = 1 << 17


@dataclass(frozen=True, slots=True)
class Request:
    sending: bool
    communicator: int  # its address
    peer: int | None  # in that communicator
    tag: int | None
    sequence: int
    waiter: int  # an address on the stack of the thread that waits for it, or 0


@dataclass(frozen=True, slots=True)
class Requests:
    pending: tuple[Request, ...]
    version: int  # finished requests keep their sequence numbers, so this moves with the traffic


class OpenMpi:
    """The library in one process."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._memory = process.memory

    def _symbol(self, name: str) -> int | None:
        return self._process.part(Symbols).address_of(name)

    def world(self) -> int | None:
        """The address of MPI_COMM_WORLD, if it is laid out as expected."""
        address = self._symbol("ompi_mpi_comm_world")
        if address and self._memory.c_string(address + _AT["c_name"], 16) == "MPI_COMM_WORLD":
            return address
        return None

    def rank_and_size(self) -> tuple[int, int] | None:
        if (world := self.world()) is None:
            return None
        rank = self._memory.i32(world + _AT["c_my_rank"])
        size = self._size(self._memory.u64(world + _AT["c_local_group"]))
        return (rank, size) if 0 <= rank < size else None

    def one_caller(self) -> bool:
        flag = self._symbol("ompi_mpi_thread_multiple")
        return flag is not None and self._memory.read(flag, 1) == b"\0"

    def context(self, communicator: int) -> int:
        return self._memory.u32(communicator + _AT["c_contextid"])

    def name(self, communicator: int) -> str:
        if communicator == self.world():
            return "MPI_COMM_WORLD"
        return f"communicator {self.context(communicator)}"

    def members(self, communicator: int) -> Runs:
        """Empty for an intercommunicator, whose collectives follow other rules."""
        group = self._memory.u64(communicator + _AT["c_local_group"])
        size = self._size(group)
        if communicator == self.world():
            return ((0, size, 1),)
        if group != self._memory.u64(communicator + _AT["c_remote_group"]):
            return ()
        table = self._memory.read(self._memory.u64(group + _AT["grp_proc_pointers"]), 8 * size)
        return to_runs(self._world_rank(entry) for (entry,) in struct.iter_unpack("<Q", table))

    def peer(self, request: Request) -> int | None:
        """The world rank at the other end; None for any."""
        if request.peer is None:
            return None
        group = self._memory.u64(request.communicator + _AT["c_remote_group"])
        if not 0 <= request.peer < self._size(group):
            raise ValueError("a peer outside its communicator")
        table = self._memory.u64(group + _AT["grp_proc_pointers"])
        return self._world_rank(self._memory.u64(table + 8 * request.peer))

    def unexpected_tags(self, request: Request) -> list[int]:
        """The tags of what has come from a receive's peer that no receive has asked for."""
        memory = self._memory
        tags: list[int] = []
        with contextlib.suppress(UnreadableMemory):
            peers = memory.u64(memory.u64(request.communicator + _AT["c_pml_comm"]) + _PEERS)
            peer = memory.u64(peers + 8 * (request.peer or 0))
            end = item = peer + _UNEXPECTED + _AT["opal_list_sentinel"]
            for _ in range(_MAX_UNEXPECTED):
                item = memory.u64(item + _AT["opal_list_next"])
                if item == end or self._class_of(item) != "mca_pml_ob1_recv_frag_t":
                    break
                source, tag = struct.unpack("<ii", memory.read(item + _SOURCE_AND_TAG, 8))
                if source == request.peer and tag >= 0:
                    tags.append(tag)
        return tags

    def _class_of(self, address: int) -> str:
        return self._memory.c_string(self._memory.u64(self._memory.u64(address)), 64)

    def _size(self, group: int) -> int:
        size = self._memory.i32(group + _AT["grp_proc_count"])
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
        job, rank = struct.unpack("<II", self._memory.read(entry + _AT["proc_name"], 8))
        return job, rank

    def requests(self) -> Requests | None:
        if self.world() is None:
            return None
        pending = []
        version = 0
        for direction in ("send", "recv"):
            for raw in self._pool(direction):
                (sequence,) = struct.unpack_from("<Q", raw, _AT["req_sequence"])
                (complete,) = struct.unpack_from("<Q", raw, _AT["req_complete"])
                (state,) = struct.unpack_from("<i", raw, _AT["req_state"])
                version = (version * 31 + sequence) % (1 << 61)
                if state == _ACTIVE and complete != _COMPLETED:
                    (communicator,) = struct.unpack_from("<Q", raw, _AT["req_comm"])
                    (peer,) = struct.unpack_from("<i", raw, _AT["req_peer"])
                    (tag,) = struct.unpack_from("<i", raw, _AT["req_tag"])
                    peer, tag = (None if value == _ANY else value for value in (peer, tag))
                    sending = direction == "send"
                    pending.append(Request(sending, communicator, peer, tag, sequence, complete))
        return Requests(tuple(pending), version + len(pending))

    def _pool(self, direction: str) -> Iterator[bytes]:
        """Every request of a free list, in use or not. Raises unless all can be found."""
        memory = self._memory
        pool = self._symbol(f"mca_pml_base_{direction}_requests") or 0
        remaining = memory.u64(pool + _AT["fl_num_allocated"])
        size = memory.u64(pool + _AT["fl_frag_size"])
        alignment = memory.u64(pool + _AT["fl_frag_alignment"])
        if not (0 < remaining <= _MAX_REQUESTS and size >= _REQUEST_BYTES and alignment > 0):
            raise ValueError("not a pool of requests")
        stride = -(-size // alignment) * alignment
        end = chunk = pool + _AT["fl_allocations"] + _AT["opal_list_sentinel"]
        kind = None
        while remaining and (chunk := memory.u64(chunk + _AT["opal_list_next"])) != end:
            address = -(-(chunk + _CHUNK_HEADER) // alignment) * alignment
            if kind is None:
                if self._class_of(address) != f"mca_pml_ob1_{direction}_request_t":
                    raise ValueError("another messaging layer")
                kind = memory.read(address, 8)
            before = remaining
            # A chunk does not record its length, but each object starts with its class.
            while remaining and (raw := self._read_request(address)).startswith(kind):
                yield raw
                address += stride
                remaining -= 1
            if remaining == before:
                break
        if remaining:
            raise ValueError("part of the pool is missing")

    def _read_request(self, address: int) -> bytes:
        try:
            return self._memory.read(address, _REQUEST_BYTES)
        except UnreadableMemory:
            return b""


def read_requests(sample: Sample) -> Requests | None:
    try:
        return sample.process.part(OpenMpi).requests()
    except (UnreadableMemory, ValueError):
        return None
