"""Processes and their threads: state, what each waits on, and for how long."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from rich.text import Text

from futextrace.model.snapshot import ProcessView, Snapshot, ThreadView
from futextrace.render import focus
from futextrace.render.groups import group_threads, headcount, spans_hosts
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, clickable, fit, spread

Group = list[ThreadView]

SORTS: dict[str, Callable[[ThreadView], float | str] | None] = {
    "process": None,
    "time without progress": lambda thread: -(thread.still_for or 0),
    "CPU": lambda thread: -(thread.cpu_share or 0),
    "name": lambda thread: thread.name.lower(),
}
MAX_DEPTH = 6


class ThreadsPage(Page):
    title = "Threads"
    filters = True
    detail_place = "below"
    keys = (
        ("enter", "follow", "enter"),
        ("/", "filter", "ask('filter')"),
        ("s", "sort", "option('sort')"),
        ("i", "idle", "option('idle')"),
        ("g", "group", "option('group')"),
        ("z", "stack", "enlarge"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._sort = "process"
        self._grouped = True
        self._show_idle = False
        self._opened: set[str] = set()  # the keys of groups
        self._revealed: str | None = None
        self._threads: dict[str, str] = {}  # by item
        self._roles: dict[str, str] = {}
        self._places: dict[str, int] = {}  # by thread; equal for those with equal stacks

    def thread(self) -> str | None:
        return self._threads.get(self.selected or "")

    def reveal(self, thread: str) -> None:
        """Select a thread, even if it is idle or in a group."""
        self.selected = self._revealed = thread

    def toggle_selected(self) -> bool:
        """Open or close the selected group. False if the selection is not one."""
        if not (self.selected and self.selected.startswith("group ")):
            return False
        self._opened ^= {self.selected}
        self._revealed = None
        return True

    def option(self, name: str) -> str | None:
        if name == "sort":
            names = list(SORTS)
            self._sort = names[(names.index(self._sort) + 1) % len(names)]
            self.selected = ""
        elif name == "idle":
            self._show_idle = not self._show_idle
        elif name == "group":
            self._grouped = not self._grouped
            self.selected = self.thread()
        return None

    def sheet(self, context: PageContext, width: int) -> Sheet:
        snapshot, sheet = context.snapshot, Sheet()
        self._roles, self._threads = labels.roles(snapshot), {}
        matching = [
            thread for thread in snapshot.threads.values() if context.matches_thread(thread)
        ]
        show_idle = self._show_idle or context.query or all(thread.idle for thread in matching)
        lead = next(iter(focus.leading(snapshot)), None)
        shown = [t for t in matching if show_idle or not t.idle or t.id in (lead, self._revealed)]
        if self.selected is None:
            self.selected = lead
        self._places = {t.id: n for n, group in enumerate(group_threads(shown)) for t in group}
        columns = _Columns(snapshot, self._roles, width)
        if order := SORTS[self._sort]:
            self._add_threads(sheet, columns, sorted(shown, key=order), "", flat=True)
        else:
            self._add_tree(sheet, columns, context, shown)
        if not sheet.lines:
            sheet.add(context.nothing("threads"))
        hidden = len(matching) - len(shown)
        about = f"{headcount(shown) or '0 threads'} by {self._sort}"
        about += f", {hidden:,} idle hidden" if hidden else ""
        legend = Text.assemble(
            labels.MARKS["culprit"], "culprit  ", labels.MARKS["victim"], "victim"
        )
        sheet.header = [spread(Text(about, "dim"), legend, width), columns.header()]
        return sheet

    def _likeness(self, thread: ThreadView) -> Hashable:
        if not self._grouped:
            return thread.id
        return self._roles.get(thread.id), thread.process_name, thread.idle, self._places[thread.id]

    def _add_tree(
        self, sheet: Sheet, columns: "_Columns", context: PageContext, shown: Group
    ) -> None:
        members: dict[tuple[str, int], Group] = {}
        for thread in shown:
            members.setdefault((thread.host, thread.pid), []).append(thread)
        # Ranks and sibling workers whose threads all look alike share one entry.
        entries: dict[Hashable, tuple[int, list[ProcessView], Group]] = {}
        for depth, process in _in_tree_order(context.snapshot):
            threads = members.get((process.host, process.pid), [])
            if not threads and context.query and not context.matches(process.name, process.pid):
                continue
            family = (process.host, process.parent) if process.rank is None else None
            looks = frozenset(map(self._likeness, threads))
            alike = (depth, family, process.name, columns.fate(process), process.in_job, looks)
            entry = entries.setdefault(alike if self._grouped else process, (depth, [], []))
            entry[1].append(process)
            entry[2].extend(threads)
        for depth, processes, threads in entries.values():
            indent = "  " * min(depth, MAX_DEPTH)
            sheet.add(partial(columns.processes, indent, processes))
            threads.sort(key=lambda t: labels.ROLE_ORDER[self._roles.get(t.id, "")])
            self._add_threads(sheet, columns, threads, indent, flat=len(processes) > 1)

    def _add_threads(
        self, sheet: Sheet, columns: "_Columns", threads: Group, indent: str, *, flat: bool
    ) -> None:
        groups: dict[Hashable, Group] = {}
        for thread in threads:
            groups.setdefault(self._likeness(thread), []).append(thread)

        def add(key: str, prefix: str, group: Group) -> None:
            self._threads[key] = group[0].id
            sheet.add(partial(columns.threads, indent + prefix, group, flat), key=key)

        for group in groups.values():
            if len(group) == 1:
                add(group[0].id, "  ", group)
                continue
            key = f"group {min(thread.id for thread in group)}"
            if any(thread.id == self._revealed for thread in group):
                self._opened.add(key)
            add(key, "▾ " if key in self._opened else "▸ ", group)
            if key in self._opened:
                for thread in group:
                    add(thread.id, "    ", [thread])
            elif any(thread.id == self.selected for thread in group):
                self.selected = key


def _in_tree_order(snapshot: Snapshot) -> Iterator[tuple[int, ProcessView]]:
    ordered = sorted(snapshot.processes, key=lambda p: (p.rank or 0, p.host, p.pid))
    known = {(process.host, process.pid) for process in ordered}
    children: dict[tuple[str, int | None], list[ProcessView]] = {}
    for process in ordered:
        children.setdefault((process.host, process.parent), []).append(process)
    roots = [process for process in ordered if (process.host, process.parent) not in known]
    # All of them come again after the roots, because reused pids can make a loop of parents.
    pending = [(0, process) for process in reversed([*roots, *ordered])]
    seen: set[ProcessView] = set()
    while pending:
        depth, process = pending.pop()
        if process not in seen:
            seen.add(process)
            yield depth, process
            below = children.get((process.host, process.pid), [])
            pending += [(depth + 1, child) for child in reversed(below)]


class _Columns:
    def __init__(self, snapshot: Snapshot, roles: dict[str, str], width: int) -> None:
        self._snapshot, self._roles = snapshot, roles
        self._with_host = spans_hosts(snapshot)
        self._deaths = {(death.host, death.pid): death for death in snapshot.deaths}
        self._gone = labels.ended(snapshot)
        self._name = max(24, min(34, width // 3))
        self._rest = width - self._name - 24

    def _row(self, mark: Text, name: Text, state: Text, time: str, cpu: str, rest: Text) -> Text:
        return Text.assemble(
            *(mark, fit(name, self._name), " ", fit(state, 7)),
            *(fit(time, 7, right=True), fit(cpu, 5, right=True), "  ", fit(rest, self._rest)),
        )

    def header(self) -> Text:
        last = Text("WAITS ON, OR RUNS")
        row = self._row(labels.MARKS[""], Text("THREAD"), Text("STATE"), "FOR", "CPU", last)
        row.stylize("bold dim")
        return clickable(row, "option('sort')")

    def fate(self, process: ProcessView) -> str:
        return focus.fate(process, self._deaths.get((process.host, process.pid)))

    def processes(self, indent: str, processes: Sequence[ProcessView]) -> Text:
        first = processes[0]
        facts = [
            self.fate(first),
            not first.in_job and "outside the job",
            focus.usage_text(processes),
            first.python and f"Python {first.python}",
        ]
        about = plain(", ".join(fact for fact in facts if fact))
        name = labels.processes(processes, with_host=self._with_host)
        style = "red" if (first.host, first.pid) in self._deaths else "dim"
        return Text.assemble("  ", indent, name, "  ", (about, style))

    def threads(self, prefix: str, group: Group, flat: bool) -> Text:
        first = group[0]
        name = labels.names(group)
        if len(group) > 1:
            label = Text.assemble(
                prefix, (f"{sum(1 + t.unread for t in group):,} × ", "bold"), name
            )
        else:
            owner = f"rank {first.rank}" if flat and first.rank is not None else str(first.tid)
            owner = "" if first.from_dump else owner
            label = spread(Text(prefix + name), Text(owner, "dim"), self._name)
        edge = self._snapshot.edges.get(first.id)
        if waited := edge.resource.label if edge else first.wait and first.wait.label:
            rest = Text.assemble((plain(waited), "dim" if first.idle else "cyan"))
            if (room := self._rest - rest.cell_len - 2) > 16:
                rest = Text.assemble(rest, "  ", labels.where(first.stack, room))
        else:
            rest = labels.where(first.stack, self._rest)
        shares = [thread.cpu_share for thread in group if thread.cpu_share is not None]
        return self._row(
            labels.MARKS[self._roles.get(first.id, "")],
            label,
            labels.styled_motion(first, self._gone),
            labels.still_for(group),
            f"{sum(shares) / len(shares):.0%}" if shares else "",
            rest,
        )
