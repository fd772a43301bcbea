"""A library's pending sends and receives, and which of them a call may be waiting for."""

import contextlib
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from futextrace.model.ranks import Message, RankCall, Runs
from futextrace.waits.mpi.entry_points import SENDS, TESTS, Entry
from futextrace.waits.sample import SampledThread

FIRST_NONBLOCKING_TAG = -27  # the tags of blocking collectives lie between this and -1

_MAX_MESSAGES = 64
_MAX_SEARCHED = 4
_TAKE_ANY = ("MPI_Waitany", "MPI_Waitsome")


class Request(NamedTuple):
    sending: bool
    communicator: int | None  # as its library finds it; None if only the direction is known
    peer: int | None = None  # in that communicator; None for any
    tag: int | None = None  # None for any, and for a send that has not kept it
    sequence: int | None = None  # rises with each receive on the communicator
    waiter: int = 0  # an address on the stack of the thread that waits for it


class Requests(NamedTuple):
    pending: tuple[Request, ...]
    version: int | None = None  # sure to change when any of them moves, or another is made


class Library(Protocol):
    """One process's MPI. A method raises ValueError for what it cannot be sure of."""

    def requests(self) -> Requests: ...

    def context(self, communicator: int) -> int: ...

    def name(self, communicator: int) -> str: ...

    def members(self, communicator: int) -> Runs:
        """Empty if unknown, and for an intercommunicator, whose collectives follow other rules."""

    def peer(self, request: Request) -> int | None:
        """The world rank at the other end; None for any."""

    def unexpected_tags(self, request: Request) -> list[int]:
        """The tags of what has come from a receive's peer that no receive has asked for."""


def with_requests(
    thread: SampledThread, entry: Entry, library: Library, pending: tuple[Request, ...]
) -> RankCall:
    """The call, with its communicator and its messages as far as they are known."""
    call = entry.call
    own = _marked(thread, entry.depth, pending)
    awaited = own or _candidates(call, pending)
    communicators = {request.communicator for request in awaited}
    if len(pending) > _MAX_MESSAGES or None in communicators:
        return call
    if len(communicators) == 1 and (only := communicators.pop()) is not None:
        call = replace(call, group=library.name(only), members=library.members(only))
    with contextlib.suppress(ValueError):
        messages = tuple(
            Message(
                r.sending, library.context(r.communicator), library.peer(r), r.tag, r in awaited
            )
            for r in pending
            if r.communicator is not None
        )
        needs_all = bool(own) and call.operation not in _TAKE_ANY
        call = replace(call, messages=messages, needs_all=needs_all)
    return call


def near_misses(library: Library, pending: tuple[Request, ...]) -> dict[str, int | str]:
    """A small send returns at once, so only its receiver still knows what tag it had."""
    receives = [r for r in pending if not r.sending and r.communicator is not None]
    for request in receives[:_MAX_SEARCHED]:
        if not _is_internal(request) and (tags := library.unexpected_tags(request)):
            listed = ", ".join(map(str, dict.fromkeys(tags)))
            return {
                "detail": f"A message from rank {library.peer(request)} has arrived with tag "
                f"{listed}, but the receive asks for tag {request.tag}."
            }
    return {}


def _is_internal(request: Request) -> bool:
    return (request.tag or 0) < 0


def _marked(thread: SampledThread, depth: int, pending: tuple[Request, ...]) -> list[Request]:
    """The requests that point at this call's stack, as they do in MPI_Waitall and with threads."""
    pointers = [native.sp for native in thread.native[: depth + 2] if native.sp]
    return [r for r in pending if pointers and min(pointers) <= r.waiter < max(pointers)]


def _candidates(call: RankCall, pending: tuple[Request, ...]) -> list[Request]:
    free = [request for request in pending if not request.waiter]
    internal = list(filter(_is_internal, free))
    if call.pattern != "messages":
        return [r for r in internal if (r.tag or 0) > FIRST_NONBLOCKING_TAG] or internal
    if call.operation in SENDS:
        return [r for r in free if r.sending and not _is_internal(r)]
    if call.operation == "MPI_Recv":
        receives = [r for r in free if not r.sending and not _is_internal(r)]
        if any(request.sequence is None for request in receives):
            return receives
        receives.sort(key=lambda request: request.sequence or 0)
        return list({r.communicator: r for r in receives}.values())  # the newest of each
    takes_requests = call.operation.startswith(("MPI_Wait", "MPI_Sendrecv", "MPI_Mrecv"))
    return free if takes_requests or call.operation in TESTS else []
