"""Draws lanes of the timeline under a time axis."""

from rich.text import Text

from futextrace.model.timeline import LIVELIEST_FIRST, Lane, State
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.playhead import round_time
from futextrace.tui.sheet import GUTTER, fit, spread, time_line

GLYPHS: dict[State, tuple[str, str]] = {
    "moving": ("▇", "green"),
    "computing": ("▒", "yellow"),
    "ticking": ("·", "dim"),
    "waiting": ("─", "dim"),
    "stopped": ("×", "red"),
}
ACTIVE = ("moving", "computing")
LAST = 8  # the width of the last column


class Chart:
    """Shows `length` seconds from `begin`, with a cursor `at`. `end` is the timeline's."""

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
        first = -(-self._begin // interval) * interval
        for tick in (first + number * interval for number in range(self._cells // 10 + 1)):
            cell = round((tick - self._begin) / self._step)
            label = "╷" + labels.clock(tick, tenths=interval < 1)
            if len(marks) <= cell <= self._cells - len(label):
                marks = marks.ljust(cell) + label
        last = fit("LAST RAN", LAST + 1, right=True)
        return Text.assemble(" " * (self._name + 3), marks.ljust(self._cells), last, style="dim")

    def row(self, lane: Lane, role: str) -> Text:
        glyphs = [GLYPHS[state] if state else (" ", "") for state in self._states(lane)]
        glyphs[self._cursor] = ("┃", "bold blue")
        cells = time_line(glyphs, GUTTER + self._name + 3, self._begin, self._step)
        owner = str(lane.tid or lane.pid) if lane.rank is None else f"rank {lane.rank}"
        name = spread(
            Text(plain(lane.process_name if lane.tid == lane.pid else lane.name)),
            Text(owner, "dim"),
            self._name,
        )
        last = fit(self._last_ran(lane), LAST + 1, right=True)
        return Text.assemble(labels.MARKS[role], name, " ", cells, last)

    def _states(self, lane: Lane) -> list[State | None]:
        """A cell that several phases share shows the liveliest, so no movement is lost."""
        states: list[State | None] = [None] * self._cells
        window_end = self._begin + self._cells * self._step
        for phase, end in lane.spans(self._end):
            if end < self._begin or phase.at > window_end:
                continue
            first, last = self._cell(phase.at), self._cell(end)
            shared = states[first] or phase.state
            states[first : last + 1] = [phase.state] * (last + 1 - first)
            states[first] = min(shared, phase.state, key=LIVELIEST_FIRST.index)
        return states

    def _last_ran(self, lane: Lane) -> Text:
        if lane.ended is not None:
            return Text("ended", "dim")
        if lane.phases[-1].state in ACTIVE:
            return Text("running", "dim")
        ends = [end for phase, end in lane.spans(self._end) if phase.state in ACTIVE]
        return Text(labels.clock(ends[-1])) if ends else Text("earlier", "dim")
