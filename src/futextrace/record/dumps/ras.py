"""Reads the JSON report of NCCL's RAS subsystem, as `ncclras -f json` prints it.

The format is that of NCCL's src/ras/client_support.cc. RAS knows processes and communicators, but
no ranks of the job: those are taken from a communicator that all the processes belong to.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from futextrace.model.events import RankDump
from futextrace.model.ranks import MAX_RANKS, Group, to_runs
from futextrace.record.dumps.recording import Reading, Unreadable

Trouble = Literal["silent", "dead", "error"]

_START = re.compile(r'\{\s*"(?:nccl_version"[^{}]{0,400}?")?communicators(?:_count)?"')
_MISSING_COMMA = re.compile(r'("nvml_dev": -?[0-9]+)(?=\s+")')  # 2.28.9, in missing_ranks
_FINE = (0, 7)  # ncclSuccess and ncclInProgress
_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])")

_Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
_Name = Annotated[str, Meta(max_length=256)]
_Device = tuple[str, int, int]


class _Status(Struct):
    init_state: int = 0
    async_error: int = 0
    finalize_called: bool = False
    destroy_flag: bool = False
    abort_flag: bool = False
    unresponsive: bool = False
    considered_dead: bool = False


class _Member(Struct):
    rank: _Rank
    host: _Name
    pid: int
    status: _Status
    cuda_dev: int = 0
    nvml_dev: int = 0
    collective_counts: dict[_Name, Annotated[int, Meta(ge=0, lt=1 << 59)]] = {}

    @property
    def device(self) -> _Device:
        return self.host, self.nvml_dev, self.pid

    @property
    def trouble(self) -> Trouble | None:
        status = self.status
        if status.considered_dead or status.unresponsive:
            return "dead" if status.considered_dead else "silent"
        return None if status.init_state in _FINE and status.async_error in _FINE else "error"


class _Communicator(Struct):
    hash: _Name
    size: Annotated[int, Meta(ge=0, le=MAX_RANKS)]
    ranks: list[_Member]
    missing_ranks: list[_Member] = []

    @property
    def everyone(self) -> list[_Member]:
        return [*self.ranks, *self.missing_ranks]


class _Report(Struct):
    communicators: list[_Communicator]


def operation_name(name: str) -> str:
    """As PyTorch spells it: AllReduce is all_reduce."""
    return _WORD.sub("_", name).lower()


def unsettled_doubt(name: str) -> str:
    return f"some ranks of communicator {name} have closed it, or have yet to open it"


def read(path: str, text: str) -> Reading | None:
    """Of several reports the last counts."""
    starts = [found.start() for found in _START.finditer(text)]
    if not starts:
        return None
    reading = Reading()
    try:
        report = _decode(text[starts[-1] :])
    except Unreadable:
        if len(starts) == 1:
            raise
        report = _decode(text[starts[-2] : starts[-1]])
        reading.doubts.append(f"the last report in {path} is cut off, so the one before was read")
    communicators = report.communicators
    if not any(each.everyone for each in communicators):
        raise Unreadable("is RAS output of a job that has no communicator yet")
    ranks = _world_ranks(communicators, reading.doubts)
    groups: dict[int, list[Group]] = defaultdict(list)
    troubles: dict[int, Trouble] = {}
    taken: Counter[str] = Counter()
    unsettled = []
    for each in communicators:
        name = each.hash
        taken[name] += 1
        name += f"-{taken[name]}" if taken[name] > 1 else ""
        members = to_runs(ranks[member.device] for member in each.everyone)
        for member in each.everyone:
            if member.trouble:
                troubles[ranks[member.device]] = member.trouble
        # A rank that answers but is not in it has closed it, or has yet to open it.
        if any(member.trouble is None for member in each.missing_ranks):
            unsettled.append(name)
            members = to_runs(
                ranks[m.device] for m in each.everyone if m.trouble or m.collective_counts
            )
        size = sum(count for _, count, _ in members)
        for member in each.ranks:
            counts = {operation_name(key): n for key, n in member.collective_counts.items() if n}
            groups[ranks[member.device]].append(
                Group(
                    name,
                    size,
                    sum(counts.values()),
                    library="NCCL",
                    members=members,
                    counts=counts,
                    place=member.rank,
                )
            )
    reading.doubts += map(unsettled_doubt, unsettled[:1])
    file, size = os.path.basename(path), max(ranks.values()) + 1
    for (host, _, _), rank in sorted(ranks.items(), key=lambda item: item[1]):
        own = tuple(groups[rank])
        reading.ranks.append(RankDump(0.0, "ras", file, rank, size, own, host, troubles.get(rank)))
    return reading


def _decode(text: str) -> _Report:
    try:
        # Unlike msgspec's, this decoder stops at the end of the report.
        found, _ = json.JSONDecoder().raw_decode(_MISSING_COMMA.sub(r"\1,", text))
        return msgspec.convert(found, _Report)
    except msgspec.ValidationError as error:
        raise Unreadable(f"is not laid out as RAS output ({error})"[:200]) from error
    except (ValueError, RecursionError) as error:
        raise Unreadable("is RAS output that is cut off or damaged") from error


def _world_ranks(communicators: Sequence[_Communicator], doubts: list[str]) -> dict[_Device, int]:
    devices = {member.device for each in communicators for member in each.everyone}
    numberings = Counter(
        frozenset((member.device, member.rank) for member in each.everyone)
        for each in communicators
        if len({m.device for m in each.everyone}) == len({m.rank for m in each.everyone})
        and len(each.everyone) == len(devices) == len({m.device for m in each.everyone})
    )
    if len(numberings) > 1:
        doubts.append("the largest communicators number the ranks differently; the commonest won")
    if numberings:
        return dict(numberings.most_common(1)[0][0])
    doubts.append(
        "no communicator has all the ranks, so they were numbered by node and GPU, "
        "which may not be how the job numbers them"
    )

    def by_address(device: _Device) -> tuple[list[str], int, int]:
        return [part.zfill(4) for part in device[0].split(".")], device[1], device[2]

    return {device: rank for rank, device in enumerate(sorted(devices, key=by_address))}
