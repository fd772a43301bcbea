"""The two widgets that everything is shown in. They draw only the lines in view."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from futextrace.tui.sheet import Item, Sheet

GUTTER = 1  # the column of the selection mark
SELECTED = "▌"


def _strip(widget: Widget, text: Text, style: Style) -> Strip:
    line = Text.assemble(text, style=style)
    line.truncate(widget.size.width, overflow="ellipsis")
    segments = [segment for segment in line.render(widget.app.console) if segment.text]
    return Strip(segments).apply_style(style).adjust_cell_length(widget.size.width, style)


async def _run_clicked(widget: Widget, event: events.Click) -> None:
    if action := event.style.meta.get("action"):
        await widget.app.run_action(action)


class Bar(Widget):
    """A few fixed lines."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._lines: Sequence[Text] = ()

    def show(self, lines: Sequence[Text]) -> None:
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        self._lines = lines
        self.refresh()

    def render_line(self, y: int) -> Strip:
        return _strip(self, self._lines[y] if y < len(self._lines) else Text(), self.rich_style)

    async def on_click(self, event: events.Click) -> None:
        await _run_clicked(self, event)


class Pane(ScrollView, can_focus=True):
    """A sheet, with a cursor on one of its items. `draw` makes the sheet for a width."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"pane--selected"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", "page(-1000000)"),
        Binding("end", "page(1000000)"),
        # Scroll views take these for themselves, but here they move through time.
        Binding("left", "app.step(-1)"),
        Binding("right", "app.step(1)"),
    ]

    class Moved(Message):
        """The user has selected another item."""

    def __init__(self, id: str, draw: Callable[[int], tuple[Sheet, str | None]]) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._sheet = Sheet()
        self._index: int | None = None
        self._drawn_for = Size(0, 0)

    @property
    def selected(self) -> str | None:
        return self._item.key if self._item else None

    @property
    def length(self) -> int:
        return self._sheet.length

    @property
    def _item(self) -> Item | None:
        return None if self._index is None else self._sheet.items[self._index]

    @property
    def _height(self) -> int:
        return max(1, self.size.height - len(self._sheet.header))

    def redraw(self, *, from_top: bool = False) -> None:
        """Draw again. The view follows the cursor only if that was in view or is on a new item."""
        if not self.size.width:
            return
        before, was_in_view = self.selected, self._in_view(self._item)
        self._drawn_for = self.size
        self._sheet, key = self._draw(self.size.width - GUTTER - 1)
        index = self._sheet.index_of(key)
        if index is None and self._sheet.items:
            index = 0 if from_top else min(self._index or 0, len(self._sheet.items) - 1)
        self._index = index
        self.virtual_size = Size(0, self.length)
        self._scroll(0 if from_top else self.scroll_offset.y)
        if from_top or was_in_view or self.selected != before:
            self._reveal()
        self.refresh()

    def on_resize(self) -> None:
        if self.size != self._drawn_for:
            self.redraw()
            self.post_message(self.Moved())

    def render_line(self, y: int) -> Strip:
        header, lines, item = self._sheet.header, self._sheet.lines, self._item
        if y < len(header):
            return _strip(self, Text.assemble(" ", header[y]), self.rich_style)
        row = y - len(header) + self.scroll_offset.y
        if row >= len(lines):
            return Strip.blank(self.size.width, self.rich_style)
        line = lines[row]
        if callable(line):
            line = lines[row] = line()
        if not (item and item.first <= row <= item.last):
            return _strip(self, Text.assemble(" ", line), self.rich_style)
        style = self.rich_style + self.get_component_rich_style("pane--selected", partial=True)
        return _strip(self, Text.assemble((SELECTED, "bold blue"), line), style)

    def action_move(self, step: int) -> None:
        """Go to the next item; past the last one, or away from all of them, scroll."""
        items = self._sheet.items
        if self._index is not None and 0 <= self._index + step < len(items):
            item = items[self._index]
            top = self.scroll_offset.y
            returning = item.first < top if step < 0 else item.first >= top + self._height
            if not returning:
                self._select(self._index + step)
                return
        self._scroll(self.scroll_offset.y + step)

    def action_page(self, pages: int) -> None:
        distance = pages * self._height
        top = self.scroll_offset.y
        if item := self._item:
            rows = [abs(each.first - item.first - distance) for each in self._sheet.items]
            self._select(rows.index(min(rows)))
        self._scroll(top + distance)

    async def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and offset.y >= len(self._sheet.header):
            row = offset.y - len(self._sheet.header) + self.scroll_offset.y
            for index, item in enumerate(self._sheet.items):
                if item.first <= row <= item.last:
                    self._select(index)
                    if event.chain == 2:
                        self.app.call_later(self.app.run_action, "enter")
        await _run_clicked(self, event)

    def _select(self, index: int) -> None:
        self._index = index
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def _in_view(self, item: Item | None) -> bool:
        top = self.scroll_offset.y
        return item is not None and item.last >= top and item.first < top + self._height

    def _reveal(self) -> None:
        if item := self._item:
            self._scroll(min(item.first, max(self.scroll_offset.y, item.last + 1 - self._height)))

    def _scroll(self, top: int) -> None:
        top = max(0, min(top, len(self._sheet.lines) - self._height))
        if top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)
