"""Sockets and pipes, with the ledger that says where their bytes are."""

from functools import partial

from rich.text import Text

from futextrace.model import units
from futextrace.model.snapshot import Connection, Flow, Snapshot
from futextrace.render import focus, words
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, clickable, fit

STAGES = ("WRITTEN", "UNSENT", "IN FLIGHT", "UNREAD", "READ")
STAGE_WIDTH = 10
MAX_NAMED = 3


class ConnectionsPage(Page):
    title = "Connections"
    filters = True
    detail_place = "below"
    keys = (
        ("/", "filter", "ask('filter')"),
        ("enter", "last writer", "enter"),
        ("i", "all pipes", "option('idle')"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._connections: dict[str, Connection] = {}
        self._show_quiet = False

    def option(self, name: str) -> None:
        if name == "idle":
            self._show_quiet = not self._show_quiet

    def thread(self) -> str | None:
        connection = self._connections.get(self.selected or "")
        flows = [flow for _, _, flow in _directions(connection)] if connection else []
        written = [flow for flow in flows if flow.last_writer]
        last = max(written, key=lambda flow: flow.last_written_at or 0, default=None)
        return last.last_writer if last else None

    def sheet(self, context: PageContext, width: int) -> Sheet:
        ends = _Ends(context.snapshot)
        room = min(48, width - len(STAGES) * STAGE_WIDTH)
        stages = [fit(stage, STAGE_WIDTH, right=True) for stage in STAGES]
        title = fit("BYTES (? is unknown)", room)
        sheet = Sheet([Text.assemble(title, *stages, style="bold dim")])
        self._connections = {}
        snapshot = context.snapshot
        show_all = self._show_quiet or context.query
        shown = snapshot.connections if show_all else focus.without_quiet_pipes(snapshot)
        # Those with bytes on their way are the ones that a person came to see.
        for connection in sorted(shown, key=lambda c: not _has_backlog(c)):
            both = (*connection.near, *connection.far)
            if context.query and not context.matches(
                connection.protocol, connection.label, *(ends.name((end,)) for end in both)
            ):
                continue
            key = f"{connection.label} {both}"
            if key in self._connections:
                key += f" {len(self._connections)}"
            self._connections[key] = connection
            rows = [partial(_ledger, ends, *way, room) for way in _directions(connection)]
            sheet.add(partial(_heading, connection), *rows, key=key)
        if hidden := len(snapshot.connections) - len(shown):
            pipes = words.count(hidden, "empty pipe")
            sheet.add(Text(f"Hidden: {pipes} that no stuck thread waits on.", "dim"))
        if not sheet.lines:
            sheet.add(context.nothing("connections"))
        return sheet

    def detail(self, context: PageContext, width: int) -> Sheet:
        connection = self._connections.get(self.selected or "")
        if connection is None:
            return Sheet()
        sheet, ends = Sheet([_heading(connection)]), _Ends(context.snapshot)
        for source, sink, flow in _directions(connection):
            sheet.add(Text(f"{ends.name(source)} → {ends.name(sink)}", "bold"))
            for what, thread, at in (
                ("  Last write", flow.last_writer, flow.last_written_at),
                ("  Last read", flow.last_reader, flow.last_read_at),
            ):
                sheet.add_field(what, _last_use(context.snapshot, thread, at), width, 14)
            if (flow.datagrams_sent, flow.datagrams_read, flow.drops) != (None, None, None):
                sent, read = _number(flow.datagrams_sent), _number(flow.datagrams_read)
                counts = Text(f"{sent} sent, {read} read, {_number(flow.drops)} dropped")
                sheet.add_field("  Datagrams", counts, width, 14)
        return sheet


class _Ends:
    def __init__(self, snapshot: Snapshot) -> None:
        self._processes = {f"{each.host}/{each.pid}": each for each in snapshot.processes}

    def name(self, ids: tuple[str, ...]) -> str:
        known = [self._processes[id] for id in ids if id in self._processes]
        if known:
            return labels.processes(known).plain
        return plain(", ".join(ids[:MAX_NAMED])) or "unseen"

    def number(self, ids: tuple[str, ...]) -> str:
        """Shorter than the name."""
        first = self._processes.get(ids[0]) if ids else None
        if first is None:
            return self.name(ids)
        number = f"pid {first.pid}" if first.rank is None else f"rank {first.rank}"
        return f"{number},…" if ids[1:] else number


def _directions(connection: Connection) -> list[tuple[tuple[str, ...], tuple[str, ...], Flow]]:
    near, far, inbound = connection.near, connection.far, connection.inbound
    return [(near, far, connection.outbound), *([(far, near, inbound)] if inbound else [])]


def _has_backlog(connection: Connection) -> bool:
    flows = (flow for _, _, flow in _directions(connection))
    return any(flow.unsent or flow.in_flight or flow.unread or flow.drops for flow in flows)


def _heading(connection: Connection) -> Text:
    label = connection.label.removeprefix(f"{connection.protocol}:")
    return Text.assemble((plain(connection.protocol), "bold"), " ", (plain(label), "cyan"))


def _number(value: int | None) -> str:
    return "?" if value is None else f"{value:,}"


def _ledger(
    ends: _Ends, source: tuple[str, ...], sink: tuple[str, ...], flow: Flow, room: int
) -> Text:
    way = f"  {ends.name(source)} → {ends.name(sink)}"
    line = fit(way if len(way) <= room else f"  {ends.number(source)} → {ends.number(sink)}", room)
    for index, value in enumerate(
        (flow.written, flow.unsent, flow.in_flight, flow.unread, flow.read)
    ):
        text = units.size(value) if value and value >= 10**7 else _number(value)
        style = "dim" if not value else "bold yellow" if 0 < index < 4 else ""
        line.append(fit(text, STAGE_WIDTH, style, right=True))
    return line


def _last_use(snapshot: Snapshot, id: str | None, at: float | None) -> Text:
    parts = []
    if at is not None:
        parts.append(Text(f"{units.duration(max(0.0, snapshot.at - at))} ago"))
    if thread := snapshot.threads.get(id or ""):
        parts.append(Text("by ") + clickable(labels.who([thread]), f"visit({id!r})"))
    elif id:
        parts.append(Text(f"by {plain(id)}, which has gone"))
    return Text(" ").join(parts) or Text("not seen", "dim")
