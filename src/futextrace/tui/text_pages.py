"""The pages that are only read: the report and the help."""

from functools import partial

from rich.text import Text

from futextrace.render.text import render_text
from futextrace.tui.page import Page, Scene
from futextrace.tui.sheet import Sheet, fit

KEYS = (
    ("1 … 6", "go to a page"),
    ("↑ ↓ j k", "select; PgUp PgDn Home End"),
    ("enter", "follow a wait, open a group"),
    ("esc", "go back, clear the filter"),
    ("n N", "next, previous finding"),
    ("/", "filter by any words"),
    ("s", "sort the threads"),
    ("i", "show or hide idle threads"),
    ("g", "group threads or lanes"),
    ("z tab", "enlarge, scroll the details"),
    ("v", "the full report, on page 6"),
    ("q", "quit; the job goes on"),
    ("space", "play or pause"),
    ("← →", "step through time"),
    ("[ ]", "ten steps"),
    ("< >", "the beginning, the end"),
    ("h", "the start of the hang"),
    ("t", "go to a time"),
    ("+ -", "zoom the timeline"),
    ("w", "save a trace (live only)"),
    ("c", "copy the report"),
    ("d", "dark or light"),
    ("mouse", "click, double-click, scroll"),
    ("?", "this help"),
)
LEGEND = (
    ("┏━━┓ ┃", "bold red", "the cycle, or the thread that a chain of waits ends at"),
    ("──── │", "", "a wait that was read from memory or the kernel"),
    ("╌╌╌╌ ╎", "yellow", "a guess, from history, stacks or elimination"),
    ("▼ ▶ ◀", "", "points at the thread that could end the wait"),
    ("╳", "", "nobody in sight can end the wait"),
)


class ReportPage(Page):
    title = "Report"
    keys = (("c", "copy", "copy"), ("v", "verbose", "option('verbose')"))

    def __init__(self) -> None:
        super().__init__()
        self.verbose = False

    def option(self, name: str) -> None:
        if name == "verbose":
            self.verbose = not self.verbose

    def sheet(self, scene: Scene, width: int) -> Sheet:
        report = render_text(scene.snapshot, verbose=self.verbose, width=width)
        return Sheet(lines=[partial(Text, line) for line in report.splitlines()])


class HelpPage(Page):
    title = "Help"

    def sheet(self, scene: Scene, width: int) -> Sheet:
        sheet = Sheet()
        cells = [Text.assemble(fit(key, 9, "bold"), fit(action, 29)) for key, action in KEYS]
        half = len(cells) // 2
        sheet.add(*(left + right for left, right in zip(cells[:half], cells[half:], strict=True)))
        sheet.add(Text())
        sheet.add(*(Text.assemble(fit(sign, 9, style), text) for sign, style, text in LEGEND))
        return sheet
