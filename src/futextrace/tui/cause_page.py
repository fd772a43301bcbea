"""The first page: the findings, and the selected one's graph, advice and evidence."""

from collections import Counter
from itertools import islice

from rich.text import Text

from futextrace.model import units
from futextrace.model.snapshot import Finding, HotFunction, Snapshot
from futextrace.model.state import Frame
from futextrace.render import focus, words
from futextrace.render.frames import frame_text
from futextrace.render.groups import group_threads, headcount, threads_of
from futextrace.render.report import death_text, title
from futextrace.tui import labels
from futextrace.tui.chart import Chart
from futextrace.tui.graph_drawing import MAX_WIDTH, draw_graph
from futextrace.tui.graph_layout import Layout, lay_out
from futextrace.tui.labels import plain
from futextrace.tui.page import Key, Page, PageContext
from futextrace.tui.sheet import Sheet, clickable, fit, spread, wrap

TALL = 30  # lines, from which there is room for more than the essentials
MAX_LANES = 8
MAX_DEATHS = 3  # above the graph; the first is the one that matters
MAX_REMARKS = 30  # of each kind


class CausePage(Page):
    title = "Cause"
    detail_place = "beside"

    def __init__(self) -> None:
        super().__init__()
        self._chosen = 0
        self._count = 0
        self._had_finding = False

    @property
    def keys(self) -> tuple[Key, ...]:
        others = (("n", "next finding", "option('next')"),) if self._count > 1 else ()
        return (*others, ("enter", "details", "enter"))

    def choose(self, index: int) -> None:
        self._chosen, self.selected = index % max(1, self._count), None

    def option(self, name: str) -> None:
        if name in ("next", "previous"):
            self.choose(self._chosen + (1 if name == "next" else -1))

    def sheet(self, context: PageContext, width: int) -> Sheet:
        snapshot, sheet = context.snapshot, Sheet()
        width, tall = min(width, MAX_WIDTH), context.height >= TALL
        self._count = len(snapshot.findings)
        self._chosen = min(self._chosen, max(0, self._count - 1))
        finding = snapshot.findings[self._chosen] if snapshot.findings else None
        layout = lay_out(snapshot, finding)
        lanes: dict[str, str] = {box.key: box.role for box in layout.boxes}
        overview = Sheet()
        if finding and finding.summary != snapshot.summary:
            sheet.add(*wrap(Text(plain(finding.summary)), width))
        _add_deaths(sheet, snapshot, width, MAX_DEATHS if tall or not finding else 1)
        if finding:
            sheet.header = self._list(snapshot, width, 6 if tall else 3)
        else:
            sheet.header = [Text.assemble(("No findings.  ", "bold"), _census(snapshot))]
            _add_overview(overview, snapshot, layout, width, 12 if tall else 6)
            lanes = {thread.id: "" for thread in focus.leading_first(snapshot)}
        lead = next(iter(finding.culprits if finding else focus.leading(snapshot)), None)
        lead_box = next((b.key for b in layout.boxes if any(t.id == lead for t in b.threads)), None)
        if not lead_box:
            sheet.extend(overview)
        if layout.boxes and not finding:
            sheet.add_gap()
            sheet.add(Text("Waiting for another thread right now:", "dim"))
        graph, advice = Sheet(), Sheet()
        draw_graph(graph, layout, width, roomy=tall)
        _add_all(advice, "Fix", [finding.advice if finding else ""], width)
        # The advice belongs after the graph, unless only victims would push it out of sight.
        room = context.height - sheet.length - advice.length - tall
        advice_first = _height_of_culprits(layout, graph) <= room <= graph.length
        if advice_first:
            sheet.extend(advice)
        if tall and graph.lines:
            sheet.add(Text())
        sheet.extend(graph)
        if layout.left_out:
            more = words.count(layout.left_out, "more thread")
            sheet.add(Text(f"… and {more} behind these. Press 2 for all of them.", "dim"))
        sheet.add_gap()
        if lead_box:
            sheet.extend(overview)
            sheet.add_gap()
        if finding:
            _add_hot_functions(sheet, finding)
        if not advice_first:
            sheet.extend(advice)
        if finding:
            _add_evidence(sheet, finding, width)
        _add_remarks(sheet, snapshot, width)
        if tall or not finding:
            _add_lanes(sheet, context, dict(islice(lanes.items(), MAX_LANES)), width)
        # A job that hangs while it is watched must not leave the cursor where it was.
        if sheet.index_of(self.selected) is None or (finding and not self._had_finding):
            self.selected = lead_box or lead
        self._had_finding = finding is not None
        return sheet

    def _list(self, snapshot: Snapshot, width: int, room: int) -> list[Text]:
        findings = snapshot.findings
        if len(findings) == 1:
            return [Text.assemble(_kind(findings[0]), "  ", _extent(snapshot, findings[0]))]
        first = max(0, min(self._chosen - room // 2, len(findings) - room))
        lines = []
        for index, finding in list(enumerate(findings))[first : first + room]:
            chosen = index == self._chosen
            about = _extent(snapshot, finding) if chosen else Text(plain(finding.summary), "dim")
            left = Text.assemble("▶ " if chosen else "  ", _kind(finding), "  ", about)
            line = spread(left, Text(f" {index + 1} of {len(findings)}", "dim"), width)
            lines.append(clickable(line, f"finding({index})"))
        return lines


def _kind(finding: Finding) -> Text:
    colour = "yellow" if finding.confidence == "possible" else "red"
    return Text(title(finding), f"bold {colour}")


def _extent(snapshot: Snapshot, finding: Finding) -> Text:
    threads = threads_of(snapshot, (*finding.culprits, *finding.victims))
    processes = {(thread.host, thread.pid) for thread in threads if not thread.from_dump}
    parts = [words.count(len(processes), "process")] * bool(processes) + [headcount(threads)]
    if finding.still_for is not None:
        parts.insert(0, f"no progress for {units.duration(finding.still_for)}")
    return Text(", ".join(parts))


def _census(snapshot: Snapshot) -> Text:
    gone = labels.ended(snapshot)
    states = Counter(labels.motion(thread, gone) for thread in snapshot.threads.values())
    return Text(", ".join(f"{count:,} {state}" for state, count in states.most_common()))


def _add_deaths(sheet: Sheet, snapshot: Snapshot, width: int, limit: int) -> None:
    shown = snapshot.deaths[:limit]
    for index, death in enumerate(shown):
        line = Text(plain(death_text(death)), "" if index else "red")
        line.append(f", by {labels.clock(death.at)}", "dim")
        if death is shown[-1] and (later := len(snapshot.deaths) - len(shown)):
            line.append(f"; {later:,} more after it, on page 2", "dim")
        sheet.add_field("" if index else "Deaths", line, width)


def _add_overview(sheet: Sheet, snapshot: Snapshot, layout: Layout, width: int, limit: int) -> None:
    """Where the threads that are not in the graph are."""
    drawn = {thread.id for box in layout.boxes for thread in box.threads}
    threads = [thread for thread in focus.leading_first(snapshot) if thread.id not in drawn]
    places = {thread.id: place for place, thread in enumerate(threads)}
    groups = sorted(group_threads(threads), key=lambda group: places[group[0].id])
    room, gone = width * 2 // 5, labels.ended(snapshot)
    if snapshot.foreground:  # the idle background, which comes last, is then only counted
        limit = min(limit, sum(not group[0].idle for group in groups))
    for group in groups[:limit]:
        name = fit(labels.who(group, with_host=layout.with_host), room)
        where = labels.where(group[0].stack, width - room - 9)
        state = fit(labels.styled_motion(group[0], gone), 8)
        lines = focus.excerpt(snapshot, group[0].stack, 0)
        code = [Text(" " * (room + 11) + line.text) for line in lines]
        sheet.add(Text.assemble(name, " ", state, where), *code, key=group[0].id)
    if rest := sum(map(len, groups[limit:])):
        sheet.add(Text(f"… and {words.count(rest, 'more thread')}. Press 2 for all.", "dim"))


def _height_of_culprits(layout: Layout, graph: Sheet) -> int:
    """The lines of the graph down to the last culprit's arrow."""
    ends = [*(item.first for item in graph.items[1:]), graph.length]
    pairs = zip(layout.boxes, ends, strict=False)
    return max((end for box, end in pairs if box.role == "culprit"), default=0)


def _add_lanes(sheet: Sheet, context: PageContext, roles: dict[str, str], width: int) -> None:
    """Where progress stopped, for these threads."""
    timeline = context.timeline
    lanes = {lane.id: lane for lane in timeline.lanes if lane.id in roles} if timeline else {}
    if timeline and lanes:
        length = max(timeline.end - timeline.begin, 0.1)
        chart = Chart(timeline.end, timeline.begin, length, context.at, width)
        sheet.add_gap()
        sheet.add(chart.axis())
        sheet.add(*(chart.row(lanes[id], role) for id, role in roles.items() if id in lanes))


def _add_hot_functions(sheet: Sheet, finding: Finding) -> None:
    for index, hot in enumerate(finding.hot_functions[:MAX_REMARKS]):
        sheet.add(Text.assemble(fit("" if index else "Hot", 10, "bold"), _hot(hot)))


def _add_evidence(sheet: Sheet, finding: Finding, width: int) -> None:
    assumed = [f"{each.text} ({each.grade})" for each in finding.assumptions]
    _add_all(sheet, "Assumes", assumed, width)
    _add_all(sheet, "Messages", [finding.messages or ""], width)
    _add_all(sheet, "Evidence", list(finding.details), width)
    for index, event in enumerate(finding.last_events[-MAX_REMARKS:]):
        line = Text.assemble((labels.clock(event.at), "dim"), " ", plain(event.text))
        sheet.add_field("" if index else "History", line, width)


def _hot(hot: HotFunction) -> Text:
    function = frame_text(Frame(hot.function, hot.module, hot.file, hot.line))
    bar = fit("▇" * round(min(1.0, hot.share) * 10), 11, "yellow")
    return Text.assemble(f"{hot.share:4.0%} ", bar, function)


def _add_remarks(sheet: Sheet, snapshot: Snapshot, width: int) -> None:
    _add_all(sheet, "Ended", [snapshot.ending or ""], width)
    _add_all(sheet, "Note", [note.summary for note in snapshot.notes], width)
    _add_all(sheet, "Not seen", list(snapshot.blind_spots), width)
    if snapshot.dropped_events:
        _add_all(sheet, "Dropped", [words.count(snapshot.dropped_events, "event")], width)


def _add_all(sheet: Sheet, name: str, sentences: list[str], width: int) -> None:
    if len(sentences) > MAX_REMARKS:
        sentences = [*sentences[:MAX_REMARKS], f"… and {len(sentences) - MAX_REMARKS:,} more"]
    for sentence in filter(None, sentences):
        sheet.add_field(name, Text(plain(sentence)), width)
        name = ""
