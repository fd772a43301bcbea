"""Arranges a wait-for graph as one column of boxes, small enough to read.

The cycle, or else the chain that ends at the culprit, comes first and reads downwards. The
threads that wait behind it follow, with those that look alike in one box.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from futextrace.model.snapshot import Edge, Finding, Snapshot, ThreadView
from futextrace.render.focus import excerpt
from futextrace.render.groups import group_threads, spans_hosts
from futextrace.render.words import is_guess

MAX_BOXES = 24
MAX_CYCLE = 6  # the middle of a longer one is folded into one box
MAX_CHAIN = 3
MAX_BYSTANDERS = 3  # of the holders of one edge, when none of them is in the finding

Role = Literal["culprit", "victim", ""]


@dataclass(eq=False)
class Box:
    threads: list[ThreadView]
    role: Role
    edges: list[Edge] = field(default_factory=list)  # of its threads; the first is the one drawn
    targets: list["Box"] = field(default_factory=list)
    folded: bool = False  # it stands for a stretch of the cycle
    code: str = ""  # the text of the user's line

    @property
    def key(self) -> str:
        return self.threads[0].id


@dataclass
class Layout:
    boxes: list[Box]
    cycle_length: int = 0  # the first so many boxes
    left_out: int = 0  # threads
    with_host: bool = False


def lay_out(snapshot: Snapshot, finding: Finding | None) -> Layout:
    """The graph of a finding, or with none, of the threads that wait for another right now."""
    threads = snapshot.threads
    roles: dict[str, Role] = {}
    if finding:
        edges = {**snapshot.edges, **{edge.waiter: edge for edge in reversed(finding.edges)}}
        roles = dict.fromkeys(finding.culprits, "culprit")
        for waiter in (*finding.victims, *(edge.waiter for edge in finding.edges)):
            roles.setdefault(waiter, "victim")
    else:
        edges = snapshot.edges
        waiting = (e.waiter for e in edges.values() if e.holders and e.resource.kind != "child")
        roles = {id: "" for id in waiting if id in threads and not _rests(threads[id])}
    roles = {id: role for id, role in roles.items() if id in threads}
    # The waits of bystanders are not part of the story.
    edges = {id: edges[id] for id in roles if id in edges}
    _add_bystanders(roles, edges.values(), threads)

    ring = [edge.waiter for edge in finding.edges[: finding.cycle_length]] if finding else []
    cycle = _cycle_boxes([threads[id] for id in ring if id in threads], roles, edges)
    in_cycle = set(ring)
    rest = _alike([threads[id] for id in roles if id not in in_cycle], roles, edges)
    _connect([*cycle, *rest])
    for box, following in zip(cycle, [*cycle[1:], *cycle[:1]], strict=True):
        others = [] if box.folded else [each for each in box.targets if each is not following]
        box.targets = [following, *others]

    ordered = _nearest_first(cycle or _chain(rest), [*cycle, *rest])
    shown, hidden = ordered[:MAX_BOXES], ordered[MAX_BOXES:]
    for box in shown:
        lines = [] if box.folded else excerpt(snapshot, box.threads[0].stack, 0)
        box.code = lines[0].text if lines else ""
    return Layout(shown, len(cycle), sum(len(box.threads) for box in hidden), spans_hosts(snapshot))


def _rests(thread: ThreadView) -> bool:
    return thread.idle or (thread.wait is not None and thread.wait.nature in ("work", "sleep"))


def _add_bystanders(
    roles: dict[str, Role], edges: Iterable[Edge], threads: Mapping[str, ThreadView]
) -> None:
    """Every arrow must point at something, even if the finding does not name it."""
    named = set(roles)
    for edge in edges:
        if named.isdisjoint(edge.holders):
            for holder in edge.holders[:MAX_BYSTANDERS]:
                if holder in threads:
                    roles.setdefault(holder, "")


def _cycle_boxes(
    ring: Sequence[ThreadView], roles: Mapping[str, Role], edges: Mapping[str, Edge]
) -> list[Box]:
    boxes = [Box([thread], roles[thread.id], [edges[thread.id]]) for thread in ring]
    if len(boxes) <= MAX_CYCLE:
        return boxes
    middle = boxes[2:-1]
    # A guess anywhere in the folded stretch must not be drawn as a proof.
    waits = sorted(
        (box.edges[0] for box in reversed(middle)), key=lambda e: not is_guess(e.evidence)
    )
    folded = Box([box.threads[0] for box in middle], middle[0].role, waits, folded=True)
    return [*boxes[:2], folded, boxes[-1]]


def _alike(
    threads: Sequence[ThreadView], roles: Mapping[str, Role], edges: Mapping[str, Edge]
) -> list[Box]:
    boxes: dict[Hashable, Box] = {}
    place = {t.id: index for index, group in enumerate(group_threads(threads)) for t in group}
    for thread in threads:
        edge = edges.get(thread.id)
        wait = edge and (edge.evidence, bool(edge.holders))
        box = boxes.setdefault(
            (roles[thread.id], place[thread.id], wait), Box([], roles[thread.id])
        )
        box.threads.append(thread)
        if edge:
            box.edges.append(edge)
    return list(boxes.values())


def _connect(boxes: Sequence[Box]) -> None:
    box_of = {thread.id: box for box in boxes for thread in box.threads}
    for box in boxes:
        # Ranks in a collective share one long tuple of holders: walk it once.
        distinct = {id(edge.holders): edge.holders for edge in box.edges}.values()
        holders = dict.fromkeys(holder for each in distinct for holder in each)
        box.targets = list(dict.fromkeys(box_of[id] for id in holders if id in box_of))


def _waiters(boxes: Sequence[Box]) -> dict[Box, list[Box]]:
    waiters: dict[Box, list[Box]] = {box: [] for box in boxes}
    for box in boxes:
        for target in box.targets:
            waiters[target].append(box)
    return waiters


def _chain(boxes: Sequence[Box]) -> list[Box]:
    """The first culprit, below the few boxes that lead to it."""
    if not boxes:
        return []
    waiters = _waiters(boxes)
    end = min(boxes, key=lambda box: (box.role != "culprit", not box.role and bool(box.targets)))
    chain = [end]
    while len(chain) < MAX_CHAIN:
        # Where culprits wait for each other, the first one reads best on top.
        behind = [box for box in waiters[chain[0]] if box not in (*chain, *end.targets)]
        # Launchers and shells wait for every hung job, so they must not head its graph.
        behind = [box for box in behind if box.edges[0].resource.kind != "child"]
        if not behind:
            break
        chain.insert(0, max(behind, key=lambda box: len(box.threads)))
    return chain


def _nearest_first(spine: Sequence[Box], boxes: Sequence[Box]) -> list[Box]:
    """The spine, what it waits for, the other culprits, and then outwards from those."""
    waiters = _waiters(boxes)
    placed = dict.fromkeys(spine)
    if spine:
        placed.update(dict.fromkeys(spine[-1].targets))
    placed.update(dict.fromkeys(box for box in boxes if box.role == "culprit"))
    queue = list(placed)
    unreached = (box for box in boxes if box not in placed)
    for index, box in enumerate(queue):
        crowded = sorted(waiters[box], key=lambda waiter: -len(waiter.threads))
        fresh = [each for each in dict.fromkeys((*box.targets, *crowded)) if each not in placed]
        if not fresh and index == len(queue) - 1 and (start := next(unreached, None)):
            fresh = [start]
        placed.update(dict.fromkeys(fresh))
        queue += fresh
    return queue
