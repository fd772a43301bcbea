"""What a process's state says about its part in a parallel job. Ranks are those of the world."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

# A set of ranks as (first, count, step) runs, so that a world of any size takes three numbers.
Runs = tuple[tuple[int, int, int], ...]

UNKNOWN_OPERATION = "a collective"
DEFAULT_GROUP = "0"
MAX_RANKS = 1 << 18  # sizes come from traces and dumps, which may be corrupt
_KEPT_BEFORE = 8
_KEPT_FROM = 24


class _RankFact(Struct, frozen=True, omit_defaults=True, gc=False):
    """As `Fact`, whose module needs these types."""


class Message(_RankFact, frozen=True):
    """A send or a receive that has been posted and has not completed."""

    sending: bool
    context: int  # the communicator's id
    peer: int | None = None  # None: any
    tag: int | None = None  # None: any. Negative in the messages that make up a collective
    awaited: bool = False  # the thread's call may be waiting for this one


class Meeting(_RankFact, frozen=True):
    """Where a rank, or a node's launcher, has been told to find the others."""

    size: int
    place: int | None = None  # its rank, or its node's
    host: str | None = None
    port: int | None = None
    path: str | None = None  # of a file, in place of an address
    run: int | None = None  # a digest of the id that tells jobs apart at one address
    of_nodes: bool = False
    serves: bool = False  # it listens on that port
    connected: bool = True
    joined: int | None = None  # how many have, where it can tell


class RankCall(_RankFact, frozen=True):
    """A call that only other ranks can complete."""

    library: str  # "MPI", "gloo", "NCCL" or "torch"
    operation: str  # "MPI_Allreduce", "all_reduce"
    pattern: Literal[
        "everyone",  # no member returns before all have called it
        "rooted",  # some members may return before others have called it
        "messages",  # point to point
        "setup",  # the ranks find each other
        "finalize",  # this rank will communicate no more
    ]
    group: str | None = None  # equal in all the members
    members: Runs = ()  # empty if unknown
    messages: tuple[Message, ...] = ()  # all that the process has pending, or none if unknown
    needs_all: bool = False  # every awaited message, not just one of them
    counted: bool = False  # the wait's version is sure to change when a message moves
    in_flight: bool = False  # the process has bytes that the network has yet to deliver
    meeting: Meeting | None = None


Shapes = tuple[tuple[int, ...], ...]  # one for each tensor


class Operation(_RankFact, frozen=True):
    """A collective, a send or a receive, as a library logged it."""

    number: int  # from 1, in its group; sends and receives are counted apart
    name: str  # without the backend: "all_reduce", "_all_gather_base", "send", "recv"
    done: bool = False
    order: int | None = None  # rises with each operation of the process, across its groups
    shapes: Shapes | None = None  # of the inputs; ((n,),) where only their size is known
    output_shapes: Shapes | None = None
    dtypes: tuple[str, ...] = ()  # of the inputs
    transfer: bool = False  # a send, a receive or a batch of them
    peer: int | None = None  # of a transfer
    thread: str | None = None  # equal in the operations that one thread enqueued
    site: tuple[tuple[str, str, int], ...] = ()  # function, file and line, innermost first
    timeout: float | None = None  # seconds


class Group(_RankFact, frozen=True):
    """One rank's view of a process group or a communicator that numbers its collectives."""

    name: str  # equal in all the members
    size: int  # 0 if unknown
    entered: int  # how many this rank has begun
    outstanding: tuple[str, ...] = ()  # the last so many have not completed; oldest first
    library: str = "gloo"  # or "NCCL", "MPI", or another backend of PyTorch
    members: Runs = ()  # empty if unknown
    description: str | None = None  # "default_pg", "TENSOR_MODEL_PARALLEL_GROUP"
    completed: int | None = None  # all up to this one are done
    recent: tuple[Operation, ...] = ()  # oldest first, as `worth_keeping` chooses them
    counts: dict[str, int] = {}  # by operation, where only these are known: NCCL's own counters
    place: int | None = None  # its rank within the group


class RankState(_RankFact, frozen=True):
    """Where a process stands in a launch."""

    launch: str
    rank: int
    size: int
    local_size: int | None = None  # how many ranks its launcher started on this node
    # A wrapper starts the rank, and a helper was started by it: both inherit its variables.
    role: Literal["rank", "wrapper", "helper"] = "rank"
    groups: tuple[Group, ...] = ()
    one_caller: bool = False  # MPI was told that no two threads will call it at once
    exchanges: int | None = None  # changes when its MPI messages move


def to_runs(ranks: Iterable[int]) -> Runs:
    runs: list[tuple[int, int, int]] = []
    for rank in sorted(set(ranks)):
        first, count, step = runs[-1] if runs else (0, 0, 0)
        if count == 1:
            runs[-1] = (first, 2, rank - first)
        elif count and rank == first + count * step:
            runs[-1] = (first, count + 1, step)
        else:
            runs.append((rank, 1, 1))
    return tuple(runs)


def worth_keeping(done: Sequence[bool]) -> list[int]:
    """Positions in one group's log: those around the first that is not done, and the last few."""
    count = len(done)
    first = next((position for position in range(count) if not done[position]), count)
    stop = min(count, first + _KEPT_FROM)
    return [
        *range(max(0, first - _KEPT_BEFORE), stop),
        *range(max(stop, count - _KEPT_BEFORE), count),
    ]


def group_label(group: Group) -> str:
    if group.name == DEFAULT_GROUP:
        return "the default group"
    described = group.description not in (None, "", "undefined")
    return f"group {group.name}" + (f" ({group.description})" if described else "")


def operation_label(group: Group, operation: Operation) -> str:
    """As in "all_reduce #12 of the default group" and "recv from rank 3 in group 7"."""
    if not operation.transfer:
        return f"{operation.name} #{operation.number} of {group_label(group)}"
    way = "to" if operation.name == "send" else "from"
    peer = "" if operation.peer is None else f" {way} rank {operation.peer}"
    return f"{operation.name}{peer} in {group_label(group)}"
