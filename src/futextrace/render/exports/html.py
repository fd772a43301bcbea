"""One self-contained page: the findings, their graphs, the timeline and the stacks.

It has no script, and its policy forbids the browser to run or fetch anything.
"""

from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from futextrace import __version__
from futextrace.model.snapshot import Finding, Snapshot
from futextrace.render import ledger
from futextrace.render.chain import shortened
from futextrace.render.drawing import doing, edge_text, evidence_text
from futextrace.render.exports.html_timeline import timeline_html
from futextrace.render.exports.source import Source
from futextrace.render.frames import frame_text, location
from futextrace.render.groups import Group, group_name, group_threads, spans_hosts
from futextrace.render.report import Entry, Section, sections
from futextrace.render.safe import clip
from futextrace.render.words import count, is_guess

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_LINKS = 30
_MAX_ROWS = 500


def export(source: Source) -> Iterator[bytes]:
    for piece in _Page(source).pieces():
        yield f"{piece}\n".encode()


class _Page:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._snapshot: Snapshot = source.diagnose()
        self._with_host = spans_hosts(self._snapshot)
        self._culprits = {id for finding in self._snapshot.findings for id in finding.culprits}

    def pieces(self) -> Iterator[str]:
        snapshot = self._snapshot
        parts = sections(snapshot, width=120, for_page=True)
        yield '<!doctype html><html lang="en"><meta charset="utf-8">'
        yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f"<title>futextrace: {_text(parts[0].title)}</title>"
        yield f"<style>{resources.files(__package__).joinpath('html.css').read_text()}</style>"
        yield f'<body class="{snapshot.verdict}">'
        for part in parts:
            yield from self._section(part)
        yield "<h2>Timeline</h2>"
        yield from timeline_html(self._source.timeline(), snapshot)
        yield "<h2>Threads</h2>"
        groups = group_threads(snapshot.threads.values())
        groups.sort(key=lambda group: (group[0].id not in self._culprits, group[0].idle))
        yield from (self._node(group, with_state=True) for group in groups[:_MAX_ROWS])
        yield from _left_out(len(groups))
        yield from _list("Connections", [ledger.connection_text(c) for c in snapshot.connections])
        calls = map(ledger.driver_call_text, snapshot.driver_calls)
        yield from _list("GPUs", [*map(ledger.gpu_text, snapshot.gpus), *calls])
        yield f"<footer>futextrace {__version__}, {_text(snapshot.backend)} backend</footer>"

    def _section(self, part: Section) -> Iterator[str]:
        if part.title:
            yield f"<h1>{_text(part.title)} <small>{_text(part.scope)}</small></h1>"
            yield f'<p class="summary">{_text(part.summary)}</p>'
        if part.finding:
            yield from self._graph(part, part.finding)
        yield "<dl>" + "".join(map(_entry, part.entries)) + "</dl>"

    def _graph(self, part: Section, finding: Finding) -> Iterator[str]:
        yield f'<div class="graph{" cycle" if finding.cycle_length else ""}">'
        for link in shortened(part.chain, _MAX_LINKS):
            if isinstance(link, int):
                yield f'<div class="edge">… {count(link, "more thread")}, in a line</div>'
                continue
            yield self._node(link.threads, with_state=link.edge is None)
            if link.edge:
                yield f'<div class="edge{" guess" if is_guess(link.edge.evidence) else ""}">'
                yield _text(edge_text(link))
                yield f'<span class="evidence">{_text(evidence_text(link.edge))}</span></div>'
        yield "</div>"

    def _node(self, group: Group, with_state: bool) -> str:
        first = group[0]
        blamed = first.id in self._culprits
        tags = ["culprit"] * blamed + ["idle"] * first.idle + [doing(first)] * with_state
        stack = "\n".join(_text(frame_text(frame, full=True)) for frame in first.stack)
        return (
            f'<details class="{"culprit" * blamed}"><summary>'
            f"<b>{_text(group_name(group, with_host=self._with_host))}</b> "
            f"<small>{_text(', '.join(tags))}</small>"
            f"<code>{_text(location(first.stack))}</code></summary><pre>{stack}</pre></details>"
        )


def _entry(entry: Entry) -> str:
    lines = [_text(line) for line in entry.lines]
    body = "<pre>" + "\n".join(lines) + "</pre>" if entry.laid_out else "<br>".join(lines)
    return f"<dt>{entry.label}</dt><dd>{body}</dd>"


def _list(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"<h2>{heading}</h2><ul>"
        yield from (f"<li>{_text(item)}</li>" for item in items[:_MAX_ROWS])
        yield "</ul>"
        yield from _left_out(len(items))


def _left_out(total: int) -> Iterator[str]:
    if total > _MAX_ROWS:
        yield f"<p>… and {total - _MAX_ROWS:,} more.</p>"


def _text(text: str) -> str:
    return escape(clip(text, 4000))
