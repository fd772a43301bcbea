"""One self-contained page: the findings, their graphs, the timeline and the stacks.

It has no script, and its policy forbids the browser to run or fetch anything.
"""

from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from futextrace import __version__
from futextrace.model.snapshot import Death, Finding, ProcessView, Snapshot
from futextrace.render import focus, ledger, ranks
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
_MAX_FOREGROUND = 6  # groups, under a verdict that has no finding
_MAX_PROCESSES = 64
_MAX_GROUPS = 40
_COLLECTIVES = 5
_AROUND = 3  # lines of source on each side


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
        name = f"{snapshot.job}: " if snapshot.job else ""
        yield f"<title>futextrace: {_text(name + parts[0].title)}</title>"
        yield f"<style>{resources.files(__package__).joinpath('html.css').read_text()}</style>"
        yield f'<body class="{snapshot.verdict}">'
        if snapshot.job:
            yield f"<header>{_text(snapshot.job)}</header>"
        threads = focus.leading_first(snapshot)
        places = {thread.id: place for place, thread in enumerate(threads)}
        groups = sorted(group_threads(threads), key=lambda group: places[group[0].id])
        for part in parts:
            yield from self._heading(part)
            if part.finding:
                yield from self._graph(part, part.finding)
            elif part.title:
                yield from self._foreground(groups)
            yield "<dl>" + "".join(map(_entry, part.entries)) + "</dl>"
        yield from _ranks(snapshot)
        if snapshot.backend != "dump":
            yield "<h2>Timeline</h2>"
            yield from timeline_html(self._source.timeline(), snapshot)
            yield from self._processes(threads)
        yield "<h2>Threads</h2>"
        yield from (self._node(group, with_state=True) for group in groups[:_MAX_ROWS])
        yield from _left_out(len(groups))
        connections = focus.without_quiet_pipes(snapshot)
        yield from _list("Connections", [ledger.connection_text(each) for each in connections])
        calls = map(ledger.driver_call_text, snapshot.driver_calls)
        yield from _list("GPUs", [*map(ledger.gpu_text, snapshot.gpus), *calls])
        yield f"<footer>futextrace {__version__}, {_text(snapshot.backend)} backend</footer>"

    def _heading(self, part: Section) -> Iterator[str]:
        if part.title:
            yield f"<h1>{_text(part.title)} <small>{_text(part.scope)}</small></h1>"
            yield f'<p class="summary">{_text(part.summary)}</p>'

    def _foreground(self, groups: Sequence[Group]) -> Iterator[str]:
        foreground = set(self._snapshot.foreground) - self._culprits
        shown = [group for group in groups if group[0].id in foreground][:_MAX_FOREGROUND]
        for group in shown:
            yield self._node(group, with_state=True, with_source=True)

    def _processes(self, threads: Group) -> Iterator[str]:
        """Those that failed come first, and then in the order of their threads."""
        snapshot = self._snapshot
        deaths = {(death.host, death.pid): death for death in snapshot.deaths}
        order = dict.fromkeys((*deaths, *((thread.host, thread.pid) for thread in threads)))
        places = {key: place for place, key in enumerate(order)}
        traced = (process for process in snapshot.processes if not process.from_dump)
        ordered = sorted(traced, key=lambda p: places.get((p.host, p.pid), len(places)))
        yield "<h2>Processes</h2><table><tbody>"
        for process in ordered[:_MAX_PROCESSES]:
            yield self._process(process, deaths.get((process.host, process.pid)))
        yield "</tbody></table>"
        yield from _left_out(len(ordered), _MAX_PROCESSES)

    def _process(self, process: ProcessView, death: Death | None) -> str:
        rank = "" if process.rank is None else f"rank {process.rank} "
        host = f"{process.host} " if self._with_host else ""
        fate = focus.fate(process, death)
        facts = fate, "" if process.in_job else "outside the job", focus.usage_text([process])
        name, about = f"{rank}{host}{process.name} {process.pid}", ", ".join(filter(None, facts))
        return f"<tr><th>{_text(name)}</th><td>{_text(about)}</td></tr>"

    def _graph(self, part: Section, finding: Finding) -> Iterator[str]:
        yield f'<div class="graph{" cycle" if finding.cycle_length else ""}">'
        for link in shortened(part.chain, _MAX_LINKS):
            if isinstance(link, int):
                yield f'<div class="edge">… {count(link, "more thread")}, in a line</div>'
                continue
            yield self._node(link.threads, with_state=link.edge is None, with_source=True)
            if link.edge:
                yield f'<div class="edge{" guess" if is_guess(link.edge.evidence) else ""}">'
                yield _text(edge_text(link))
                yield f'<span class="evidence">{_text(evidence_text(link.edge))}</span></div>'
        yield "</div>"

    def _node(self, group: Group, with_state: bool, with_source: bool = False) -> str:
        """The source shows without a click only if `with_source`."""
        first = group[0]
        blamed = first.id in self._culprits
        tags = ["culprit"] * blamed + ["idle"] * first.idle + [doing(first)] * with_state
        stack = "\n".join(_text(frame_text(frame, full=True)) for frame in first.stack)
        code = _source(focus.excerpt(self._snapshot, first.stack, _AROUND))
        seen, folded = (code, "") if with_source else ("", code)
        return (
            f'<details class="{"culprit" * blamed}"><summary>'
            f"<b>{_text(group_name(group, with_host=self._with_host))}</b> "
            f"<small>{_text(', '.join(tags))}</small>"
            f"<code>{_text(location(first.stack))}</code>{seen}</summary>"
            f"{folded}<pre>{stack}</pre></details>"
        )


