"""Draws a finding's cycle or chain, and lists of threads, as lines of text."""

import textwrap
from collections.abc import Sequence

from futextrace.model.snapshot import Edge, Snapshot, ThreadView
from futextrace.model.units import duration
from futextrace.render.chain import Link, shortened
from futextrace.render.frames import callers, frame_text, location, short_stack, telling_frames
from futextrace.render.groups import Group, group_name, headcount, short_name, spans_hosts
from futextrace.render.safe import clip
from futextrace.render.words import EVIDENCE, count, listed

_MAX_LINKS = 6
_WIDEST = 110  # beyond this, the eye loses the evidence in the right margin
_STACK_FRAMES = 7
_TEXT_LIMIT = 400
_MOTIONS = {"moving": "running", "busy": "busy on a CPU", "stopped": "stopped"}


def wrapped(text: str, width: int, indent: str = "", hang: str = "") -> list[str]:
    """Paths and symbols are never split, so that they can be copied."""
    return textwrap.wrap(
        text,
        max(width, 20),
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_long_words=False,
        break_on_hyphens=False,
    )


def doing(thread: ThreadView) -> str:
    """As in "waits for mutex accounts_lock" or "busy on a CPU"."""
    if thread.motion == "moving" and thread.wait:
        return f"moves on, and was last seen waiting for {clip(thread.wait.label, _TEXT_LIMIT)}"
    if thread.motion in _MOTIONS:
        return _MOTIONS[thread.motion]
    if thread.wait is None and thread.from_dump:
        return "waits for no other rank"
    if thread.wait is None:
        return "wakes on a timer" if thread.motion == "ticking" else "blocked"
    if thread.wait.nature == "sleep":
        return "wakes on a timer" if thread.motion == "ticking" else "asleep"
    verb = "waits in" if thread.wait.call else "waits for"
    verb = "polls for" if thread.motion == "ticking" else verb
    return f"{verb} {clip(thread.wait.label, _TEXT_LIMIT)}"


def edge_text(link: Link) -> str:
    """What the link waits for, and from whom."""
    waiter, edge = link.threads[0], link.edge
    if edge is None:
        return doing(waiter)
    label = clip(edge.resource.label, _TEXT_LIMIT)
    is_lock = waiter.wait is not None and waiter.wait.nature == "lock"
    in_call = waiter.wait is not None and waiter.wait.call is not None
    text = f"{'wants' if is_lock else 'waits in' if in_call else 'waits for'} {label}"
    actor = "thread" if waiter.task is None else "task"
    if edge.holders == (waiter.id,):
        return text + (", which it holds itself" if is_lock else f", which needs this same {actor}")
    if edge.holders[:1] == (waiter.id,) and not edge.needs_all:
        return f"{text}, which needs this same {actor} or {count(len(edge.holders) - 1, 'other')}"
    names_it = waiter.wait is not None and waiter.wait.nature == "end" and len(edge.holders) == 1
    if names_it or not (link.leads_on and link.then):
        return text
    other = short_name(link.then, waiter)
    if len(edge.holders) > 1 and link.leads_elsewhere:
        other += " and others" if edge.needs_all else f" or another {actor}"
    held = "perhaps held by" if edge.evidence == "elimination" else "held by"
    return f"{text}, {held if is_lock else 'which needs'} {other}"


def evidence_text(edge: Edge, already_said: str = "") -> str:
    detail = "" if edge.detail in already_said else f": {clip(edge.detail, _TEXT_LIMIT)}"
    return EVIDENCE[edge.evidence] + detail


