"""Traces in other tools' formats. A new format is one module and one line here."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from futextrace.render.exports.source import Source

# Each names a module of this package that has `export(source) -> Iterator[bytes]`.
FORMATS = {
    "perfetto": "a timeline for ui.perfetto.dev",
    "html": "one offline page to attach to a bug report",
    "dot": "the wait-for graph, for Graphviz",
    "jsonl": "every event, one JSON object a line",
    "folded": "blocked time by stack, for flame graphs",
}


def export(format: str, source: "Source") -> Iterator[bytes]:
    pieces: Iterator[bytes] = importlib.import_module(f"{__name__}.{format}").export(source)
    return pieces
