"""The process groups that torch.distributed has registered in Python, and their members.

gloo's groups do not tell the Flight Recorder their members, and a recorder never forgets a group.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from futextrace.model.ranks import Runs, to_runs
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.process import Process
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.sample import Sample

# In a c10d::ProcessGroup, after the reference counts, which used to be wider, and the store.
_RANK_OFFSETS = (24, 32)


class Registered(NamedTuple):
    size: int
    place: int | None  # this process's rank within it
    ranks: Sequence[int]  # of the world, in the group's own order; empty if unknown
    members: Runs


def registered_groups(sample: Sample) -> dict[str, Registered]:
    """By name. Empty also where Python cannot be read."""
    interpreter = interpreter_of(sample)
    if interpreter is None:
        return {}
    known = sample.process.part(_Known)
    if not all(known.tables):
        module = interpreter.module("torch.distributed.distributed_c10d")
        known.tables = module.attr("_pg_names").address, module.attr("_pg_group_ranks").address
    names, ranks = (Object(interpreter.heap, address) for address in known.tables)
    tables = {group.address: table for group, table in ranks.entries()}
    found = {}
    for group, name in names.entries():
        if (text := name.as_str()) and (table := tables.get(group.address)):
            key = text, group.address, table.address
            found[key] = known.groups.get(key) or _read(group, table)
    known.groups = found
    return {name: group for (name, _, _), group in found.items()}


class _Known:
    """Neither the tables nor a group's members are ever replaced."""

    def __init__(self, process: Process) -> None:
        self.tables = 0, 0
        self.groups: dict[tuple[str, int, int], Registered] = {}


def _read(group: Object, table: Object) -> Registered:
    size = table.length() or 0
    numbers = [rank.as_int() for rank, _ in table.entries()]
    ranks: Sequence[int] = [rank for rank in numbers if rank is not None and 0 <= rank < 1 << 24]
    if len(ranks) != size:  # a dict is read only so far, and only the world is that large
        ranks = range(size) if ranks and ranks[-1] == len(ranks) - 1 and size < 1 << 24 else ()
    return Registered(size, _place(group, size), ranks, to_runs(ranks))


def _place(group: Object, size: int) -> int | None:
    """pybind11 keeps the C++ object's address first."""
    for offset in _RANK_OFFSETS:
        place, count = struct.unpack("<ii", group.heap.read(group.word(0) + offset, 8))
        if 0 <= place < count == size:
            return int(place)
    return None
