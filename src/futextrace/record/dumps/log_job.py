"""Puts the watchdog's messages together into each rank's groups.

A message tells less than a dump. It may lack the rank in the job or the group's name, and it never
lists the group's members, so these are worked out from the other ranks' messages.
"""

import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import replace

from futextrace.model.events import RankDump
from futextrace.model.ranks import (
    DEFAULT_GROUP,
    MAX_RANKS,
    UNKNOWN_OPERATION,
    Group,
    Operation,
    Runs,
)
from futextrace.record.dumps.log_lines import (
    YEAR,
    Line,
    Work,
    lines_of,
    raised_by,
    ranks_seen,
    size_stated,
    stacks_of,
)
from futextrace.record.dumps.recording import Reading

K = TypeVar("K")
V = TypeVar("V")

_NO_NAME = "unnamed"
_MAX_LINES = 500_000
_QUEUE_LENGTH = 64  # operations behind one that timed out, which then time out too
# As the Flight Recorder spells them.
_NAMES = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "_ALLGATHER_BASE": "_all_gather_base",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all",
    "RECVANYSOURCE": "recv",
    "UNKNOWN": UNKNOWN_OPERATION,
}
# A batch is most often of sends and receives, and then its number is the rank's own.
_TRANSFERS = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")


class Logs:
    """The logs of one job: one for all its ranks, or one for each node or rank."""

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._seen = self._stated = 0
        self._raised: dict[int, tuple[str, str]] = {}  # by rank: its file and its exception
        self._reading = Reading()

    def add(self, path: str, text: str) -> bool:
        """Whether it has a message of the watchdog."""
        self._seen = max(self._seen, ranks_seen(text))
        self._stated = max(self._stated, size_stated(text))
        self._raised |= {n: (path, name) for n, name in raised_by(text).items() if n < MAX_RANKS}
        lines = [
            each for each in lines_of(text, path) if max(each.rank or 0, each.place) < MAX_RANKS
        ]
        if len(self._lines) + len(lines) > _MAX_LINES:
            reason = f"brings the watchdog's messages to more than {_MAX_LINES:,}"
            self._reading.refused.append((path, reason))
            return True
        timeouts = _grouped((each.rank, each) for each in lines if each.work and not each.repeated)
        for position, rank, site in stacks_of(text) if lines else ():
            own = timeouts.get(rank, [])
            if before := bisect(own, position, key=lambda each: each.position):
                own[before - 1].site = site
        self._lines += lines
        return bool(lines)

    def reading(self) -> Reading:
        reading = self._reading
        lines = _last_attempt(self._lines)
        if earlier := len(self._lines) - len(lines):
            reading.doubts.append(
                f"the logs hold more than one attempt of the job; {earlier:,} of the watchdog's "
                "messages came before the last and were left out"
            )
        _name_groups(lines)
        by_rank = _grouped(_with_ranks(lines, reading.doubts))
        highest = max(by_rank, default=0)
        size = max(n for n in (highest + 1, self._seen, self._stated) if n <= MAX_RANKS)
        views: dict[str, dict[int, list[Line]]] = defaultdict(dict)
        for rank, own in by_rank.items():
            for name, said in _grouped((each.group or _NO_NAME, each) for each in own).items():
                views[name][rank] = said
        groups: dict[int, list[Group]] = defaultdict(list)
        orders = _orders(lines)
        for name, of_ranks in views.items():
            for part, members in _told_apart(name, of_ranks, reading.doubts).items():
                for rank, group in _groups(part, members, size, orders):
                    groups[rank].append(group)
        size = max([size, *(group.size for own in groups.values() for group in own)])
        told = size if size == self._stated or size > highest + 1 else None
        if by_rank and told is None:
            reading.doubts.append(
                f"the logs do not say how many ranks the job had, so a silent one above {highest} "
                "would not be missed"
            )
        for rank, own in sorted(by_rank.items()):
            file, own_groups = os.path.basename(own[-1].file), tuple(groups[rank])
            timed_out = any(each.failed is not None for each in own)
            dump = RankDump(0.0, "log", file, rank, told, own_groups)
            reading.ranks.append(replace(dump, trouble="timeout") if timed_out else dump)
        # An exception has no time, so with several attempts it may be an earlier one's.
        for rank, (path, name) in sorted(self._raised.items()) if by_rank and not earlier else ():
            if rank not in by_rank:
                file = os.path.basename(path)
                reading.ranks.append(
                    RankDump(0.0, "log", file, rank, told, (), None, "error", name)
                )
        return reading


