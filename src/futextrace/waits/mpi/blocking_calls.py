"""Threads inside a blocking MPI call: by the stack in any MPI, with peers and tags in Open MPI."""

import contextlib
import re

from msgspec.structs import replace

from futextrace.model.ranks import Message, RankCall
from futextrace.model.state import Wait
from futextrace.tracee.memory import UnreadableMemory
from futextrace.waits.mpi.open_mpi import OpenMpi, Request, read_requests
from futextrace.waits.parallel import calls
from futextrace.waits.runtime import has_library
from futextrace.waits.sample import Sample, SampledThread

_EVERYONE = (
    "Barrier Allreduce Allgather Alltoall Reduce_scatter_block Comm_dup Comm_split "
    "Comm_split_type Comm_create Cart_create Win_create Win_allocate"
)
# The variants with counts for each rank need nothing from a rank whose count is zero.
_ROOTED = (
    "Bcast Reduce Gather Gatherv Scatter Scatterv Scan Exscan Allgatherv Alltoallv Alltoallw "
    "Reduce_scatter Win_fence Win_free Neighbor_allgather Neighbor_alltoall Neighbor_alltoallv"
)
_SENDS = "Send Ssend Rsend"
_RECEIVES = "Recv Mrecv Probe Mprobe"
_WAITS = "Sendrecv Sendrecv_replace Wait Waitall Waitany Waitsome"
_CALLS = {
    name.lower(): RankCall("MPI", f"MPI_{name}", pattern)  # type: ignore[arg-type]
    for names, pattern in (
        (_EVERYONE, "everyone"),
        (_ROOTED, "rooted"),
        (f"{_SENDS} {_RECEIVES} {_WAITS}", "messages"),
        ("Init Init_thread", "setup"),
        ("Finalize", "finalize"),
    )
    for name in names.split()
}
_SEND_CALLS = {f"MPI_{name}" for name in _SENDS.split()}

# The C, profiling, large-count and Fortran names, and what Open MPI's MPI_Finalize jumps to.
_ENTRY = re.compile(r"(?:P?MPI|p?mpi|ompi_mpi)_(\w+?)(?:_c|_f08_?|_+)?")
_LIBRARY = re.compile(r"libmpi")
_SERVICE = re.compile(r"lib(?:open-pal|open-rte|pmix|event|uc[sp])")
_MAX_MESSAGES = 64
_MAX_SEARCHED = 4
_FIRST_NONBLOCKING_TAG = -27  # the tags of blocking collectives lie between this and -1

_UNREADABLE = (
    "MPI's communicators, peers and tags are read only from Open MPI 4 with its ob1 layer"
    " (`--mca pml ob1`), so calls are compared by name alone"
)


def is_present(sample: Sample) -> bool:
    """Linked statically, it shows only on a stack."""
    return has_library(sample, _LIBRARY) or any(map(_find_call, sample.threads))


def decode(thread: SampledThread) -> Wait | None:
    found = _find_call(thread)
    if found is None:
        # Launchers have the same threads, but there they do the work.
        if calls.is_thread_of(thread, _SERVICE) and has_library(thread.sample, _LIBRARY):
            return calls.service_thread(thread, "MPI")
        return None
    depth, call = found
    if calls.waits_for_something_else(thread, depth):
        return None
    sample = thread.sample
    call = replace(call, in_flight=sample.once(calls.bytes_in_flight))
    version: int | None = 0  # a process starts and finishes only once
    facts: dict[str, int | str] = {}
    if call.pattern not in ("setup", "finalize"):
        version = calls.fingerprint(sample.process, thread.native, depth, with_registers=True)
        requests = sample.once(read_requests)
        if requests is None:
            if _UNREADABLE not in sample.blind_spots:
                sample.blind_spots.append(_UNREADABLE)
        else:
            version = requests.version
            with contextlib.suppress(UnreadableMemory, ValueError):  # it moved on meanwhile
                call = _with_requests(thread, depth, call, requests.pending)
                if call.pattern == "messages":
                    facts = _near_misses(sample.process.part(OpenMpi), requests.pending)
    return Wait(
        kind=_kind(call),
        nature="ranks",
        key=f"ranks:{sample.process.pid}:{call.operation}",
        label=_label(call),
        evidence="memory" if call.messages else "stack",
        version=version,
        restless=True,
        facts=facts,
        call=call,
    )


