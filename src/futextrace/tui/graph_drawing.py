"""Draws a graph layout with box characters.

An arrow to the next box goes straight down, the one that closes the cycle goes up the left side,
and the others run on rails at the right. The cycle is heavy, and guesses are dashed.
"""

from dataclasses import dataclass

from msgspec import Struct
from rich.text import Text

from futextrace.render import words
from futextrace.tui import labels
from futextrace.tui.graph_layout import Box, Layout
from futextrace.tui.sheet import Sheet, fit, spread, wrap

MAX_RAILS = 5
MAX_WIDTH = 104
MAX_LABEL_LINES = 3
CYCLE = "bold red"
GUESS = "yellow"


@dataclass
class _Row:
    left: Text
    body: Text
    reaches: tuple[Box, ...] = ()  # the rails that a line from the body joins
    dashed: bool = False


class _Rail(Struct, frozen=True):
    column: int
    first: int  # rows
    last: int
    entry: int
    dashed: bool


def draw_graph(sheet: Sheet, layout: Layout, width: int, *, roomy: bool) -> None:
    """If `roomy`, arrows give their sentence of evidence, and unconnected boxes stand apart."""
    _Drawing(layout, min(width, MAX_WIDTH), roomy).add_to(sheet)


class _Drawing:
    def __init__(self, layout: Layout, width: int, roomy: bool) -> None:
        self._boxes = layout.boxes
        self._cycle = layout.boxes[: layout.cycle_length]
        self._roomy = roomy
        self._with_host = layout.with_host
        self._below = dict(zip(self._boxes, self._boxes[1:], strict=False))
        self._columns = self._assign_columns()
        self._rail_count = max(self._columns.values(), default=-1) + 1
        margins = (2 if self._cycle else 0) + (2 * self._rail_count + 1 if self._columns else 0)
        self._width = width - margins
        self._rows: list[_Row] = []
        self._entries: dict[Box, int] = {}

    def _goes_down(self, box: Box) -> bool:
        return self._below.get(box) in box.targets

    def _closes_cycle(self, box: Box) -> bool:
        return box in self._cycle[-1:]

    def _sideways(self, box: Box) -> list[Box]:
        direct = [self._below.get(box), *(self._cycle[:1] if self._closes_cycle(box) else ())]
        return [target for target in box.targets if target not in direct]

    def _assign_columns(self) -> dict[Box, int]:
        """One rail for each target, short ones innermost, as far as there is room."""
        # A box is entered above its own outgoing arrow, so each has two places.
        place = {box: 2 * index for index, box in enumerate(self._boxes)}
        stops: dict[Box, list[int]] = {}
        for box in self._boxes:
            for target in self._sideways(box):
                if target in place:
                    stops.setdefault(target, [place[target]]).append(place[box] + 1)
        taken: list[set[int]] = [set() for _ in range(MAX_RAILS)]
        columns = {}
        for target, places in sorted(stops.items(), key=lambda stop: max(stop[1]) - min(stop[1])):
            span = range(min(places), max(places) + 1)
            for column, used in enumerate(taken):
                if used.isdisjoint(span):
                    used.update(span)
                    columns[target] = column
                    break
        return columns

    def add_to(self, sheet: Sheet) -> None:
        if not self._boxes:
            return
        starts = []
        for index, box in enumerate(self._boxes):
            if self._roomy and index and not self._goes_down(self._boxes[index - 1]):
                self._rows.append(_Row(self._left("  "), fit("", self._width)))
            starts.append(len(self._rows))
            self._add_box(box, self._boxes[index - 1] if index else None)
            if box.edges:
                self._add_arrow(box)
        rails = {target: self._rail(target) for target in self._columns}
        lines = [
            Text.assemble(row.left, row.body, self._right_margin(number, rails))
            for number, row in enumerate(self._rows)
        ]
        for box, start, end in zip(self._boxes, starts, [*starts[1:], len(lines)], strict=True):
            arrow = start + (4 if box.code else 3)
            sheet.add(*lines[start:arrow], key=box.key)
            sheet.add(*lines[arrow:end])

    def _left(self, glyphs: str) -> Text:
        if not self._cycle:
            return Text()
        dashed = words.is_guess(self._cycle[-1].edges[0].evidence)
        return Text(glyphs.translate(_DASHED) if dashed else glyphs, CYCLE)

    def _add_box(self, box: Box, above: Box | None) -> None:
        in_cycle, first = box in self._cycle, box in self._cycle[:1]
        heavy = in_cycle or (box.role == "culprit" and not self._cycle)
        style = CYCLE if in_cycle else "red" if heavy else ""

        def line(glyphs: str) -> Text:
            return Text(glyphs.translate(_HEAVY) if heavy else glyphs, style)

        head = line("─")
        if above and self._goes_down(above):
            head = Text("▼", CYCLE if in_cycle and above in self._cycle else "bold")
        inner = self._width - 2
        title = Text.assemble(line("─"), head, " ", _title(box, self._with_host), " ")
        role = (
            Text.assemble(" ", (box.role, "red" if heavy else "dim"), " ") if box.role else Text()
        )
        top = spread(title, Text.assemble(role, line("─")), inner, line("─").plain, style)
        state = Text.assemble(" ", labels.state(box.threads))
        where = _where(box, inner - 2 - state.cell_len)
        bottom = line("─" + ("┬" if box.edges else "─") + "─" * (inner - 2))
        rail = "┃ " if in_cycle else "  "
        self._entries[box] = len(self._rows) + 1
        self._rows += [
            _Row(self._left("  " if first else rail), Text.assemble(line("┌"), top, line("┐"))),
            _Row(
                self._left("┏▶" if first else rail),
                Text.assemble(line("│ "), spread(where, state, inner - 2), line(" │")),
            ),
        ]
        if box.code:
            code = fit(f"  {box.code}", inner - 2)
            self._rows.append(_Row(self._left(rail), Text.assemble(line("│ "), code, line(" │"))))
        self._rows.append(_Row(self._left(rail), Text.assemble(line("└"), bottom, line("┘"))))

    def _add_arrow(self, box: Box) -> None:
        edge = box.edges[0]
        dashed, in_cycle = words.is_guess(edge.evidence), box in self._cycle
        down, closes = self._goes_down(box), self._closes_cycle(box)
        sideways = self._sideways(box)
        railed = tuple(target for target in sideways if target in self._columns)
        style = CYCLE if in_cycle else GUESS if dashed else ""

        def line(glyphs: str) -> Text:
            glyphs = glyphs.translate(_HEAVY) if in_cycle else glyphs
            return Text(glyphs.translate(_DASHED) if dashed else glyphs, style)

        if closes:
            stem = "──┤" if down else "──┘"
        elif down:
            stem = "  ├" if railed else "  │"
        else:
            stem = "  └" if edge.holders else "  ╳"
        evidence = Text.assemble(" ", labels.evidence(edge))
        label = _label(box, [target for target in sideways if target not in railed])
        room = self._width - len(stem) - 1
        *earlier, label = wrap(label, room - 2)[:MAX_LABEL_LINES]
        label.rstrip()
        if label.cell_len + evidence.cell_len + 4 > room:
            earlier, label = [*earlier, label], Text()
        for text in earlier:
            body = Text.assemble(line("  │"), " ", fit(text, room))
            self._rows.append(_Row(self._left("┃ " if in_cycle else "  "), body))
        if railed:
            filler = "╌" if dashed else "─"
            right = Text.assemble(evidence, " ", (filler, GUESS if dashed else ""))
            rest = spread(
                label + " " if label else label, right, room, filler, GUESS if dashed else ""
            )
        else:
            rest = spread(label, evidence + "  ", room)
        left = self._left("┗━" if closes else "┃ " if in_cycle else "  ")
        self._rows.append(_Row(left, Text.assemble(line(stem), " ", rest), railed, dashed))

        detail = Text(labels.plain(edge.detail), "dim")
        for text in wrap(detail, room - 2)[:2] if self._roomy and detail else ():
            left = self._left("┃ " if in_cycle and not closes else "  ")
            body = Text.assemble(line("  │" if down else "   "), " ", fit(text, room))
            self._rows.append(_Row(left, body))

    def _rail(self, target: Box) -> _Rail:
        entry = self._entries[target]
        sources = [number for number, row in enumerate(self._rows) if target in row.reaches]
        dashed = all(self._rows[number].dashed for number in sources)
        rows = (entry, *sources)
        return _Rail(self._columns[target], min(rows), max(rows), entry, dashed)

    def _right_margin(self, number: int, rails: dict[Box, _Rail]) -> Text:
        row = self._rows[number]
        passing = {box: rail for box, rail in rails.items() if rail.first <= number <= rail.last}
        joined = [r for box, r in passing.items() if box in row.reaches or r.entry == number]
        reach = max((2 * rail.column + 2 for rail in joined), default=0)
        dashed = row.dashed if row.reaches else all(rail.dashed for rail in joined)
        cells = [("╌", GUESS) if dashed else ("─", "")] * reach
        cells += [(" ", "")] * (2 * self._rail_count + 1 - reach)
        if joined and not row.reaches:
            cells[0] = ("◀", GUESS if dashed else "")
        for rail in passing.values():
            column = 2 * rail.column + 2
            glyph = "╎" if rail.dashed else "│"
            if rail in joined:
                corners = "┐┘┤" if column == reach else "┬┴┼"
                glyph = corners[0 if number == rail.first else 1 if number == rail.last else 2]
            cells[column] = (glyph, GUESS if rail.dashed else "")
        return Text.assemble(*cells) if rails else Text()


