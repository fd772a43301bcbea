"""The report for a terminal."""

from futextrace.model.snapshot import Snapshot
from futextrace.render.drawing import wrapped
from futextrace.render.report import LABEL_WIDTH, Entry, Section, sections
from futextrace.render.safe import for_encoding


def render_text(
    snapshot: Snapshot,
    *,
    verbose: bool = False,
    width: int = 100,
    saved: str | None = None,
    encoding: str | None = "utf-8",
) -> str:
    """The report, with no final newline, in characters that `encoding` has."""
    width = max(width, 40)
    parts = sections(snapshot, verbose=verbose, width=width, saved=saved)
    blocks = ["\n".join(block) for part in parts for block in _blocks(part, width) if block]
    return for_encoding("\n\n".join(blocks), encoding)


def _blocks(section: Section, width: int) -> list[list[str]]:
    heading = wrapped(f"{section.title}  {section.scope}", width) + wrapped(section.summary, width)
    entries = [line for entry in section.entries for line in _labelled(entry, width)]
    return [heading, list(section.drawing), entries]


def _labelled(entry: Entry, width: int) -> list[str]:
    lines = list(entry.lines)
    if not entry.laid_out:
        hang = "  " if len(lines) > 1 else ""
        lines = [row for line in lines for row in wrapped(line, width - LABEL_WIDTH, hang=hang)]
    return [f"{'' if row else entry.label:{LABEL_WIDTH}}{line}" for row, line in enumerate(lines)]
