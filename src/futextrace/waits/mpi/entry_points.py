"""The MPI calls that can wait, and which of them a thread is in."""

import re
from typing import NamedTuple

from futextrace.model.ranks import RankCall
from futextrace.tracee import instructions
from futextrace.tracee.symbols import Symbols
from futextrace.waits.sample import SampledThread

LIBRARY = re.compile(r"libmpi")

_EVERYONE = (
    "Barrier Allreduce Allgather Alltoall Reduce_scatter_block Comm_dup Comm_dup_with_info "
    "Comm_split Comm_split_type Comm_create Cart_create Cart_sub Graph_create Dist_graph_create "
    "Dist_graph_create_adjacent Win_create Win_create_dynamic Win_allocate Win_allocate_shared"
)
# The variants with counts for each rank need nothing from a rank whose count is zero.
_ROOTED = (
    "Bcast Reduce Gather Gatherv Scatter Scatterv Scan Exscan Allgatherv Alltoallv Alltoallw "
    "Reduce_scatter Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv "
    "Neighbor_alltoallw Comm_create_group Comm_create_from_group Intercomm_create Intercomm_merge "
    "Comm_free Win_fence Win_free File_open File_close File_sync File_set_view File_set_size "
    "File_set_info File_set_atomicity File_preallocate File_seek_shared "
) + " ".join(
    f"File_{verb}_{form}{half}"
    for verb in ("read", "write")
    for form in ("all", "at_all", "ordered")
    for half in ("", "_begin", "_end")
)
_SENDS = "Send Ssend Rsend Buffer_detach"
_RECEIVES = "Recv Mrecv Probe Mprobe"
_WAITS = "Sendrecv Sendrecv_replace Wait Waitall Waitany Waitsome"
_TESTS = "Test Testall Testany Testsome Request_get_status"
_POLLS = f"{_TESTS} Iprobe Improbe Win_test"
_ONE_SIDED = (
    "Win_lock Win_lock_all Win_unlock Win_unlock_all Win_flush Win_flush_all Win_flush_local "
    "Win_flush_local_all Win_start Win_complete Win_wait"
)
_CALLS = {
    name.lower(): RankCall("MPI", f"MPI_{name}", pattern)  # type: ignore[arg-type]
    for names, pattern in (
        (_EVERYONE, "everyone"),
        (_ROOTED, "rooted"),
        (f"{_SENDS} {_RECEIVES} {_WAITS} {_POLLS} {_ONE_SIDED}", "messages"),
        ("Init Init_thread", "setup"),
        ("Finalize", "finalize"),
    )
    for name in names.split()
}
SENDS, TESTS, POLLS, ONE_SIDED = (
    {f"MPI_{name}" for name in names.split()} for names in (_SENDS, _TESTS, _POLLS, _ONE_SIDED)
)

# The C, profiling, large-count and Fortran names, and what Open MPI's MPI_Finalize jumps to.
_ENTRY = re.compile(r"(?:P?MPI|p?mpir?|ompi(?:_mpi)?)_(\w+?)(?:_c|_f|_f08(?:ts)?(?:_large)?_?|_+)?")


class Entry(NamedTuple):
    depth: int  # of its frame
    call: RankCall
    jumped: bool = False  # the frame is that of a function that the entry point jumped to


def find_entry(thread: SampledThread) -> Entry | None:
    """The outermost call, since one may be built from others."""
    found = None
    outermost = -1
    for depth, native in enumerate(thread.native):
        name, module = native.frame.function, native.frame.module or ""
        if LIBRARY.match(module):
            outermost = depth
        # A program may have an mpi_send of its own.
        if ("MPI_" in name or ("mpi_" in name and "mpi" in module)) and (call := _named(name)):
            found = Entry(depth, call)
    if outermost > (found.depth if found else -1) and (call := _called(thread, outermost + 1)):
        return Entry(outermost, call, jumped=True)
    return found


def _named(function: str) -> RankCall | None:
    match = _ENTRY.fullmatch(function.partition("@")[0])
    return _CALLS.get(match[1].lower()) if match else None


def _called(thread: SampledThread, depth: int) -> RankCall | None:
    """What the frame at `depth` called. One that ends in a jump leaves no frame of its own."""
    if depth >= len(thread.native):
        return None
    process = thread.sample.process
    address = instructions.call_before(process.memory, thread.native[depth].pc)
    mapping = process.mapping_at(address) if address else None
    module = process.part(Symbols).module(mapping) if mapping and mapping.inode else None
    if not (address and module):
        return None
    return _named(module.binary().name_at(address - module.bias) or "")