def _ranks(snapshot: Snapshot) -> Iterator[str]:
    tables, branches = ranks.tables(snapshot, _COLLECTIVES), ranks.merged_stacks(snapshot)
    if tables or branches:
        yield "<h2>Ranks</h2>"
    for table in tables[:_MAX_GROUPS]:
        yield f"<details{' open' * (table.divergence is not None or len(tables) == 1)}>"
        yield f"<summary><b>{_text(table.label)}</b></summary><table class=ranks><tr><th>"
        for number in table.numbers:
            diverges = number == table.divergence
            yield f"<th{' class=odd' * diverges}>#{number:,}{' ◀ diverges' * diverges}"
        for row in table.rows[:_MAX_PROCESSES]:
            yield f"<tr><th{' class=odd' * row.culprit}>{row.ranks}"
            for cell in row.cells:
                yield f"<td class={cell.state}>{ranks.MARKS[cell.state]} {_text(cell.name)}"
                yield f"<small>{_text(cell.tensors)}</small>"
            yield f"<td class=open>{ranks.MARKS['open']} {_text(row.transfer)}" * bool(row.transfer)
        yield "</table>"
        yield from _left_out(len(table.rows), _MAX_PROCESSES)
        yield "</details>"
    yield from _left_out(len(tables), _MAX_GROUPS)
    yield f"<p><small>{ranks.LEGEND}</small></p>" * bool(tables)
    if branches:
        yield "<h3>Stacks, outermost first</h3><table class=tree>"
        for branch in branches[:_MAX_ROWS]:
            yield f"<tr><th{' class=odd' * branch.culprit}>{branch.ranks}"
            yield f"<td><code>{'│ ' * branch.depth}{_text(branch.text)}</code>"
        yield "</table>"
        yield from _left_out(len(branches))


def _source(lines: Sequence[focus.SourceLine]) -> str:
    rows = []
    for line in lines:
        row = f"{line.number:>{len(str(lines[-1].number))}}  {_text(line.text)}"
        rows.append(f"<mark>{row}</mark>" if line.current else row)
    return '<code class="source">' + "\n".join(rows) + "</code>" if rows else ""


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


def _left_out(total: int, shown: int = _MAX_ROWS) -> Iterator[str]:
    if total > shown:
        yield f"<p>… and {total - shown:,} more.</p>"


def _text(text: str) -> str:
    return escape(clip(text, 4000))
