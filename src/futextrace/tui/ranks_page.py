"""The ranks against their last collectives, and their stacks merged."""

from functools import partial

from rich.text import Text

from futextrace.render import ranks
from futextrace.tui.labels import plain
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, fit

_RANKS = 20  # columns
_CELL = 19
_STYLES = {"done": "dim", "open": "yellow", "enqueued": "", "absent": "bold red"}


class RanksPage(Page):
    title = "Ranks"
    filters = True
    detail_place = "beside"
    keys = (("/", "filter", "ask('filter')"), ("enter", "details", "enter"))

    def thread(self) -> str | None:
        return (self.selected or "").partition(" ")[2]

    def sheet(self, context: PageContext, width: int) -> Sheet:
        sheet = Sheet()
        columns = max(1, (width - _RANKS) // _CELL)
        tables = [t for t in ranks.tables(context.snapshot, columns) if context.matches(t.label)]
        branches = ranks.merged_stacks(context.snapshot)
        # A job has dozens of groups, and those in step must not hide the stacks.
        for table in (each for each in tables if each.divergence is not None):
            _add_table(sheet, table, width)
        if branches and context.matches("stacks", *(branch.text for branch in branches)):
            sheet.add(Text("Stacks, outermost first", "bold"))
            for branch in branches:
                key = f"{len(sheet.lines)} {branch.thread}"
                sheet.add(partial(_branch, branch, width), key=key)
            sheet.add_gap()
        for table in (each for each in tables if each.divergence is None):
            _add_table(sheet, table, width)
        if tables:
            sheet.add(fit(ranks.LEGEND, width, "dim"))
        elif not sheet.lines:
            sheet.add(context.nothing("ranks"))
        return sheet


def _add_table(sheet: Sheet, table: ranks.Table, width: int) -> None:
    sheet.add(fit(plain(table.label), width, "bold"))
    titles = (
        fit(f"#{n:,} ◀ diverges", _CELL, "bold red")
        if n == table.divergence
        else fit(f"#{n:,}", _CELL, "bold dim")
        for n in table.numbers
    )
    sheet.add(Text.assemble(" " * _RANKS, *titles))
    for row in table.rows:
        lines = [partial(_row, row)]
        if any(cell.tensors for cell in row.cells):
            lines.append(partial(_tensors, row))
        if row.transfer:
            lines.append(partial(_transfer, row))
        sheet.add(*lines, key=f"{len(sheet.lines)} {row.thread or ''}")
    sheet.add_gap()


def _row(row: ranks.Row) -> Text:
    cells = (
        fit(f"{ranks.MARKS[cell.state]} {plain(cell.name)}", _CELL - 1, _STYLES[cell.state]) + " "
        for cell in row.cells
    )
    return Text.assemble(fit(row.ranks, _RANKS - 1, "bold red" if row.culprit else ""), " ", *cells)


def _tensors(row: ranks.Row) -> Text:
    cells = (fit(f"  {plain(cell.tensors)}", _CELL - 1, "dim") + " " for cell in row.cells)
    return Text.assemble(" " * _RANKS, *cells)


def _transfer(row: ranks.Row) -> Text:
    return Text(f"{' ' * _RANKS}{ranks.MARKS['open']} {plain(row.transfer)}", "yellow")


def _branch(branch: ranks.Branch, width: int) -> Text:
    style = "bold red" if branch.culprit else ""
    rail = "│ " * max(0, branch.depth - 1) + ("├ " if branch.ranks else "│ ") * bool(branch.depth)
    line = Text.assemble(fit(branch.ranks, _RANKS, style), (rail, "dim"), plain(branch.text))
    return fit(line, width)
