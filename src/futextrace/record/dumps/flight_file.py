"""Decodes one dump of PyTorch's Flight Recorder, as a pickle or as JSON.

The format is that of torch/csrc/distributed/c10d/FlightRecorderDetail.hpp. A dump does not say
which rank wrote it. The unpickler trusts the sizes in its input, so this runs in `flight_worker`.
"""

import io
import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile, groupby
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct

from futextrace.model.flight_recorder import (
    BATCH,
    TENSORS_KEPT,
    Entry,
    Site,
    batches_kept,
    call_site,
    description_of,
    library_of,
    operations,
)
from futextrace.model.ranks import MAX_RANKS, Group, Runs, Shapes, to_runs
from futextrace.record.dumps.recording import Unreadable

_OLDEST_FORMAT = (2, 1)  # the first that counts sends and receives apart
_MAX_GROUPS = 4096

_Count = Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]
_Name = Annotated[str, Meta(max_length=256)]
_Sizes = list[Annotated[list[_Count], Meta(max_length=64)]]
_CheckedSite = tuple[tuple[str, str, _Count], ...]


class Status(Struct, frozen=True, gc=False):
    """The number of a group's latest operation, be it a collective, a send or a receive."""

    last_enqueued_collective: _Count = -1
    last_completed_collective: _Count = -1


class Listed(Struct, frozen=True, gc=False):
    """A group in `pg_config`."""

    description: str | None
    members: Runs


class FlightFile(Struct, frozen=True, gc=False):
    groups: tuple[Group, ...]  # those that have entries
    listed: dict[str, Listed]
    status: dict[int, Status]  # by `pg_id`, which counts only this rank's own groups
    ids: dict[str, int]  # the `pg_id` of each of `groups`
    with_transfers: tuple[str, ...]  # the groups that have ever sent or received
    whole: bool  # it has every operation since the process began
    written: float  # the wall time of its last entry; 0 if it has none


class _Config(Struct):
    ranks: str | list[int]
    desc: _Name = ""


class _Header(Struct):
    version: _Name
    pg_config: Annotated[dict[_Name, _Config], Meta(max_length=_MAX_GROUPS)] = {}
    pg_status: Annotated[dict[_Count, Status], Meta(max_length=_MAX_GROUPS)] = {}


class _Entry(Struct):
    process_group: tuple[_Name, _Name]
    collective_seq_id: _Count
    p2p_seq_id: _Count
    profiling_name: _Name
    record_id: _Count | None = None
    pg_id: _Count | None = None
    is_p2p: bool = False
    thread_id: _Name | None = None
    time_created_ns: _Count = 0
    timeout_ms: _Count | None = None
    input_sizes: _Sizes | None = None
    output_sizes: _Sizes | None = None
    input_dtypes: list[_Name] = []
    frames: Any = ()  # there may be hundreds, and only a few are decoded


_Raw = Mapping[str, Any]


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unreadable(f"is a pickle that would run code ({f'{module}.{name}'[:80]})")


def decode(data: bytes) -> FlightFile:
    try:
        return _decode(_load(data))
    except Unreadable:
        raise
    except MemoryError as error:
        raise Unreadable("needs more memory than a Flight Recorder dump may take") from error
    except msgspec.ValidationError as error:
        raise Unreadable(f"is not laid out as a Flight Recorder dump ({error})"[:200]) from error
    except Exception as error:  # pickle documents no list of what bad input raises
        raise Unreadable("is a Flight Recorder dump that is cut off or damaged") from error


def _load(data: bytes) -> Any:
    if data.startswith(pickle.PROTO):
        # A reader that cannot peek is called once for each opcode, which takes three times as long.
        return _DataOnly(io.BufferedReader(io.BytesIO(data), 1 << 17)).load()
    return msgspec.json.decode(data.decode("utf-8-sig"))


