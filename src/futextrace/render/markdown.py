"""The report as Markdown, for a bug tracker."""

import re
from collections.abc import Sequence

from futextrace import __version__
from futextrace.model.snapshot import Snapshot
from futextrace.render.report import Entry, sections
from futextrace.render.safe import plain

# Backslashes do not stop a tracker from linking mentions, issue numbers and addresses: code does.
_LINKABLE = re.compile(r"[@#]\w|://|www\.", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|$!#]")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")
_WORD = re.compile(r"`([^`]+)`(?=[).,;:]*(?: |$))|[^ ]+")


def render_markdown(snapshot: Snapshot, *, verbose: bool = False) -> str:
    """The report, with no final newline."""
    blocks: list[str] = []
    for section in sections(snapshot, verbose=verbose):
        if section.title:
            blocks.append(f"### {section.title}" + (f": {section.scope}" if section.scope else ""))
            blocks.append(_escaped(section.summary))
        if section.drawing:
            blocks.append(_fenced(section.drawing))
        blocks += map(_entry, section.entries)
    blocks.append(f"_futextrace {__version__}, {_escaped(plain(snapshot.backend))} backend_")
    return "\n\n".join(block for block in blocks if block)


def _entry(entry: Entry) -> str:
    if entry.laid_out:
        return f"**{entry.label}**\n\n{_fenced(entry.lines)}"
    if len(entry.lines) == 1:
        return f"**{entry.label}:** {_escaped(entry.lines[0])}"
    return f"**{entry.label}**\n\n" + "\n".join(f"- {_escaped(line)}" for line in entry.lines)


def _escaped(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", _WORD.sub(_word, text.strip()))


def _word(match: re.Match[str]) -> str:
    word = match.group()
    if match.group(1) or _LINKABLE.search(word):
        code = match.group(1) or word
        ticks = _ticks(code, 1)
        return f"{ticks} {code} {ticks}" if "`" in code else f"{ticks}{code}{ticks}"
    return _MARKUP.sub(r"\\\g<0>", word)


def _fenced(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    fence = _ticks(body, 3)
    return f"{fence}text\n{body}\n{fence}"


def _ticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
