"""Threads, waits and times as styled text. Whatever came from the job goes through `plain`."""

import math
from collections.abc import Container, Sequence
from itertools import takewhile

from rich.cells import cell_len
from rich.text import Text

from futextrace.model.snapshot import Edge, ProcessView, Snapshot, ThreadView
from futextrace.model.state import Stack
from futextrace.model.units import duration
from futextrace.render.explain.rank_wording import rank_list
from futextrace.render.focus import SourceLine
from futextrace.render.frames import function_name, source, telling_frames
from futextrace.render.groups import group_name
from futextrace.render.safe import clip
from futextrace.render.words import EVIDENCE, count, is_guess, ranges

MARKS = {"culprit": Text("● ", "bold red"), "victim": Text("○ ", "yellow"), "": Text("  ")}
ROLE_ORDER = {"culprit": 0, "victim": 1, "": 2}
_MOTION_STYLES = {
    "moving": "green",
    "busy": "yellow",
    "stopped": "red",
    "ticking": "dim",
    "idle": "dim",
    "ended": "dim",
}
_TEXT_LIMIT = 2000


def plain(text: str) -> str:
    return clip(text, _TEXT_LIMIT)


def roles(snapshot: Snapshot) -> dict[str, str]:
    """By thread id, over all findings."""
    victims = {id: "victim" for finding in snapshot.findings for id in finding.victims}
    return victims | {id: "culprit" for finding in snapshot.findings for id in finding.culprits}


def who(threads: Sequence[ThreadView], *, with_host: bool = False) -> Text:
    return Text(group_name(threads, with_host=with_host), "bold")


def source_line(line: SourceLine, digits: int) -> Text:
    number = f"{'▶' if line.current else ' '} {line.number:>{digits}}  "
    return Text.assemble((number, "green" if line.current else "dim"), line.text)


def names(threads: Sequence[ThreadView]) -> str:
    """The threads' own name, or what their names have in common: "pool-*"."""
    first, last = min(t.name for t in threads), max(t.name for t in threads)
    if first == last:
        return plain(first)
    common = "".join(
        a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    )
    return f"{plain(common)}*" if common else "threads"


def processes(group: Sequence[ProcessView], *, with_host: bool = False) -> Text:
    if group[0].from_dump:
        return Text(rank_list(process.rank or 0 for process in group), "bold")
    ranks = [process.rank for process in group if process.rank is not None]
    hosts = {process.host for process in group}
    names = dict.fromkeys(plain(process.name) for process in group)
    parts = [", ".join(list(names)[:2]) + (", …" if len(names) > 2 else "")]
    if ranks:
        parts.insert(0, f"{'ranks' if len(set(ranks)) > 1 else 'rank'} {ranges(ranks)}")
    if len(group) == 1 or not ranks:
        parts.append(ranges((process.pid for process in group), 3))
    if with_host:
        parts.append(f"on {plain(group[0].host) if len(hosts) == 1 else count(len(hosts), 'host')}")
    return Text(" ".join(parts), "bold")


def ended(snapshot: Snapshot) -> set[tuple[str, int]]:
    """The processes whose threads are shown as they were last seen. A pid can be used again."""
    living = {(each.host, each.pid) for each in snapshot.processes if not each.ended}
    return {(each.host, each.pid) for each in snapshot.processes} - living


def motion(thread: ThreadView, gone: Container[tuple[str, int]] = ()) -> str:
    if (thread.host, thread.pid) in gone:
        return "ended"
    return "idle" if thread.idle else thread.motion


def styled_motion(thread: ThreadView, gone: Container[tuple[str, int]] = ()) -> Text:
    word = motion(thread, gone)
    return Text(word, _MOTION_STYLES.get(word, ""))


def still_for(threads: Sequence[ThreadView]) -> str:
    """How long all of them have made no progress; empty if that is not known."""
    shortest = min(thread.still_for or 0 for thread in threads)
    return duration(shortest) if shortest else ""


def state(threads: Sequence[ThreadView]) -> Text:
    still = still_for(threads)
    return Text.assemble(styled_motion(threads[0]), f" {still}" if still else "")


def where(stack: Stack, width: int) -> Text:
    """The telling frames. To fit, the middle ones are left out."""
    frames = telling_frames(stack)
    if not frames:
        return Text("(no stack)", "dim")
    place = f"{source(frames[0])} ".lstrip()
    calls = [function_name(frame) for frame in frames]
    for shorter in ([calls[0], "…", *calls[-2:]], [calls[0], "…", calls[-1]]):
        if cell_len(place + " > ".join(calls)) > width and len(frames) >= len(shorter):
            calls = shorter
    return Text.assemble((place, "green"), Text.assemble((" > ", "dim")).join(map(Text, calls)))


def evidence(edge: Edge) -> Text:
    style = "italic yellow" if is_guess(edge.evidence) else "dim"
    return Text(EVIDENCE[edge.evidence], style)


def clock(seconds: float, *, tenths: bool = True) -> str:
    """As in "0:12.5" or "1:02:03.0"."""
    whole, tenth = divmod(round(max(0.0, seconds) * 10), 10)
    minutes, second = divmod(whole, 60)
    hours, minute = divmod(minutes, 60)
    text = f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return f"{text}.{tenth}" if tenths else text


def parse_clock(text: str) -> float | None:
    seconds = 0.0
    try:
        for part in text.split(":", 2):
            seconds = seconds * 60 + float(part)
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