class Drawing:
    def __init__(self, snapshot: Snapshot, width: int, verbose: bool) -> None:
        self._width = width
        self._verbose = verbose
        self._with_host = spans_hosts(snapshot)
        self._sources = snapshot.sources

    def _source_line(self, thread: ThreadView, width: int) -> list[str]:
        for frame in telling_frames(thread.stack)[:1]:
            if text := self._sources.get(frame.file or "", {}).get(frame.line or 0, "").strip():
                return [f"    {clip(text, max(20, width - 4))}"]
        return []

    def name(self, group: Group) -> str:
        return group_name(group, with_host=self._with_host)

    def chain(self, chain: Sequence[Link], cyclic: bool, summary: str) -> list[str]:
        width = min(self._width, _WIDEST) - 4
        shown = shortened(chain, len(chain) if self._verbose else _MAX_LINKS)
        names = [self.name(link.threads) for link in shown if isinstance(link, Link)]
        column = min(max(map(len, names), default=0), width // 2)
        lines: list[str] = []
        last_thread = 0
        for link in shown:
            if isinstance(link, int):
                lines.append(f"… {count(link, 'more thread')}, each waiting for the next")
                continue
            first, last_thread = link.threads[0], len(lines)
            if first.from_dump and not first.stack:  # all its evidence is the dump
                what = _dumped_text(link)
                lines += wrapped(f"{self.name(link.threads):{column}}  {what}", width, "", "    ")
                continue
            lines += _beside(self.name(link.threads), _location(first), column, width)
            lines += self._source_line(first, width)
            if first.from_dump:
                lines += wrapped(_dumped_text(link), width, "  ", "  ")
            elif link.edge:
                lines += _edge_lines(edge_text(link), evidence_text(link.edge, summary), width)
            else:
                lines += wrapped(doing(first), width, "  ", "  ")
        rails = [" │  "] * len(lines)
        if cyclic:
            rails[0], rails[-1] = " ┌▶ ", " └─ "
        elif len(chain) > 1:
            rails[0] = " ┌─ "
            rails[last_thread:] = [" └▶ "] + ["    "] * (len(lines) - last_thread - 1)
        else:
            rails = ["  ▶ "] + ["    "] * (len(lines) - 1)
        return [rail + line for rail, line in zip(rails, lines, strict=True)]

    def groups(
        self, groups: Sequence[Group], width: int, limit: int, *, with_source: bool = False
    ) -> list[str]:
        """A paragraph for each. Of too many, the first and the last are kept."""
        shown = list(groups)
        if len(groups) > limit and not self._verbose:
            shown = [*groups[: limit - 1], groups[-1]]
        lines: list[str] = []
        for group in shown:
            stack = group[0].stack
            under = f" (under {', '.join(outer)})" if (outer := callers(stack)) else ""
            text = f"{self.name(group)}  {_location(group[0])}{under}".rstrip()
            text += f": {_group_doing(group)}"
            lines += wrapped(text, width, hang="  ")
            lines += self._source_line(group[0], width) if with_source else []
        if len(shown) < len(groups):
            rest = groups[limit - 1 : -1]
            threads = headcount(t for group in rest for t in group).replace(" ", " more ", 1)
            lines.append(f"… and {threads} in {count(len(rest), 'place')}")
        return lines

    def stack(self, group: Group, width: int) -> list[str]:
        """The group's name and a short stack, innermost first, as a paragraph."""
        rows = short_stack(group[0].stack, _STACK_FRAMES)
        lines = [f"{self.name(group)}:"]
        for number, row in enumerate(rows):
            text = ("< " if number else "") + ("…" if isinstance(row, int) else frame_text(row))
            if len(lines[-1]) + 1 + len(text) <= width:
                lines[-1] += f" {text}"
            else:
                lines.append(f"  {text}")
        return lines


def _dumped_text(link: Link) -> str:
    first = link.threads[0]
    call = first.wait.call if first.wait else None
    names_its_peer = call is not None and call.pattern == "messages"
    text = edge_text(link) if link.edge and not names_its_peer else doing(first)
    if len({doing(thread) for thread in link.threads[:1000]}) > 1:
        text = f"{doing(first)}, or the like"
    return text.replace("waits", "wait", 1) if len(link.threads) > 1 else text


def _location(thread: ThreadView) -> str:
    return "" if thread.from_dump and not thread.stack else location(thread.stack)


def _edge_lines(text: str, evidence: str, width: int) -> list[str]:
    """The evidence goes in the right margin, so that the sentence can be read past it."""
    lines, evidence = wrapped(text, width, "  ", "  "), f"[{evidence}]"
    if len(lines[-1]) + 2 + len(evidence) <= width:
        return [*lines[:-1], lines[-1] + evidence.rjust(width - len(lines[-1]))]
    return lines + [line.rjust(width) for line in wrapped(evidence, width - 4)]


def _group_doing(group: Group) -> str:
    waits = list(dict.fromkeys(doing(thread) for thread in group[:1000]))
    text = waits[0] if len(waits) == 1 else listed(waits, 1) + " like it"
    if group[0].from_dump and len(group) > 1:
        text = text.replace("waits", "wait", 1)
    still_for = min(thread.still_for or 0 for thread in group)
    return f"{text}, for {duration(still_for)}" if still_for else text


def _beside(name: str, place: str, column: int, width: int) -> list[str]:
    line = f"{name:{column}}  {place}".rstrip()
    return [line] if len(line) <= width else [name, *wrapped(f"in {place}", width, "  ", "  ")]