def _find_call(thread: SampledThread) -> tuple[int, RankCall] | None:
    found = None
    for depth, native in enumerate(thread.native):
        name = native.frame.function
        if "mpi_" not in name and "MPI_" not in name:
            continue
        match = _ENTRY.fullmatch(name.partition("@")[0])
        call = _CALLS.get(match[1].lower()) if match else None
        # A program may have an mpi_send of its own.
        if call and ("MPI_" in name or "mpi" in (native.frame.module or "")):
            found = depth, call  # the outermost: one call may be built from others
    return found


def _with_requests(
    thread: SampledThread, depth: int, call: RankCall, pending: tuple[Request, ...]
) -> RankCall:
    library = thread.sample.process.part(OpenMpi)
    if len(pending) > _MAX_MESSAGES:
        return call
    own = _marked(thread, depth, pending)
    awaited = own or _candidates(call, pending)
    call = replace(
        call,
        messages=tuple(
            Message(
                r.sending, library.context(r.communicator), library.peer(r), r.tag, r in awaited
            )
            for r in pending
        ),
        needs_all=bool(own) and call.operation not in ("MPI_Waitany", "MPI_Waitsome"),
        # A call that has no request, such as a small send, may be passing through.
        counted=bool(awaited),
    )
    communicators = {request.communicator for request in awaited}
    if len(communicators) != 1:
        return call
    communicator = communicators.pop()
    return replace(call, group=library.name(communicator), members=library.members(communicator))


def _near_misses(library: OpenMpi, pending: tuple[Request, ...]) -> dict[str, int | str]:
    """A small send returns at once, so only its receiver still knows what tag it had."""
    for request in pending[:_MAX_SEARCHED]:
        if not request.sending and (tags := library.unexpected_tags(request)):
            listed = ", ".join(map(str, dict.fromkeys(tags)))
            return {
                "detail": f"A message from rank {library.peer(request)} has arrived with tag "
                f"{listed}, but the receive asks for tag {request.tag}."
            }
    return {}


def _marked(thread: SampledThread, depth: int, pending: tuple[Request, ...]) -> list[Request]:
    """The requests that point at this call's stack, as they do in MPI_Waitall and with threads."""
    pointers = [native.sp for native in thread.native[: depth + 2] if native.sp]
    return [r for r in pending if pointers and min(pointers) <= r.waiter < max(pointers)]


def _candidates(call: RankCall, pending: tuple[Request, ...]) -> list[Request]:
    free = [request for request in pending if not request.waiter]
    internal = [request for request in free if (request.tag or 0) < 0]
    if call.pattern != "messages":
        return [r for r in internal if (r.tag or 0) > _FIRST_NONBLOCKING_TAG] or internal
    if call.operation in _SEND_CALLS:
        return [request for request in free if request.sending and request not in internal]
    if call.operation == "MPI_Recv":
        receives = [r for r in free if not r.sending and r not in internal]
        receives.sort(key=lambda request: request.sequence)
        return list({r.communicator: r for r in receives}.values())  # the newest of each
    return [] if call.operation.endswith("robe") else free


def _kind(call: RankCall) -> str:
    if call.pattern != "messages":
        return "collective"
    awaited = [message for message in call.messages if message.awaited]
    sending = all(m.sending for m in awaited) if awaited else call.operation in _SEND_CALLS
    return "mpi-send" if sending else "mpi-recv"


def _label(call: RankCall) -> str:
    awaited = [message for message in call.messages if message.awaited]
    if call.pattern != "messages" or not awaited:
        return f"{call.operation} on {call.group}" if call.group else call.operation
    parts = [_describe(message) for message in awaited[:2]]
    if len(awaited) > 2:
        parts.append(f"{len(awaited) - 2} more")
    return f"{call.operation} {(' and ' if call.needs_all else ' or ').join(parts)}"


def _describe(message: Message) -> str:
    peer = "any rank" if message.peer is None else f"rank {message.peer}"
    if message.tag is None:
        tag = "any tag"
    else:
        tag = f"tag {message.tag}" if message.tag >= 0 else "part of a collective"
    return f"{'to' if message.sending else 'from'} {peer} ({tag})"
