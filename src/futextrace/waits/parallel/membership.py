"""A process's part in a parallel job, which matters most when it is not in a collective."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from futextrace.model.ranks import RankState
from futextrace.model.state import Claim
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.cuda.communicators import with_communicators
from futextrace.waits.mpi.blocking_calls import count_exchanges
from futextrace.waits.mpi.open_mpi import OpenMpi
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import Sample
from futextrace.waits.torch.groups import place_in_world, torch_groups


def _launched_as(process: Process) -> RankState | None:
    return process.target.rank(process.pid)


def read_claims(sample: Sample) -> Iterator[Claim]:
    state = sample.process.part(_launched_as)
    if place := place_in_world(sample):
        state = _corrected(state, *place)
    calls = (thread.wait.call for thread in sample.threads if thread.wait and thread.wait.call)
    for meeting in (call.meeting for call in calls if call.meeting and not call.meeting.of_nodes):
        if state is None and meeting.place is not None:
            state = _corrected(None, meeting.place, meeting.size)
    if state and (groups := torch_groups(sample)):
        state = replace(state, role="rank", groups=(*state.groups, *groups))
    in_mpi = any(t.wait and t.wait.call and t.wait.call.library == "MPI" for t in sample.threads)
    if in_mpi:
        library = sample.process.part(OpenMpi)
        with contextlib.suppress(UnreadableMemory, ValueError):
            if state is None and (place := library.rank_and_size()):
                state = _corrected(state, *place)
            if state:
                state = replace(state, role="rank", one_caller=library.one_caller())
    if state and (exchanges := count_exchanges(sample)) is not None:
        state = replace(state, exchanges=exchanges)
    state = with_communicators(sample, state)
    if state:
        yield Claim("rank", held=False, rank=state)


def _corrected(state: RankState | None, rank: int, size: int) -> RankState:
    """The library knows best: torch.multiprocessing numbers its ranks after they have started."""
    if state and (state.rank, state.size) == (rank, size):
        return state
    return RankState(f"{state.launch if state else ''}/{size}", rank, size)


RUNTIME = Runtime("launcher", Level.PARALLEL, claims=read_claims)
