"""The two widgets that everything is shown in. They draw only the lines in view."""

from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from futextrace.tui.sheet import GUTTER, Item, Sheet

SELECTED = "▌"
CACHED_LINES = 1024


class _Painter:
    """Turns text into strips. Most lines are the same from one refresh to the next."""

    def __init__(self, widget: Widget) -> None:
        self._widget = widget
        self._strips: LRUCache[Hashable, Strip] = LRUCache(CACHED_LINES)

    def paint(self, text: Text, style: Style, width: int, gutter: str = "") -> Strip:
        key = text.plain, text.style, tuple(text.spans), style, width, gutter
        if (strip := self._strips.get(key)) is None:
            line = Text.assemble((gutter, "bold blue" if gutter.strip() else ""), text)
            line.truncate(width, overflow="ellipsis", pad=True)
            segments = [each for each in line.render(self._widget.app.console) if each.text]
            strip = self._strips[key] = Strip(Segment.apply_style(segments, style), width)
        return strip


async def _run_clicked(widget: Widget, event: events.Click) -> None:
    meta = event.style.meta
    if "action" in meta:
        await widget.app.run_action(meta["action"])
    elif "time_line" in meta:
        origin, step = meta["time_line"]
        await widget.app.run_action(f"seek({origin + event.x * step})")


class Bar(Widget):
    """A few fixed lines."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._lines: Sequence[Text] | None = None
        self._painter = _Painter(self)

    def show(self, lines: Sequence[Text]) -> None:
        if lines != self._lines:
            self._lines = lines
            self.styles.height = len(lines)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if self._lines and y < len(self._lines) else Text()
        return self._painter.paint(line, self.rich_style, self.size.width)

    async def on_click(self, event: events.Click) -> None:
        await _run_clicked(self, event)


class Pane(ScrollView, can_focus=False):
    """A sheet, with a cursor on one of its items. `draw` makes the sheet for a width."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"pane--selected"}

    class Moved(Message):
        """A click or a new size has changed the selection."""

    def __init__(self, id: str, draw: Callable[[int], tuple[Sheet, str | None]]) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._sheet = Sheet()
        self._index: int | None = None
        self._drawn_for = Size(0, 0)
        self._painter = _Painter(self)
        self._look = Style(), Style(), 0, 0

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

    def render_lines(self, crop: Region) -> list[Strip]:
        # These are too slow to look up for every line.
        style = self.rich_style
        selected = style + self.get_component_rich_style("pane--selected", partial=True)
        self._look = style, selected, self.size.width, self.scroll_offset.y
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        header, lines, item = self._sheet.header, self._sheet.lines, self._item
        style, selected, width, top = self._look
        row = y - len(header) + top
        if y < len(header):
            return self._painter.paint(header[y], style, width, " ")
        line = lines[row] if row < len(lines) else Text()
        if callable(line):
            line = lines[row] = line()
        if item and item.first <= row <= item.last:
            return self._painter.paint(line, selected, width, SELECTED)
        return self._painter.paint(line, style, width, " ")

    def move(self, step: int) -> None:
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

    def turn(self, pages: int) -> None:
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
                    self.post_message(self.Moved())
                    if event.chain == 2:
                        self.app.call_later(self.app.run_action, "enter")
        await _run_clicked(self, event)

    def _select(self, index: int) -> None:
        self._index = index
        self._reveal()
        self.refresh()

    def _in_view(self, item: Item | None) -> bool:
        top = self.scroll_offset.y
        # As it was last drawn: a pane that has just shrunk must still follow its cursor.
        height = max(self._height, self._drawn_for.height - len(self._sheet.header))
        return item is not None and item.last >= top and item.first < top + height

    def _reveal(self) -> None:
        if item := self._item:
            self._scroll(min(item.first, max(self.scroll_offset.y, item.last + 1 - self._height)))

    def _scroll(self, top: int) -> None:
        top = max(0, min(top, len(self._sheet.lines) - self._height))
        if top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)
