"""What a pane shows: lines of text, some of which belong to items that can be selected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from rich.console import Console
from rich.style import Style
from rich.text import Text

Line = Text | Callable[[], Text]  # a callable is drawn only once it scrolls into view

GUTTER = 1  # columns at the left of a sheet, for the selection mark

_MEASURER = Console()


class Item(NamedTuple):
    key: str
    first: int
    last: int


@dataclass
class Sheet:
    header: list[Text] = field(default_factory=list)  # does not scroll
    lines: list[Line] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)

    def add(self, *lines: Line, key: str | None = None) -> None:
        if key is not None:
            self.items.append(Item(key, len(self.lines), len(self.lines) + len(lines) - 1))
        self.lines += lines

    def add_gap(self) -> None:
        if self.lines and self.lines[-1] != Text():
            self.add(Text())

    def extend(self, other: "Sheet") -> None:
        shift = len(self.lines)
        self.items += [Item(key, first + shift, last + shift) for key, first, last in other.items]
        self.lines += other.lines

    @property
    def length(self) -> int:
        return len(self.header) + len(self.lines)

    def add_field(self, name: str, value: Text, width: int, indent: int = 10) -> None:
        """A name in the margin, and its value wrapped beside it."""
        for line in wrap(value, width - indent):
            self.add(Text.assemble((name.ljust(indent), "bold"), line))
            name = ""

    def index_of(self, key: str | None) -> int | None:
        return next((index for index, item in enumerate(self.items) if item.key == key), None)


def wrap(text: Text, width: int) -> list[Text]:
    return list(text.wrap(_MEASURER, max(1, width)))


def fit(text: Text | str, width: int, style: str = "", *, right: bool = False) -> Text:
    """Exactly `width` cells."""
    if width <= 0:
        return Text()
    if isinstance(text, str):
        text = Text(text, style)
    spare = width - text.cell_len
    if spare >= 0:
        return Text.assemble(" " * spare, text) if right else Text.assemble(text, " " * spare)
    fitted = text.copy()
    fitted.truncate(width, overflow="ellipsis")
    return fitted


def spread(left: Text, right: Text, width: int, filler: str = " ", style: str = "") -> Text:
    """`left` and `right` at the two ends of `width` cells. The left one gives way first."""
    right = fit(right, min(right.cell_len, width))
    room = width - right.cell_len
    left = fit(left, min(left.cell_len, room - bool(right)))
    return Text.assemble(left, (filler * (room - left.cell_len), style), right)


def clickable(text: Text, action: str) -> Text:
    """A click on the text runs one of the app's actions."""
    text.stylize(Style(meta={"action": action}))
    return text


def time_line(cells: Sequence[tuple[str, str]], column: int, begin: float, step: float) -> Text:
    """Glyphs with their styles, each `step` seconds wide. A click on one goes to its time.

    `column` is where the first one will be in its widget.
    """
    runs = (((glyph * len(list(run))), style) for (glyph, style), run in groupby(cells))
    line = Text.assemble(*runs)
    line.stylize(Style(meta={"time_line": (begin + (0.5 - column) * step, step)}))
    return line