_HEAVY = str.maketrans("─│┌┐└┘┬├┤", "━┃┏┓┗┛┳┣┫")
_DASHED = str.maketrans("─│━┃", "╌╎╍╏")


def _title(box: Box, with_host: bool) -> Text:
    if box.folded:
        return Text(f"{len(box.threads):,} more threads, each waiting for the next", "bold")
    return labels.who(box.threads, with_host=with_host)


def _where(box: Box, width: int) -> Text:
    stacks = {thread.stack for thread in box.threads} if box.folded else ()
    if len(stacks) > 1:
        return Text(f"{len(stacks)} different stacks", "dim")
    return labels.where(box.threads[0].stack, width)


def _label(box: Box, unreachable: list[Box]) -> Text:
    edge = box.edges[0]
    label = Text.assemble(("waits on ", "dim"), (labels.plain(edge.resource.label), "cyan"))
    others = len({each.resource.label for each in box.edges}) - 1
    if others and not box.folded:
        label.append(f" and {others:,} like it", "dim")
    if not edge.holders:
        label.append("; nobody in sight can end this", "bold")
    elif len(edge.holders) > 1:
        label.append(f", for {'all' if edge.needs_all else 'any'} of {len(edge.holders):,}", "dim")
    if unreachable:
        label.append(" → ").append(labels.who(unreachable[0].threads))
        label.append(f" and {len(unreachable) - 1} more" if unreachable[1:] else "", "dim")
    return label
