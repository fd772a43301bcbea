"""The wait-for graph for Graphviz: that of the findings, or the whole one if there are none."""

from collections.abc import Iterable, Iterator

from futextrace.model.snapshot import Edge, Snapshot
from futextrace.render.drawing import doing, wrapped
from futextrace.render.exports.source import Source
from futextrace.render.frames import location
from futextrace.render.groups import Group, group_name, group_threads, spans_hosts, threads_of
from futextrace.render.report import title
from futextrace.render.safe import clip
from futextrace.render.words import EVIDENCE, count, is_guess

_MAX_NODES = 300  # Graphviz takes minutes to lay out thousands, and nobody could read them
_HOLDERS_PER_EDGE = 64
_RED = '"#b3261e"'


def export(source: Source) -> Iterator[bytes]:
    for line in _lines(source.diagnose()):
        yield f"{line}\n".encode()


def _lines(snapshot: Snapshot) -> Iterator[str]:
    findings = snapshot.findings
    edges = [edge for finding in findings for edge in finding.edges]
    cycle = [edge.waiter for f in findings for edge in f.edges[: f.cycle_length]]
    culprits = dict.fromkeys(id for finding in findings for id in finding.culprits)
    others = [id for finding in findings for id in finding.victims]
    if not findings:
        edges, others = list(snapshot.edges.values()), list(snapshot.threads)
    others += [id for edge in edges for id in (edge.waiter, *edge.holders[:_HOLDERS_PER_EDGE])]
    in_cycle = set(cycle)
    groups: list[Group] = [[thread] for thread in threads_of(snapshot, cycle)]
    groups += group_threads(threads_of(snapshot, (id for id in culprits if id not in in_cycle)))
    others = [id for id in others if id not in culprits and id not in in_cycle]
    groups += group_threads(threads_of(snapshot, others))

    heading = [title(findings[0]) if findings else snapshot.verdict.upper(), snapshot.summary]
    if len(groups) > _MAX_NODES:
        heading.append(f"{count(sum(map(len, groups[_MAX_NODES:])), 'thread')} not drawn")
    yield "digraph waits {"
    yield f'  graph [label={_label(heading, 90)}, labelloc=t, labeljust=l, fontname="sans-serif"];'
    yield '  node [shape=box, fontname="sans-serif", fontsize=11];'
    yield '  edge [fontname="sans-serif", fontsize=10];'
    nodes: dict[str, str] = {}
    waiters = {edge.waiter for edge in edges}
    with_host = spans_hosts(snapshot)
    for number, group in enumerate(groups[:_MAX_NODES]):
        nodes.update((thread.id, f"n{number}") for thread in group)
        first = group[0]
        blamed = first.id in culprits
        name = group_name(group, with_host=with_host) + (" (culprit)" if blamed else "")
        text = [name, location(first.stack), "" if first.id in waiters else doing(first)]
        style = f", color={_RED}, penwidth=2" if blamed else ""
        yield f"  n{number} [label={_label(text, 70)}{style}];"
    yield from _arrows(edges, nodes, in_cycle)
    yield "}"


def _arrows(edges: Iterable[Edge], nodes: dict[str, str], in_cycle: set[str]) -> Iterator[str]:
    drawn: set[tuple[str, str]] = set()
    for edge in edges:
        if edge.waiter not in nodes:
            continue
        tail, nobody = nodes[edge.waiter], f"{nodes[edge.waiter]}_nobody"
        holders = [id for id in edge.holders[:_HOLDERS_PER_EDGE] if id in nodes]
        heads = (
            [(nodes[id], id in in_cycle) for id in holders] if edge.holders else [(nobody, False)]
        )
        for head, cyclic in heads:
            if (tail, head) in drawn:
                continue
            drawn.add((tail, head))
            if head == nobody:
                yield f'  {nobody} [label="nobody in sight", shape=plaintext];'
            any_of = "any one will do" if len(edge.holders) > 1 and not edge.needs_all else ""
            label = _label([edge.resource.label, EVIDENCE[edge.evidence], edge.detail, any_of], 44)
            style = ", style=dashed" if is_guess(edge.evidence) else ""
            if cyclic and edge.waiter in in_cycle:
                style += f", color={_RED}, penwidth=2"
            yield f"  {tail} -> {head} [label={label}{style}];"


def _label(paragraphs: Iterable[str], width: int) -> str:
    lines = [line for text in paragraphs for line in wrapped(clip(text, 400), width)]
    # Graphviz expands backslash codes and HTML entities even inside quotes.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "".join(f" {line.translate(escapes)} \\l" for line in lines) + '"'
