"""One thread in full: its wait, who waits for it, and its merged stack."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text

from futextrace.model import units
from futextrace.model.plumbing import is_plumbing
from futextrace.model.snapshot import Snapshot, ThreadView
from futextrace.model.state import Frame
from futextrace.render import focus, words
from futextrace.render.frames import function_name, short_stack, source
from futextrace.render.groups import group_threads, spans_hosts, threads_of
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.sheet import Sheet, clickable, fit, spread

MAX_NAMED = 3
INDENT = 9
AROUND = 3  # lines of source on each side


def thread_detail(snapshot: Snapshot, thread: ThreadView, width: int, *, fold: bool) -> Sheet:
    """With `fold`, the frames of the language's runtime give way to the program's own."""
    name = labels.who([thread], with_host=spans_hosts(snapshot))
    gone = (thread.host, thread.pid) in labels.ended(snapshot)
    state = Text("ended; as last seen", "dim") if gone else labels.state([thread])
    sheet = Sheet([spread(name, state, width)])
    edge, wait = snapshot.edges.get(thread.id), thread.wait
    if label := edge.resource.label if edge else wait and wait.label:
        text = Text.assemble((plain(label), "cyan"))
        if wait and wait.timeout is not None:
            text.append(f", for at most {units.duration(wait.timeout)}")
        sheet.add_field("Waits on", text, width, INDENT)
    if edge:
        holders = _links(snapshot, edge.holders, "and" if edge.needs_all else "or")
        text = Text.assemble(holders or "nobody in sight", "  ", labels.evidence(edge))
        text.append(f": {plain(edge.detail)}" if edge.detail else "", "dim")
        sheet.add_field("Needs", text, width, INDENT)
    waiting = [each.waiter for each in snapshot.edges.values() if thread.id in each.holders]
    if waiters := [each.id for each in threads_of(snapshot, waiting) if not each.idle]:
        sheet.add_field("Blocks", _links(snapshot, waiters, "and"), width, INDENT)
    lines = focus.excerpt(snapshot, thread.stack, 1 if fold else AROUND)
    for index, line in enumerate(lines):
        text = labels.source_line(line, len(str(lines[-1].number)))
        sheet.add(Text.assemble(fit("" if index else "Source", INDENT, "bold"), text))
    frames = short_stack(thread.stack, len(thread.stack)) if fold else thread.stack
    for index, frame in enumerate(frames):
        sheet.add(partial(_frame, "" if index else "Stack", frame, width))
    if not thread.stack:
        sheet.add_field("Stack", Text("not read at this moment", "dim"), width, INDENT)
    own = [
        each for each in snapshot.processes if (each.host, each.pid) == (thread.host, thread.pid)
    ]
    if usage := focus.usage_text(own):
        sheet.add_field("Process", Text(usage), width, INDENT)
    return sheet


def _links(snapshot: Snapshot, ids: Sequence[str], conjunction: str) -> Text:
    threads = threads_of(snapshot, ids)
    groups = [[thread] for thread in threads] if len(ids) <= MAX_NAMED else group_threads(threads)
    named = groups[:MAX_NAMED]
    parts = [clickable(labels.who(group), f"visit({group[0].id!r})") for group in named]
    if others := len(ids) - sum(map(len, named)):
        parts.append(Text(words.count(others, "other thread")))
    return Text(f" {conjunction} ").join(parts)


def _frame(name: str, frame: Frame | int, width: int) -> Text:
    if isinstance(frame, int):
        return Text.assemble(fit(name, INDENT), (f"… {words.count(frame, 'frame')}", "dim"))
    place = source(frame) or plain(frame.module or "")
    room = max(2, width // 2)
    place = place if len(place) <= room else "…" + place[1 - room :]  # keep the line number whole
    right = Text(place, "green" if frame.python or frame.user else "dim")
    style = "bold" if frame.user else "dim" if is_plumbing(frame) else ""
    function = Text(function_name(frame), style)
    return Text.assemble(fit(name, INDENT, "bold"), spread(function, right, width - INDENT))
