"""A lane for each thread or process, which shows where progress stopped."""

from functools import partial

from rich.text import Text

from futextrace.model.timeline import Lane, State, Timeline
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.page import Page, Scene
from futextrace.tui.playhead import round_time
from futextrace.tui.sheet import Sheet, clickable, fit, spread

GLYPHS: dict[State, tuple[str, str]] = {
    "moving": ("▇", "green"),
    "computing": ("▒", "yellow"),
    "ticking": ("·", "dim"),
    "waiting": ("─", "dim"),
    "stopped": ("×", "red"),
}
ACTIVE = ("moving", "computing")
MANY_RANKS = 8  # from here on, start with a lane per rank
SHORTEST_WINDOW = 2.0
LAST = 8  # the width of the last column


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

    def sheet(self, scene: Scene, width: int) -> Sheet:
        timeline, sheet = scene.timeline, Sheet()
        if timeline is None:
            sheet.add(Text("The timeline is still being read.", "dim"))
            return sheet
        self._many_ranks = len({lane.rank for lane in timeline.lanes}) >= MANY_RANKS
        whole = max(timeline.end - timeline.begin, 0.1)
        while self._zoom > 1 and whole / self._zoom < SHORTEST_WINDOW:
            self._zoom //= 2
        length = whole / self._zoom
        begin = min(max(scene.at - length / 2, timeline.begin), timeline.begin + whole - length)
        chart = _Chart(timeline.end, begin, length, scene.at, width)

        # By the last word on the job, so that lanes keep their places as time moves.
        roles = labels.roles(scene.latest)
        if self._grouped:
            worst_last = sorted(roles.items(), key=lambda item: -labels.ROLE_ORDER[item[1]])
            roles = {id.rpartition("/")[0]: role for id, role in worst_last}
        lanes = [lane for lane in self._lanes(timeline) if _matches(scene, lane)]
        lanes.sort(key=lambda lane: labels.ROLE_ORDER[roles.get(lane.id, "")])
        for lane in lanes:
            sheet.add(partial(chart.row, lane, roles.get(lane.id, "")), key=lane.id)
        if not lanes:
            sheet.add(scene.nothing("threads"))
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


def _matches(scene: Scene, lane: Lane) -> bool:
    if not scene.query:
        return True
    if thread := scene.snapshot.threads.get(lane.id):
        return scene.matches_thread(thread)
    rank = None if lane.rank is None else f"rank:{lane.rank}"
    return scene.matches(lane.id, lane.name, lane.process_name, rank)


class _Chart:
    def __init__(self, end: float, begin: float, length: float, at: float, width: int) -> None:
        self._end, self._begin = end, begin
        self._name = max(22, min(36, width // 4))
        self._cells = max(1, width - self._name - LAST - 4)
        self._step = length / self._cells
        self._cursor = self._cell(at)

    def _cell(self, at: float) -> int:
        return max(0, min(self._cells - 1, int((at - self._begin) / self._step)))

    def axis(self) -> Text:
        marks = ""
        interval = round_time(self._step * 10)
        tick = -(-self._begin // interval) * interval
        while (cell := round((tick - self._begin) / self._step)) < self._cells:
            label = "╷" + labels.clock(tick, tenths=interval < 1)
            if len(marks) <= cell <= self._cells - len(label):
                marks = marks.ljust(cell) + label
            tick += interval
        last = fit("LAST RAN", LAST + 1, right=True)
        return Text.assemble(" " * (self._name + 3), marks.ljust(self._cells), last, style="dim")

    def row(self, lane: Lane, role: str) -> Text:
        cells = Text()
        for index, state in enumerate(self._states(lane)):
            glyph, style = GLYPHS[state] if state else (" ", "")
            if index == self._cursor:
                glyph, style = "┃", "bold blue"
            at = self._begin + (index + 0.5) * self._step
            cells.append(clickable(Text(glyph, style), f"seek({at})"))
        owner = str(lane.tid or lane.pid) if lane.rank is None else f"rank {lane.rank}"
        name = spread(Text(plain(lane.name)), Text(owner, "dim"), self._name)
        last = fit(self._last_ran(lane), LAST + 1, right=True)
        return Text.assemble(labels.MARKS[role], name, " ", cells, last)

    def _states(self, lane: Lane) -> list[State | None]:
        """Each cell shows what filled most of it, but any movement outweighs waiting."""
        shares: list[dict[State, float]] = [{} for _ in range(self._cells)]
        window_end = self._begin + self._cells * self._step
        for phase, end in lane.spans(self._end):
            if end < self._begin or phase.at > window_end:
                continue
            for cell in range(self._cell(phase.at), self._cell(end) + 1):
                left = self._begin + cell * self._step
                overlap = min(end, left + self._step) - max(phase.at, left)
                shares[cell][phase.state] = shares[cell].get(phase.state, 0) + overlap
        return [
            max(share, key=lambda s: (s in ACTIVE and share[s] > 0, share[s]), default=None)
            for share in shares
        ]

    def _last_ran(self, lane: Lane) -> Text:
        if lane.ended is not None:
            return Text("ended", "dim")
        if lane.phases[-1].state in ACTIVE:
            return Text("running", "dim")
        ends = [end for phase, end in lane.spans(self._end) if phase.state in ACTIVE]
        return Text(labels.clock(ends[-1])) if ends else Text("not seen", "dim")