def _last_attempt(lines: Sequence[Line]) -> list[Line]:
    """A timeout ends its process, so a rank that begins an operation after one was restarted."""
    times = [each.time for each in lines if each.time is not None]
    if times and max(times) - min(times) > YEAR * 3 / 4:
        for each in lines:
            if each.time is not None and each.time < YEAR / 2:
                each.time += YEAR
    timed = sorted((each for each in lines if each.time is not None), key=lambda e: e.time or 0)
    first_seen: dict[int, float] = {}
    restart = -1.0
    for each in timed:
        if each.rank is not None and each.time is not None:
            began = each.time - each.work.ran if each.work and not each.repeated else -1.0
            if began > first_seen.setdefault(each.rank, each.time):
                restart, first_seen[each.rank] = max(restart, began), each.time
    kept = []
    for own in _grouped((each.file, each) for each in lines).values():
        if any(each.time is not None for each in own):
            time = restart
            for each in own:  # a message without a time goes with the one before it
                time = time if each.time is None else each.time
                kept += [each] if time >= restart else []
        else:
            kept += own[_last_restart(own) :]
    return kept


def _last_restart(lines: Sequence[Line]) -> int:
    """Without times: the longest stretch of other text between two timeouts of one rank."""
    start = 0
    latest: dict[tuple[int | None, int], tuple[int, Work]] = {}
    for at, each in enumerate(lines):
        if each.work is None or each.repeated:
            continue
        before, work = latest.get((each.rank, each.place), (-1, each.work))
        is_queued = 0 < each.work.number - work.number <= _QUEUE_LENGTH
        if before >= start and work != each.work and not is_queued:
            gaps = range(before + 1, at + 1)
            start = max(gaps, key=lambda n: (lines[n].position - lines[n - 1].position, n))
        latest[each.rank, each.place] = at, each.work
    return start


def _name_groups(lines: Sequence[Line]) -> None:
    """A timeout's message seldom names the group, but the messages that follow it do."""
    first_hand = {(e.file, e.place, e.work): e for e in lines if e.work and not e.repeated}
    for each in lines:
        if (
            each.work
            and each.repeated
            and (original := first_hand.get((each.file, each.place, each.work)))
        ):
            each.rank = original.rank
    named = {(each.rank, each.place, each.failed): each for each in lines if each.group}
    for each in lines:
        if not each.group and (twin := named.get((each.rank, each.place, each.failed))):
            each.group, each.description = twin.group, twin.description
    # Ranks that were ended before they could say more.
    sharing = _grouped((each.failed, each) for each in named.values() if each.failed is not None)
    only = {n: own[0] for n, own in sharing.items() if len({each.group for each in own}) == 1}
    for each in lines:
        if not each.group and each.failed is not None and (twin := only.get(each.failed)):
            each.group, each.description = twin.group, twin.description


def _with_ranks(lines: Sequence[Line], doubts: list[str]) -> Iterable[tuple[int, Line]]:
    known = {(each.group, each.place): each.rank for each in lines if each.rank is not None}
    # Where every rank that says both has the same number in the group, so have the others.
    shifted = {group for (group, place), rank in known.items() if rank != place}
    guessed = dropped = False
    for each in lines:
        rank = each.rank if each.rank is not None else known.get((each.group, each.place))
        if rank is None and each.group in shifted:
            dropped = True
            continue
        guessed |= rank is None and each.group != DEFAULT_GROUP and not known
        yield (each.place if rank is None else rank), each
    if guessed:
        doubts.append(
            "the log's lines have no [rankN] prefix, so the ranks are those within the group "
            "that timed out, which may not be the whole job"
        )
    if dropped:
        doubts.append("some of the watchdog's messages have no [rankN] prefix, and were left out")


_Members = Mapping[int, Sequence[Line]]  # by rank, its messages about one group