def _decode(dump: _Raw) -> FlightFile:
    # Not strict, because JSON has the numbers of `pg_status` as strings.
    header = msgspec.convert(dump, _Header, strict=False)
    if tuple(map(int, header.version.split(".")[:2])) < _OLDEST_FORMAT:
        raise Unreadable(f"is in format {header.version}; 2.1 (torch 2.4) and later are read")
    entries: Sequence[_Raw] = dump.get("entries", ())
    logs: dict[str, list[_Raw]] = {}
    for entry in entries:
        logs.setdefault(entry["process_group"][0], []).append(entry)
    if len(logs) > _MAX_GROUPS:
        raise Unreadable(f"has more than {_MAX_GROUPS:,} process groups")
    ranks = {name: _ranks(config.ranks) for name, config in header.pg_config.items()}
    # gloo never sets the state. Where it is set, an entry that was only retired has failed.
    has_states = any(entry.get("state") == "completed" for entry in entries)
    lasts = {name: _entry(log[-1]) for name, log in logs.items()}
    ids = {name: last.pg_id for name, last in lasts.items() if last.pg_id is not None}
    groups = []
    for name, log in logs.items():
        status = header.pg_status.get(ids.get(name, -1), Status())
        groups.append(_group(log, ranks.get(name, ()), status, has_states))
    last = _entry(entries[-1]) if entries else None
    return FlightFile(
        groups=tuple(groups),
        listed={
            name: Listed(description_of(config.desc), _runs(ranks[name]))
            for name, config in header.pg_config.items()
        },
        status=header.pg_status,
        ids=ids,
        with_transfers=tuple(name for name, entry in lasts.items() if entry.p2p_seq_id > 0),
        whole=(
            last.record_id == len(entries) - 1 and set(header.pg_status) <= set(ids.values())
            if last
            else "pg_status" in dump and not header.pg_status
        ),
        written=last.time_created_ns / 1e9 if last else 0.0,
    )


def _group(log: Sequence[_Raw], ranks: Sequence[int], status: Status, has_states: bool) -> Group:
    last = _entry(log[-1])
    # The entries of a batch share their numbers.
    batches = [list(same) for _, same in groupby(log, _numbers)]
    if has_states:
        done = [batch[-1]["state"] == "completed" for batch in batches]
    else:
        done = [bool(batch[-1].get("retired")) for batch in batches]
        _finish_orphans(batches, done, status)
    transfer = [bool(batch[0].get("is_p2p")) for batch in batches]
    if has_states:
        # One stream runs them in order. Those captured into a CUDA graph are never marked.
        collectives = [at for at, each in enumerate(transfer) if not each]
        for at in dropwhile(lambda at: not done[at], reversed(collectives)):
            done[at] = True
    recent = tuple(
        each
        for at in batches_kept(transfer, done)
        for each in operations(map(_decoded, batches[at]), done[at], ranks)
    )
    pending = (each.number - 1 for each in recent if not each.done and not each.transfer)
    return Group(
        name=last.process_group[0],
        size=len(ranks),
        entered=last.collective_seq_id,
        library=library_of(last.profiling_name),
        members=_runs(ranks),
        description=description_of(last.process_group[1]),
        completed=min(pending, default=last.collective_seq_id),
        recent=recent,
    )


def _numbers(entry: _Raw) -> tuple[int, int]:
    return entry["collective_seq_id"], entry["p2p_seq_id"]


def _finish_orphans(batches: Sequence[Sequence[_Raw]], done: list[bool], status: Status) -> None:
    """A dump of unfinished entries keeps a finished batch, less the entry that says it finished."""
    closed = [batch[-1]["profiling_name"].endswith(f":{BATCH}") for batch in batches]
    if any(closed) or any(len(batch) > 1 for batch in batches):
        for at, batch in enumerate(batches):
            number = _numbers(batch[0])[bool(batch[0].get("is_p2p"))]
            was_followed = at + 1 < len(batches) and len(batch) > 1
            if not closed[at] and (was_followed or number <= status.last_completed_collective):
                done[at] = True


def _decoded(raw: _Raw) -> Entry:
    entry = _entry(raw)
    return Entry(
        title=entry.profiling_name,
        number=entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id,
        transfer=entry.is_p2p,
        order=entry.record_id,
        shapes=_shapes(entry.input_sizes),
        output_shapes=_shapes(entry.output_sizes),
        dtypes=tuple(entry.input_dtypes[:TENSORS_KEPT]),
        thread=entry.thread_id,
        site=_site(entry.frames),
        timeout_ms=entry.timeout_ms,
    )


def _entry(raw: _Raw) -> _Entry:
    return msgspec.convert(raw, _Entry)


def _shapes(sizes: Sequence[Sequence[int]] | None) -> Shapes | None:
    return None if sizes is None else tuple(map(tuple, sizes[:TENSORS_KEPT]))


def _site(frames: Sequence[_Raw]) -> Site:
    site = call_site((frame["name"], frame["filename"], frame["line"]) for frame in frames)
    return msgspec.convert(site, _CheckedSite)


def _ranks(listed: str | list[int]) -> tuple[int, ...]:
    """In the group's own order."""
    ranks = tuple(
        msgspec.json.decode(listed, type=list[int]) if isinstance(listed, str) else listed
    )
    if ranks and not 0 <= min(ranks) <= max(ranks) < MAX_RANKS:
        raise Unreadable(f"names a rank outside 0 to {MAX_RANKS - 1:,}")
    return ranks


_runs = lru_cache(64)(to_runs)  # every dump lists the world again
