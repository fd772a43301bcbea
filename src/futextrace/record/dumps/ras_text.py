"""Reads the text report of NCCL's RAS subsystem, from 2.24 on.

It describes only communicators that have a fault, and in those names only the ranks that are in a
small minority. The others are what remains, if a single count is left for them.
"""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from futextrace.model.events import RankDump
from futextrace.model.ranks import MAX_RANKS, Group
from futextrace.record.dumps.ras import Trouble, operation_name, unsettled_doubt
from futextrace.record.dumps.recording import Reading, Unreadable

_N = r"([0-9]{1,18})"
_START = re.compile(r"Job summary\b")
_TABLE = re.compile(r"in group +per comm +per node +per comm +in group")
_TOTAL = re.compile(r"\(total\) +\(total\)[^\n]{0,20}\n[^\n]{0,200}?\b([0-9]{1,7}) *$", re.M)
_ROW = re.compile(rf"\b{_N} +[0-9]+ +[0-9]+ +[0-9-]+ +{_N} +[0-9]+ +[A-Z]+ +[A-Z,]+$")
_SECTION = re.compile(rf"#{_N}-[0-9]+ \(([0-9a-f]{{1,16}})\) (INCOMPLETE|ERROR|MISMATCH)")
_FAULT = re.compile(r"  (?:MISMATCH|INCOMPLETE|ERROR)")
_DIFFERENT = re.compile(r"have different (?:(\w{1,32}) operation counts|status)")
_LAUNCHED = rf"(?:launched up to operation {_N}|not launched any operations)"
_MANY = re.compile(rf"\b{_N} ranks have {_LAUNCHED}")
_ONE = re.compile(rf"Rank {_N} (?:has {_LAUNCHED} |(reported|has status) [^\n]{{0,80}}? )?--")
_MISSING = re.compile(r"The missing ranks?: ([0-9][0-9, ]{0,2000})")
_ABSENT = re.compile(rf"Missing communicator data from {_N} rank")
_PROCESS = re.compile(rf"[Pp]rocess {_N} on node (\S{{1,64}})")
_LINE_LENGTH = 2400
_MOST_READ = 16  # communicators of the whole job
_REMEDY = "`ncclras -f json` (NCCL 2.28.7 on) lists every rank"


class _Count(Struct):
    value: int
    ranks: int  # how many have it
    named: list[int] = []


class _Communicator(Struct):
    name: str
    size: int
    counts: dict[str, list[_Count]] = {}
    troubles: dict[int, Trouble] = {}
    absent: int = 0
    unsettled: bool = False  # its ranks differ in status, as while it is set up or torn down
    processes: dict[int, tuple[str, str]] = {}  # pid and node

    @property
    def has_fault(self) -> bool:
        return bool(self.counts or self.troubles or self.absent)


def read(path: str, text: str) -> Reading | None:
    """Of several reports the last counts."""
    tables = [found.start() for found in _TABLE.finditer(text)]
    if not tables:
        return None
    previous = tables[-2] if len(tables) > 1 else 0
    totals = _TOTAL.findall(text, previous, tables[-1])
    sizes, communicators = _parse(text[tables[-1] :].splitlines())
    size = max([*map(int, totals[-1:]), *sizes], default=0)
    if not 0 < size <= MAX_RANKS:
        raise Unreadable("is RAS output that is cut off or damaged")
    faulty = [each for each in communicators if each.has_fault]
    unsettled = [each.name for each in communicators if each.unsettled]
    if not faulty and not unsettled and _FAULT.search(text, tables[-1]):
        raise Unreadable("is RAS output that is cut off before it says what is wrong")
    reading = Reading(doubts=[unsettled_doubt(name) for name in unsettled[:1]])
    used = [each for each in faulty if each.size == size]
    if not used and len(faulty) == 1:
        used, size = faulty, faulty[0].size
        reading.doubts.append(
            f"ranks are numbered within communicator {used[0].name}, not within the job"
            f"{_outliers(used)}; {_REMEDY}"
        )
    elif others := [each for each in faulty if each.size != size]:
        what = f"faults in communicators whose members it does not list{_outliers(others)}"
        if not used:
            raise Unreadable(f"has {what}; {_REMEDY}")
        reading.doubts.append(f"{path} also has {what}; {_REMEDY}")
    groups: dict[int, list[Group]] = {rank: [] for rank in range(size)}
    told = [each for each in used[:_MOST_READ] if _add(each, groups)]
    if vague := next((each for each in used[:_MOST_READ] if each not in told), None):
        what = f"does not say which ranks of communicator {vague.name} are behind or missing"
        if not told:
            raise Unreadable(f"{what}; `ncclras -v` names more, and {_REMEDY}")
        reading.doubts.append(f"{path} {what}; {_REMEDY}")
    troubles = {rank: trouble for each in told for rank, trouble in each.troubles.items()}
    hosts = {rank: host for each in told for rank, (_, host) in each.processes.items()}
    file = os.path.basename(path)
    reading.ranks = [
        RankDump(0.0, "ras", file, rank, size, tuple(own), hosts.get(rank), troubles.get(rank))
        for rank, own in groups.items()
    ]
    return reading


