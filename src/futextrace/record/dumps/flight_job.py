"""Puts the Flight Recorder dumps of a job together: whose each is, and what it leaves unsaid."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from futextrace.model.events import RankDump
from futextrace.model.ranks import DEFAULT_GROUP, Group, Runs
from futextrace.record.dumps.file_ranks import ranks_of
from futextrace.record.dumps.flight_file import FlightFile
from futextrace.record.dumps.flight_worker import read_all
from futextrace.record.dumps.recording import Reading

_UNNAMED = ""  # gloo lists its newest group before that has a name, and without its real ranks
_RECORDER_OFF = (
    "is a dump with nothing in it: the Flight Recorder was off, or no collective had run; "
    "set TORCH_NCCL_TRACE_BUFFER_SIZE=2000"
)


def read(paths: Sequence[str]) -> Reading:
    reading = Reading()
    files: dict[str, FlightFile] = {}
    for path, result in zip(paths, read_all(paths), strict=True):
        if isinstance(result, str):
            reading.refused.append((path, result))
        else:
            files[path] = result
    if not any(file.groups or file.status or file.listed for file in files.values()):
        reading.refused += ((path, _RECORDER_OFF) for path in files)
        return reading
    by_rank = _newest_of_each_rank(_by_rank(files, reading), files, reading)
    if not by_rank:
        return reading
    used = [files[path] for own in by_rank.values() for path in own]
    size = _world_size(used, max(by_rank))
    if size is None:
        reading.doubts.append(
            f"the dumps do not say how many ranks the job had, so any above {max(by_rank)} "
            "would not be missed"
        )
    if not any(file.groups for file in used) and any(map(_has_pending, used)):
        reading.doubts.append(
            "operations were pending, but the dumps were taken without their entries "
            "(includeCollectives=False), so the ranks cannot be compared"
        )
    job = _Job(used, size)
    for rank, own in sorted(by_rank.items()):
        groups = tuple(group for path in own for group in job.groups_of(rank, files[path]))
        reading.ranks.append(
            RankDump(0.0, "flight-recorder", os.path.basename(own[0]), rank, size, groups)
        )
    reading.written = max(file.written for file in used)
    return reading


def _by_rank(files: Mapping[str, FlightFile], reading: Reading) -> dict[int, list[str]]:
    paths = list(files)

    def could_be(at: int, rank: int) -> bool:
        listed = files[paths[at]].listed
        own = (group.members for name, group in listed.items() if name != _UNNAMED)
        return all(_has(members, rank) for members in own if members)

    ranks, other = ranks_of([os.path.abspath(path) for path in paths], could_be)
    by_rank = defaultdict(list)
    remedy = "name each dump after its rank in the job, as in trace_3"
    for at, (path, rank) in enumerate(zip(paths, ranks, strict=True)):
        if rank is None:
            reading.refused.append((path, f"has no rank in its name; {remedy}"))
        elif not could_be(at, rank):
            reason = f"is not of rank {rank}, which is missing from its groups; {remedy}"
            reading.refused.append((path, reason))
        else:
            by_rank[rank].append(path)
    if other:
        at = next(at for at, rank in enumerate(ranks) if rank != other[at])
        reading.doubts.append(
            f"two numbers in the dumps' names could be the rank: {os.path.basename(paths[at])} "
            f"was taken for rank {ranks[at]}, not {other[at]}; if that is wrong, {remedy}"
        )
    return by_rank


def _newest_of_each_rank(
    by_rank: Mapping[int, list[str]], files: Mapping[str, FlightFile], reading: Reading
) -> dict[int, list[str]]:
    """A process has one recorder for gloo and one for its devices, and each may dump many times."""

    def merit(path: str) -> tuple[float, int, bool]:
        file = files[path]
        progress = sum(status.last_completed_collective for status in file.status.values())
        has_sites = any(each.site for group in file.groups for each in group.recent)
        return file.written, progress, has_sites

    chosen = {}
    older = []
    for rank, paths in by_rank.items():
        newest: dict[bool, str] = {}
        for path in sorted(paths, key=merit, reverse=True):
            kept = newest.setdefault(_is_of_gloo(files[path]), path)
            if merit(kept)[:2] != merit(path)[:2]:
                older.append((path, kept, rank))
        chosen[rank] = list(newest.values())
    if older:
        path, kept, rank = older[0]
        more = f", and likewise {len(older) - 1:,} more" if len(older) > 1 else ""
        reading.doubts.append(
            f"{path} was left out for {kept}, a later dump of rank {rank}{more}; "
            "dumps of different runs do not match, so give only those of one"
        )
    return chosen


def _is_of_gloo(file: FlightFile) -> bool:
    return _UNNAMED in file.listed or any(group.library == "gloo" for group in file.groups)


def _has_pending(file: FlightFile) -> bool:
    return any(
        status.last_enqueued_collective > status.last_completed_collective
        for status in file.status.values()
    )


def _world_size(files: Sequence[FlightFile], highest: int) -> int | None:
    """Exact where the default group is listed. Otherwise the least that the listings allow."""
    runs = (run for file in files for group in file.listed.values() for run in group.members)
    size = max((first + (count - 1) * step + 1 for first, count, step in runs), default=0)
    return size if size > highest else None


class _Job:
    """What all the dumps say about each group, for the ranks that have no entry of it."""

    def __init__(self, files: Sequence[FlightFile], size: int | None) -> None:
        self._groups: dict[tuple[bool, str], Group] = {}  # the view of the rank that got furthest
        self._with_transfers = {name for file in files for name in file.with_transfers}
        for file in files:
            is_gloo = _is_of_gloo(file)
            for group in file.groups:
                known = self._groups.get((is_gloo, group.name))
                if known is None or group.entered > known.entered:
                    self._groups[is_gloo, group.name] = group
        self._world = ((0, size, 1),) if size else ()
        self._default_is_first = any(file.ids.get(DEFAULT_GROUP) == 0 for file in files)
        self._of_rank: dict[tuple[bool, int], list[Group]] = defaultdict(list)
        ranks = range(size or 0)
        for (is_gloo, _), group in self._groups.items():
            for first, count, step in self._with_members(group).members:
                for rank in ranks[first : first + count * step : step]:
                    self._of_rank[is_gloo, rank].append(group)

    def groups_of(self, rank: int, file: FlightFile) -> Iterator[Group]:
        yield from map(self._with_members, file.groups)
        logged = {group.name for group in file.groups}
        ids = self._ids(file)
        for known in self._of_rank.get((_is_of_gloo(file), rank), ()):
            if known.name not in logged and (counts := self._counts(known, file, ids)):
                known = self._with_members(known)
                yield replace(known, entered=counts[0], completed=counts[1], recent=())

    def _with_members(self, group: Group) -> Group:
        if group.members or group.name != DEFAULT_GROUP or not self._world:
            return group
        return replace(group, members=self._world, size=self._world[0][1])

    def _counts(
        self, known: Group, file: FlightFile, ids: Mapping[str, int]
    ) -> tuple[int, int] | None:
        """Collectives entered and completed, in a group whose entries are not in the dump."""
        if file.whole:
            return 0, 0
        is_first = known.name == DEFAULT_GROUP and self._default_is_first
        status = file.status.get(0 if is_first else ids.get(known.name, -1))
        if status is None or known.name in self._with_transfers:
            return None
        entered = max(status.last_enqueued_collective, 0)
        # A larger number may well count sends, which the other ranks had no part in.
        if entered > known.entered:
            return None
        return entered, min(max(status.last_completed_collective, 0), entered)

    @staticmethod
    def _ids(file: FlightFile) -> Mapping[str, int]:
        """Groups' names and a rank's ids for them both count up, so two full lists pair off."""
        if len(file.listed) != len(file.status) or not all(map(str.isdecimal, file.listed)):
            return {}
        ids = dict(zip(sorted(file.listed, key=int), sorted(file.status), strict=True))
        return ids if file.ids.items() <= ids.items() else {}


def _has(members: Runs, rank: int) -> bool:
    return any(rank in range(first, first + count * step, step) for first, count, step in members)
