"""Finds the rank in the names of dumps, which may also hold a job id, a host number or a pid."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from futextrace.model.ranks import MAX_RANKS

_NUMBER = re.compile(r"[0-9]+")
_LABELLED = re.compile(r"(?<!local)(?<!local[_-])(?<!node)(?<!node[_-])rank[_=.-]?([0-9]+)", re.I)

_Column = tuple[int | None, ...]  # one number from each path


class FileRanks(NamedTuple):
    ranks: _Column  # None where a path has no such number
    other: _Column | None  # another reading that fits as well


class _Merit(NamedTuple):
    fitting: int  # how many different ranks it gives to files that could be theirs
    numbered: int
    labelled: bool
    compact: bool  # its numbers are not far larger than their count, as pids and job ids are


def ranks_of(paths: Sequence[str], could_be: Callable[[int, int], bool]) -> FileRanks:
    """`could_be(position, rank)` says whether a file's content allows that rank."""
    merits: dict[_Column, _Merit] = {}
    for column, labelled in _columns(paths):
        ranks = {rank for at, rank in enumerate(column) if rank is not None and could_be(at, rank)}
        compact = max(ranks, default=0) < 8 * (len(ranks) + 1)
        numbered = len(column) - column.count(None)
        merits.setdefault(column, _Merit(len(ranks), numbered, labelled, compact))
    # Of equals the first wins, which is the last number: torch puts the rank after a prefix.
    best = max(merits, key=merits.__getitem__)
    rivals = (each for each in merits if each != best and merits[each] == merits[best])
    is_open = merits[best].fitting > 0 and not merits[best].labelled
    return FileRanks(best, next(rivals, None) if is_open else None)


def _columns(paths: Sequence[str]) -> Iterator[tuple[_Column, bool]]:
    names = [os.path.basename(path) for path in paths]
    # A folder counts only if it differs between the files.
    shared = len(os.path.commonpath([os.path.dirname(path) for path in paths]))
    folders = [os.path.dirname(path)[shared:] for path in paths]
    labels = [_LABELLED.findall(f"{a}/{b}") for a, b in zip(folders, names, strict=True)]
    yield _column(labels, -1), True
    for texts in (names, folders):
        numbers = [_NUMBER.findall(text) for text in texts]
        most = max(map(len, numbers))
        for position in (*range(-1, -most - 1, -1), *range(most)):
            yield _column(numbers, position), False


def _column(numbers: Sequence[Sequence[str]], position: int) -> _Column:
    found = (int(own[position]) if -len(own) <= position < len(own) else None for own in numbers)
    return tuple(rank if rank is not None and rank < MAX_RANKS else None for rank in found)
