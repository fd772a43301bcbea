"""Ranks side by side, for the UI and the HTML page: their collectives, and their stacks merged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from futextrace.model.ranks import UNKNOWN_OPERATION, Operation
from futextrace.model.snapshot import GroupView, Snapshot, ThreadView
from futextrace.model.state import Frame
from futextrace.render.explain.rank_wording import tensors
from futextrace.render.frames import call_site, frame_text, short_stack
from futextrace.render.groups import threads_of
from futextrace.render.words import ranges

State = Literal["done", "open", "enqueued", "absent"]
MARKS: dict[State, str] = {"done": "✓", "open": "…", "enqueued": "•", "absent": "—"}
LEGEND = "✓ completed   … not completed   • enqueued, end unknown   — not enqueued"
_FRAMES = 24


class Cell(NamedTuple):
    state: State
    name: str = ""
    tensors: str = ""


class Row(NamedTuple):
    """Ranks that stand alike."""

    ranks: str
    cells: tuple[Cell, ...]
    transfer: str  # the oldest send or receive that has not completed
    culprit: bool
    thread: str | None


class Table(NamedTuple):
    label: str
    numbers: range
    divergence: int | None
    rows: list[Row]


class Branch(NamedTuple):
    """One frame of the merged stacks. `ranks` is set where the ranks part."""

    depth: int
    ranks: str
    text: str
    culprit: bool
    thread: str


def tables(snapshot: Snapshot, columns: int) -> list[Table]:
    """One for each group. Those in which a culprit parts from the others come first."""
    groups: dict[tuple[int, str, str], list[GroupView]] = defaultdict(list)
    for view in snapshot.collectives:
        groups[view.launch, view.library, view.group].append(view)
    blamed = _blamed(snapshot)

    def weight(views: Sequence[GroupView]) -> tuple[bool, ...]:
        has_culprit = any(view.rank in blamed for view in views)
        return views[0].divergence is None, not has_culprit, not any(v.awaited for v in views)

    return [_table(views, columns, blamed) for views in sorted(groups.values(), key=weight)]


def _blamed(snapshot: Snapshot) -> set[int]:
    return {rank for finding in snapshot.findings[:1] for rank in finding.culprit_ranks}


def _table(views: Sequence[GroupView], columns: int, blamed: set[int]) -> Table:
    divergence, last = views[0].divergence, max(view.enqueued for view in views)
    last = last if divergence is None else min(last, divergence + (columns - 1) // 2)
    numbers = range(max(1, last - columns + 1), last + 1)
    alike: dict[tuple[tuple[Cell, ...], str, bool], list[GroupView]] = defaultdict(list)
    for view in views:
        known = {each.number: each for each in view.recent if not each.transfer}
        cells = tuple(_cell(view, number, known.get(number)) for number in numbers)
        transfer = next((each.name for each in view.recent if each.transfer and not each.done), "")
        alike[cells, transfer, view.rank in blamed].append(view)
    rows = [
        Row(_ranks([view.rank for view in each]), *standing, each[0].thread)
        for standing, each in sorted(alike.items(), key=lambda it: (not it[0][2], len(it[1])))
    ]
    return Table(views[0].label, numbers, divergence, rows)


def _cell(view: GroupView, number: int, operation: Operation | None) -> Cell:
    if number > view.enqueued:
        return Cell("absent")
    state: State = "enqueued" if view.completed is None else "open"
    if number <= (view.completed or 0) or (operation and operation.done):
        state = "done"
    if operation is None or operation.name == UNKNOWN_OPERATION:
        return Cell(state)
    return Cell(state, operation.name, tensors(operation).strip())


def _ranks(numbers: Sequence[int | None]) -> str:
    known = {number for number in numbers if number is not None}
    return f"rank{'s' * (len(known) > 1)} {ranges(known, 4)}" if known else "no rank"


def merged_stacks(snapshot: Snapshot) -> list[Branch]:
    """The ranks' foreground as one tree, outermost first. The odd ones out come first."""
    paths: dict[object, tuple[tuple[Frame, ...], list[ThreadView]]] = {}
    involved = (id for each in snapshot.findings[:1] for id in (*each.culprits, *each.victims))
    for thread in threads_of(snapshot, (*involved, *snapshot.foreground)):
        if thread.rank is not None and thread.stack:
            # A thread that spins is caught somewhere else each time, within the same call.
            spins = thread.wait is not None and thread.wait.restless
            if (key := (id(thread.stack), spins)) not in paths:
                rows = short_stack(call_site(thread.stack) if spins else thread.stack, _FRAMES)
                paths[key] = tuple(row for row in rows[::-1] if isinstance(row, Frame)), []
            paths[key][1].append(thread)
    return list(_branches(list(paths.values()), 0, 0, _blamed(snapshot), parted=True))


def _branches(
    paths: Sequence[tuple[tuple[Frame, ...], list[ThreadView]]],
    level: int,
    depth: int,
    blamed: set[int],
    *,
    parted: bool,
) -> Iterator[Branch]:
    sides: dict[str, list[tuple[tuple[Frame, ...], list[ThreadView]]]] = defaultdict(list)
    for frames, threads in paths:
        if level < len(frames):
            sides[frame_text(frames[level])].append((frames, threads))
    parts = len(sides) > 1 or sum(map(len, sides.values())) < len(paths)
    depth += parts and level > 0
    for text, side in sorted(sides.items(), key=lambda it: sum(len(each) for _, each in it[1])):
        threads = [thread for _, each in side for thread in each]
        ranks = [thread.rank for thread in threads]
        named = _ranks(ranks) if parts or parted else ""
        yield Branch(depth, named, text, blamed.issuperset(ranks), threads[0].id)
        yield from _branches(side, level + 1, depth, blamed, parted=False)
