"""Threads that wait in MPI: the call by the stack, its progress by the traffic or the requests."""

import contextlib
import re

from msgspec.structs import replace

from futextrace.model.ranks import Message, RankCall
from futextrace.model.state import Wait
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.mpi.entry_points import LIBRARY, SENDS, Entry, find_entry
from futextrace.waits.mpi.mpich import Mpich
from futextrace.waits.mpi.open_mpi import OpenMpi
from futextrace.waits.mpi.progress import History, is_in_file_system, mix
from futextrace.waits.mpi.requests import Library, Requests, near_misses, with_requests
from futextrace.waits.mpi.traffic import count_queue_moves, read_traffic
from futextrace.waits.parallel import calls
from futextrace.waits.runtime import has_library
from futextrace.waits.sample import Sample, SampledThread

_SERVICE = re.compile(r"lib(?:open-pal|open-rte|pmix|event|uc[sp])")

_NO_REQUESTS = (
    "MPI's communicators, peers and tags are read only from Open MPI 4 and 5 with ob1"
    " (`--mca pml ob1`) and from MPICH 4 and 5 with ch4, so calls are compared by name alone"
)
_NO_PEER = "this MPICH keeps no readable peer or tag for some messages, so any rank may be the peer"


def _histories(process: Process) -> dict[int, History]:
    return {}


def is_present(sample: Sample) -> bool:
    """Linked statically, it shows only on a stack."""
    return has_library(sample, LIBRARY) or any(map(find_entry, sample.threads))


def decode(thread: SampledThread) -> Wait | None:
    sample = thread.sample
    histories = sample.once(_live_histories)
    entry = find_entry(thread)
    if entry is None or _is_otherwise_engaged(thread, entry):
        if thread.native and (history := histories.get(thread.tid)):
            return history.seen_outside(thread)
        # Launchers have the same threads, but there they do the work.
        if not entry and calls.is_thread_of(thread, _SERVICE) and has_library(sample, LIBRARY):
            return calls.service_thread(thread, "MPI")
        return None
    history = histories.setdefault(thread.tid, History())
    call = entry.call
    facts: dict[str, int | str] = {}
    if call.pattern in ("setup", "finalize"):
        version = 0  # a process starts and finishes only once
        counted = history.is_waiting(thread, entry, version)
    else:
        call, facts, requests_version = _with_messages(thread, entry)
        version, counted = history.measure(thread, entry, requests_version)
        if requests_version is None and (unmeasured := sample.once(read_traffic).unmeasured):
            _state(sample, f"MPI's messages may be moving unseen, through {unmeasured}")
        call = replace(call, counted=counted)
    call = replace(call, in_flight=sample.once(calls.bytes_in_flight))
    history.wait = Wait(
        kind=_kind(call),
        nature="ranks",
        key=f"ranks:{sample.process.pid}:{call.operation}",
        label=_label(call),
        evidence="memory" if call.messages else "stack",
        version=version,
        restless=True,
        facts=facts,
        call=call,
        counted=counted,
    )
    return history.wait


def count_exchanges(sample: Sample) -> int | None:
    """A number that changes when the rank's messages move, even if it is never seen in a call."""
    if not has_library(sample, LIBRARY):
        return None
    found = sample.once(_read_requests)
    if found and found[1].version is not None:
        return mix(found[1].version)
    return count_queue_moves(sample)


def _live_histories(sample: Sample) -> dict[int, History]:
    histories = sample.process.part(_histories)
    for tid in histories.keys() - {thread.tid for thread in sample.threads}:
        del histories[tid]
    return histories


def _is_otherwise_engaged(thread: SampledThread, entry: Entry) -> bool:
    """On a lock, on a file system, or in the program's own reduction or error handler."""
    if calls.waits_for_something_else(thread, entry.depth) or is_in_file_system(thread):
        return True
    modules = [native.frame.module for native in thread.native]
    callers = [module for module in modules[entry.depth :] if not LIBRARY.match(module or "")]
    called_back = bool(callers) and callers[0] in modules[: entry.depth]
    return called_back and modules[entry.depth] != callers[0]


def _with_messages(
    thread: SampledThread, entry: Entry
) -> tuple[RankCall, dict[str, int | str], int | None]:
    """The call, facts about it, and the requests' version if they show all of its progress."""
    sample = thread.sample
    found = sample.once(_read_requests)
    if found is None:
        _state(sample, _NO_REQUESTS)
        return entry.call, {}, None
    library, (pending, version) = found
    with contextlib.suppress(UnreadableMemory, ValueError):  # it moved on meanwhile
        call = with_requests(thread, entry, library, pending)
        if call.pattern == "messages" and pending and not call.messages and version is None:
            _state(sample, _NO_PEER)
        facts = near_misses(library, pending) if call.pattern == "messages" else {}
        # A call with no request, such as a probe or a small send, may be passing through.
        return call, facts, version if any(m.awaited for m in call.messages) else None
    return entry.call, {}, None


def _read_requests(sample: Sample) -> tuple[Library, Requests] | None:
    for library in (sample.process.part(OpenMpi), sample.process.part(Mpich)):
        if library.is_present():
            with contextlib.suppress(UnreadableMemory, ValueError):
                return library, library.requests()
    return None


def _state(sample: Sample, blind_spot: str) -> None:
    if blind_spot not in sample.blind_spots:
        sample.blind_spots.append(blind_spot)


def _kind(call: RankCall) -> str:
    if call.pattern != "messages":
        return "collective"
    awaited = [message for message in call.messages if message.awaited]
    sending = all(m.sending for m in awaited) if awaited else call.operation in SENDS
    return "mpi-send" if sending else "mpi-recv"


def _label(call: RankCall) -> str:
    awaited = [message for message in call.messages if message.awaited]
    if call.pattern != "messages" or not awaited:
        on_group = call.group and call.pattern != "messages"
        return f"{call.operation} on {call.group}" if on_group else call.operation
    parts = [_describe(message) for message in awaited[:2]]
    if len(awaited) > 2:
        parts.append(f"{len(awaited) - 2} more")
    return f"{call.operation} {(' and ' if call.needs_all else ' or ').join(parts)}"


def _describe(message: Message) -> str:
    peer = "any rank" if message.peer is None else f"rank {message.peer}"
    if message.sending and message.tag is None:
        return f"to {peer}"
    if message.tag is None:
        tag = "any tag"
    else:
        tag = f"tag {message.tag}" if message.tag >= 0 else "part of a collective"
    return f"{'to' if message.sending else 'from'} {peer} ({tag})"