def _told_apart(name: str, members: _Members, doubts: list[str]) -> Mapping[str, _Members]:
    """Before torch 2.4, sibling groups have the same name in a log, or none."""
    places = {rank: own[0].place for rank, own in members.items()}
    if len(set(places.values())) == len(places):
        return {name: members}
    width = max(places.values()) + 1
    if any((rank - place) % width for rank, place in places.items()):
        doubts.append(
            f"several groups are {name if name == _NO_NAME else 'called ' + name} in the log, "
            "so their ranks were not compared; Flight Recorder dumps tell them apart"
        )
        return {}
    blocks = _grouped((f"{name} from rank {rank - place}", rank) for rank, place in places.items())
    return {part: {rank: members[rank] for rank in ranks} for part, ranks in blocks.items()}


def _groups(
    name: str, members: _Members, world: int, orders: Mapping[int, int]
) -> Iterable[tuple[int, Group]]:
    works = [each.work for own in members.values() for each in own if each.work]
    runs, size = _members(name, members, works, world)
    has_transfers = any(work.name in _TRANSFERS for work in works)
    for rank, own in members.items():
        timeouts = {each.work.number: each for each in reversed(own) if each.work}
        recent = tuple(
            _operation(each.work, each, orders[id(each)])
            for _, each in sorted(timeouts.items())[:_QUEUE_LENGTH]
            if each.work
        )
        failed = [each.number for each in recent if not each.transfer]
        entered, completed = max(failed, default=0), min(failed, default=1) - 1
        # The counters show the number of the latest operation, even if that was a send.
        counters = next((each for each in reversed(own) if not each.work), None)
        if counters and not has_transfers:
            failed += (each.failed for each in own if each.failed)
            entered = max([counters.enqueued, *failed])
            completed = min([counters.completed, entered, *(number - 1 for number in failed)])
        elif not recent:
            continue
        yield (
            rank,
            Group(
                name,
                size,
                entered,
                library="NCCL",
                members=runs,
                description=next(filter(None, (each.description for each in own)), None),
                completed=max(completed, 0),
                recent=recent,
                place=own[0].place,
            ),
        )


def _members(name: str, members: _Members, works: Sequence[Work], world: int) -> tuple[Runs, int]:
    """Frameworks space a group's ranks evenly, so those that spoke give away those that did not."""
    places = sorted((own[0].place, rank) for rank, own in members.items())
    sizes = {size for work in works if (size := _size_from_tensors(work))}
    size = sizes.pop() if len(sizes) == 1 else 0
    size = size if places[-1][0] < size <= MAX_RANKS else 0
    is_unshifted = all(place == rank for place, rank in places)
    # A group of more than half of the ranks is not one of several alike.
    if is_unshifted and (name == DEFAULT_GROUP or (not size and places[-1][0] >= world / 2)):
        size = max(size, world)
        return ((0, size, 1),), size
    steps = {(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(places)}
    step = int(steps.pop()) if len(steps) == 1 and min(steps).is_integer() else 0
    first, count = places[0][1] - places[0][0] * step, size or places[-1][0] + 1
    fits = step > 0 and first >= 0 and first + (count - 1) * step < MAX_RANKS
    return ((first, count, step),) if fits and (size or count > len(places)) else (), size


def _size_from_tensors(work: Work) -> int:
    if work.name not in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"):
        return 0
    part, whole = sorted((work.inputs or 0, work.outputs or 0))
    return whole // part if part and not whole % part else 0


def _orders(lines: Sequence[Line]) -> dict[int, int]:
    """By when each operation began, which groups with different timeouts report out of turn."""

    def began(line: Line) -> tuple[float, int]:
        return (line.time - line.work.ran if line.time and line.work else 0), line.position

    return {id(each): order for order, each in enumerate(sorted(lines, key=began))}


def _operation(work: Work, line: Line, order: int) -> Operation:
    return Operation(
        work.number,
        _NAMES.get(work.name, work.name.lower()),
        order=order,
        shapes=None if work.inputs is None else ((work.inputs,),),
        output_shapes=None if work.outputs is None else ((work.outputs,),),
        transfer=work.name in _TRANSFERS,
        site=line.site,
        timeout=work.timeout,
    )


def _grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    table: dict[K, list[V]] = {}
    for key, value in pairs:
        table.setdefault(key, []).append(value)
    return table
