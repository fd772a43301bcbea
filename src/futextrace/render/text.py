"""The report for a terminal."""

from futextrace.model.snapshot import Snapshot
from futextrace.render.report import blocks, sections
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
    paragraphs = ["\n".join(block) for part in parts for block in blocks(part, width)]
    return for_encoding("\n\n".join(paragraphs), encoding)
