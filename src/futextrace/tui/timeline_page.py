"""A lane for each thread or process, which shows where progress stopped."""

import math
from functools import partial

from rich.text import Text

from futextrace.model.timeline import Lane, Timeline
from futextrace.render import focus
from futextrace.tui import labels
from futextrace.tui.chart import GLYPHS, Chart
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, spread

MANY_RANKS = 8  # from here on, start with a lane per rank
SHORTEST_WINDOW = 2.0


class TimelinePage(Page):
    title = "Timeline"
    filters = True
    keys = (
        ("h", "hang start", "hang"),
        ("←→", "step", "step(1)"),
        ("+-", "zoom", "option('closer')"),
        ("g", "by process", "option('group')"),
        ("/", "filter", "ask('filter')"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._by_process: bool | None = None
        self._many_ranks = False
        self._zoom = 1
        self._merged: tuple[Timeline, tuple[Lane, ...]] | None = None

    def thread(self) -> str | None:
        # A process's main thread has its pid for a tid.
        if self.selected and self._grouped:
            return f"{self.selected}/{self.selected.rpartition('/')[2]}"
        return self.selected

    @property
    def _grouped(self) -> bool:
        return self._many_ranks if self._by_process is None else self._by_process

    def option(self, name: str) -> None:
        if name == "group":
            self._by_process, self.selected = not self._grouped, None
        elif name == "closer":
            self._zoom *= 2
        elif name == "further":
            self._zoom = max(1, self._zoom // 2)

    def sheet(self, context: PageContext, width: int) -> Sheet:
        timeline, sheet = context.timeline, Sheet()
        if timeline is None:
            sheet.add(Text("The timeline is still being read.", "dim"))
            return sheet
        self._many_ranks = len({lane.rank for lane in timeline.lanes}) >= MANY_RANKS
        whole = max(timeline.end - timeline.begin, 0.1)
        while self._zoom > 1 and whole / self._zoom < SHORTEST_WINDOW:
            self._zoom //= 2
        length = whole / self._zoom
        begin = min(max(context.at - length / 2, timeline.begin), timeline.begin + whole - length)
        chart = Chart(timeline.end, begin, length, context.at, width)

        # By the last word on the job, so that lanes keep their places as time moves.
        roles, places = labels.roles(context.latest), focus.leading(context.latest)
        if self._grouped:
            worst_last = sorted(roles.items(), key=lambda item: -labels.ROLE_ORDER[item[1]])
            roles = {id.rpartition("/")[0]: role for id, role in worst_last}
            places = {id.rpartition("/")[0]: place for id, place in reversed(places.items())}
        lanes = [lane for lane in self._lanes(timeline) if _matches(context, lane)]
        lanes.sort(key=lambda lane: places.get(lane.id, math.inf))
        lanes.sort(key=lambda lane: labels.ROLE_ORDER[roles.get(lane.id, "")])
        for lane in lanes:
            sheet.add(partial(chart.row, lane, roles.get(lane.id, "")), key=lane.id)
        if not lanes:
            sheet.add(context.nothing("threads"))
        if timeline.omitted:
            sheet.add(Text(f"  … and {timeline.omitted:,} threads that are not kept", "dim"))
        legend = Text("  ").join(
            Text.assemble(glyph, (f" {state}", "dim")) for state, glyph in GLYPHS.items()
        )
        zoom = Text(f"zoom ×{self._zoom}" if self._zoom > 1 else "")
        sheet.header = [spread(Text("  ") + legend, zoom, width), chart.axis()]
        return sheet

    def _lanes(self, timeline: Timeline) -> tuple[Lane, ...]:
        if not self._grouped:
            return timeline.lanes
        if self._merged is None or self._merged[0] is not timeline:
            self._merged = timeline, timeline.by_process()
        return self._merged[1]


def _matches(context: PageContext, lane: Lane) -> bool:
    if not context.query:
        return True
    if thread := context.snapshot.threads.get(lane.id):
        return context.matches_thread(thread)
    rank = None if lane.rank is None else f"rank:{lane.rank}"
    return context.matches(lane.id, lane.name, lane.process_name, rank)
