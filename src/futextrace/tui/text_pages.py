"""The pages that are only read: the report and the help."""

from functools import partial

from rich.text import Text

from futextrace.render.text import render_text
from futextrace.tui.keys import KEYS
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, fit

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

    def sheet(self, context: PageContext, width: int) -> Sheet:
        report = render_text(context.snapshot, verbose=self.verbose, width=width)
        return Sheet(lines=[partial(Text, line) for line in report.splitlines()])


class HelpPage(Page):
    title = "Help"

    def sheet(self, context: PageContext, width: int) -> Sheet:
        sheet = Sheet()
        cells = [Text.assemble(fit(key, 9, "bold"), fit(action, 29)) for key, action, _ in KEYS]
        half = len(cells) // 2
        sheet.add(*(left + right for left, right in zip(cells[:half], cells[half:], strict=True)))
        sheet.add(Text())
        sheet.add(*(Text.assemble(fit(sign, 9, style), text) for sign, style, text in LEGEND))
        return sheet