def _parse(lines: Sequence[str]) -> tuple[list[int], list[_Communicator]]:
    sizes: dict[int, int] = {}
    found: dict[str, _Communicator] = {}
    lost: dict[tuple[str, str], Trouble] = {}
    communicator, section, counts = None, "", None
    for line in (line[:_LINE_LENGTH].rstrip() for line in lines):
        process = _PROCESS.search(line)
        if _START.search(line):
            break  # of a report that was cut off
        if header := _SECTION.search(line):
            new = _Communicator(hex(int(header[2], 16)), sizes.get(int(header[1]), 0))
            communicator, section, counts = found.setdefault(new.name, new), header[3], None
        elif communicator is None:
            if row := _ROW.search(line):
                sizes[int(row[1])] = int(row[2])
            elif line.endswith(("DEAD", "INCOMPLETE")):
                section = line
            elif process:
                lost[process[1], process[2]] = "dead" if section.endswith("DEAD") else "silent"
        elif different := _DIFFERENT.search(line):
            name = different[1] and operation_name(different[1])
            counts = communicator.counts.setdefault(name, []) if name else None
            communicator.unsettled |= not name
        elif absent := _ABSENT.search(line):
            communicator.absent = int(absent[1])
        elif missing := _MISSING.search(line):  # before 2.26, with no process
            kinds = set(lost.values())
            for rank in re.findall(_N, missing[1]):
                communicator.troubles[int(rank)] = "dead" if kinds == {"dead"} else "silent"
        elif counts is not None and (many := _MANY.search(line)):
            counts.append(_Count(int(many[2] or 0), int(many[1])))
        elif one := _ONE.search(line):
            rank = int(one[1])
            if process:
                communicator.processes[rank] = process[1], process[2]
            if section == "INCOMPLETE":
                communicator.troubles[rank] = lost.get(
                    communicator.processes.get(rank, ("", "")), "silent"
                )
            elif section == "ERROR":
                communicator.troubles[rank] = "error"
            elif counts is not None and "launched" in one[0]:
                counts.append(_Count(int(one[2] or 0), 1, [rank]))
            elif counts:
                counts[-1].named.append(rank)
    return list(sizes.values()), [each for each in found.values() if each.size]


def _add(communicator: _Communicator, groups: dict[int, list[Group]]) -> bool:
    """Give each rank its counts. False if they cannot be worked out."""
    absent = {rank for rank, trouble in communicator.troubles.items() if trouble != "error"}
    if len(absent) < communicator.absent:
        return False
    present = [rank for rank in groups if rank not in absent]
    by_rank: dict[int, dict[str, int]] = {rank: {} for rank in present}
    for name, counts in list(communicator.counts.items())[:8]:
        named = {rank: count.value for count in counts for rank in count.named}
        rest = [count for count in counts if len(count.named) < count.ranks]
        unnamed = [rank for rank in present if rank not in named]
        if len(rest) > 1 or len(unnamed) != sum(each.ranks - len(each.named) for each in rest):
            return False
        for rank in present:
            by_rank[rank][name] = named[rank] if rank in named else rest[0].value
    size = len(groups)
    for rank, own in by_rank.items() if communicator.counts else ():
        groups[rank].append(
            Group(
                communicator.name,
                size,
                sum(own.values()),
                library="NCCL",
                members=((0, size, 1),),
                counts={} if "collective" in own else own,  # before 2.26 there is only a total
                place=rank,
            )
        )
    return True


def _outliers(communicators: Sequence[_Communicator]) -> str:
    """The processes that are lost, or behind the rest of a communicator."""

    def odd(communicator: _Communicator) -> Iterator[int]:
        yield from communicator.troubles
        for counts in communicator.counts.values():
            most = max((count.value for count in counts), default=0)
            yield from (rank for count in counts if count.value < most for rank in count.named)

    found = (each.processes.get(rank) for each in communicators for rank in odd(each))
    names = [f"process {pid} on {node}" for pid, node in dict.fromkeys(filter(None, found))]
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f" (behind or lost: {', '.join(names[:3])}{more})" if names else ""
