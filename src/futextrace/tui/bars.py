"""The fixed lines above and below the pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from futextrace.render import words
from futextrace.render.groups import headcount
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.page import Key, Page
from futextrace.tui.playhead import Playhead
from futextrace.tui.sheet import clickable, fit, spread, time_line, wrap
from futextrace.tui.source import Progress

VERDICT_COLOURS = {
    "hung": "red",
    "stalled": "yellow",
    "busy": "yellow",
    "idle": "blue",
    "unknown": "magenta",
}
MAX_LINES = 4
PROMPTS = {
    "filter": (" Filter: ", "name, wait, function, id or rank:3"),
    "time": (" Go to: ", "seconds or M:SS"),
}


@dataclass
class Prompt:
    what: str
    text: str


class Extras(NamedTuple):
    can_go_back: bool
    can_save: bool


def _padded(text: Text, width: int) -> list[Text]:
    lines = wrap(text, width - 2)
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = [fit(lines[MAX_LINES - 1] + "…", width - 2)]
    return [Text.assemble(" ", line) for line in lines]


def headline(title: str, playhead: Playhead, width: int) -> list[Text]:
    """The verdict and its cause."""
    snapshot = playhead.shown
    if snapshot is None:
        return [Text.assemble(" ", ("futextrace", "bold"), " ", plain(title))]
    colour = VERDICT_COLOURS.get(snapshot.verdict, "yellow" if snapshot.deaths else "green")
    ended = any(process.ended for process in snapshot.processes) and not snapshot.foreground
    word = "ended" if ended and snapshot.verdict == "running" else snapshot.verdict
    verdict = Text(f" {word.upper()} ", f"bold reverse {colour}")
    processes = sum(process.ended is None for process in snapshot.processes)
    actors = headcount(snapshot.threads.values()) or "0 threads"
    size = (
        actors if snapshot.backend == "dump" else f"{words.count(processes, 'process')}, {actors}"
    )
    job = snapshot.job or (playhead.latest.job if playhead.latest else "") or title
    left = Text.assemble(" ", verdict, " ", (plain(job), "bold"))
    if title not in job and title.strip("0123456789, "):  # a bare pid adds nothing
        left.append(f"  {plain(title)}", "dim")
    right = Text(f" {size}, {plain(snapshot.backend)} ", "dim")
    return [spread(left, right, width), *_padded(Text(plain(snapshot.summary)), width)]


def tabs(pages: Sequence[Page], current: Page, query: str, width: int) -> Text:
    line = Text.assemble(("─", "dim"))
    # The other pages' titles give way to a filter.
    cramped = bool(query) and sum(len(page.title) + 4 for page in pages) + len(query) + 4 > width
    for number, page in enumerate(pages):
        tab = Text.assemble(" ", (str(number + 1), "dim"), " " if cramped else f" {page.title} ")
        if page is current:
            tab = Text(f"[{number + 1} {page.title}]", "bold reverse")
        line.append(clickable(tab, f"page({number})"))
    if query:
        line.append(f" /{plain(query)} ", "bold yellow")
    line.append("─" * (width - line.cell_len), "dim")
    return fit(line, width)


def notice(text: str, width: int) -> list[Text]:
    return _padded(Text(plain(text), "bold yellow"), width) if text else []


def stall_notice(began: float, playhead: Playhead) -> str:
    if began <= playhead.begin:
        return "Progress had stopped by the start of the recording."
    return f"Progress stopped at about {labels.clock(began)}."


def progress(progress: Progress, width: int) -> Text:
    line = Text(f" {plain(progress.doing)}… ")
    if progress.done is not None:
        cells = max(0, min(30, width - line.cell_len - 6))
        full = round(cells * progress.done)
        line.append("▇" * full, "blue").append("·" * (cells - full), "dim")
        line.append(f" {progress.done:.0%}")
    return line


def time_bar(playhead: Playhead, width: int) -> Text:
    """Where the moment shown lies in the recording. The hang is the double part of the line."""
    if playhead.live and playhead.pinned is None:
        mode = Text("● live", "green")
    elif playhead.playing:
        mode = Text(f"▶ ×{playhead.speed:g}", "green")
    else:
        mode = Text("‖ paused", "yellow" if playhead.live else "dim")
    left = Text.assemble(" ", fit(mode, 9), (labels.clock(playhead.at), "bold"), " ")
    right = Text(f" {labels.clock(playhead.end)} ", "dim")
    cells = max(1, width - left.cell_len - right.cell_len)
    step = max(playhead.end - playhead.begin, 1e-6) / cells

    def cell(at: float) -> int:
        return max(0, min(cells - 1, int((at - playhead.begin) / step)))

    began, latest = playhead.hang_began, playhead.latest
    hang = range(0)
    if began is not None and latest and latest.findings:
        hang = range(cell(began), cell(latest.at) + 1)
    line = [("═", "red") if index in hang else ("─", "dim") for index in range(cells)]
    line[cell(playhead.at)] = ("◆", "bold blue")
    return Text.assemble(left, time_line(line, left.cell_len, playhead.begin, step), right)


def keys(page: Page, playhead: Playhead, prompt: Prompt | None, extras: Extras, width: int) -> Text:
    """As many keys as fit, and always help and quit."""
    if prompt:
        question, hint = PROMPTS[prompt.what]
        typed = Text.assemble((question, "bold"), plain(prompt.text), (" ", "reverse"), "  ")
        typed.append("" if prompt.text else hint, "dim")
        ends = _key(("enter", "done", "submit")) + _key(("esc", "cancel", "retreat"))
        return spread(typed, ends, width)
    running = playhead.pinned is None if playhead.live else playhead.playing
    resume = "resume" if playhead.live else "play"
    wanted: list[Key] = [
        *([("esc", "back", "retreat")] if extras.can_go_back else []),
        *page.keys,
        ("space", "pause" if running else resume, "play"),
        *([("w", "save", "save")] if extras.can_save else []),
        *([("h", "hang start", "hang")] if playhead.hang_began is not None else []),
        ("←→", "step", "step(1)"),
        ("c", "copy", "copy"),
        ("t", "go to time", "ask('time')"),
        ("d", "theme", "switch_theme"),
    ]
    always = _key(("?", "help", "help")) + _key(("q", "quit", "quit"))
    line = Text()
    for key in map(_key, dict.fromkeys(wanted if playhead.shown else ())):
        if line.cell_len + key.cell_len + always.cell_len < width:
            line.append(key)
    return spread(line, always, width)


def _key(key: Key) -> Text:
    name, meaning, action = key
    return clickable(Text.assemble(" ", (name, "bold blue"), f" {meaning} "), action)
