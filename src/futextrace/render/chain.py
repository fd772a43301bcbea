"""Lays a finding out as one line of waits: its cycle, or a chain that ends at its cause."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from futextrace.model.snapshot import Edge, Finding, Snapshot, ThreadView
from futextrace.render.explain.edges import MOST_HOLDERS
from futextrace.render.groups import Group, group_threads, threads_of


class Link(Struct, frozen=True):
    """Threads in one place, and the wait that leads from the first of them to the next link."""

    threads: Group
    edge: Edge | None
    leads_on: bool  # whoever can end the wait is the next link, or the first
    leads_elsewhere: bool = False  # some who can end it are not in that link
    then: Group = ()  # that link's threads


def links(snapshot: Snapshot, finding: Finding) -> list[Link]:
    chain = _cycle(snapshot, finding) or _chain(snapshot, finding)
    return [
        replace(
            link,
            then=_awaited(link.edge, then.threads),
            leads_elsewhere=not {t.id for t in then.threads} >= set(link.edge.holders),
        )
        if link.edge
        else link
        for link, then in zip(chain, chain[1:] + chain[:1], strict=True)
    ]


def _awaited(edge: Edge, threads: Group) -> Group:
    """Threads share a place in the drawing though not all of them are awaited."""
    holders = set(edge.holders)
    return [t for t in threads if t.id in holders or len(holders) >= MOST_HOLDERS] or threads


def _cycle(snapshot: Snapshot, finding: Finding) -> list[Link]:
    cycle = [e for e in finding.edges[: finding.cycle_length] if e.waiter in snapshot.threads]
    # Ranks in the same call, waiting for the same ranks, take one place in the cycle together.
    beside: dict[object, list[str]] = defaultdict(list)
    for edge in finding.edges[finding.cycle_length :] if cycle else ():
        beside[edge.resource, frozenset(edge.holders)].append(edge.waiter)
    chain = []
    for edge in cycle:
        group = [first := snapshot.threads[edge.waiter]]
        if first.wait and first.wait.nature == "ranks":
            others = threads_of(snapshot, beside.pop((edge.resource, frozenset(edge.holders)), ()))
            group = next(each for each in group_threads([first, *others]) if each[0] is first)
        chain.append(Link(group, edge, True))
    return chain


def _chain(snapshot: Snapshot, finding: Finding) -> list[Link]:
    groups = group_threads(threads_of(snapshot, finding.culprits))
    if not groups:
        return []
    edges = {edge.waiter: edge for edge in finding.edges}
    waiting_for: dict[str, list[str]] = defaultdict(list)
    for edge in finding.edges:
        for holder in edge.holders[:64]:  # ranks can each wait for every other
            waiting_for[holder].append(edge.waiter)
    group_of = {thread.id: group for group in groups for thread in group}
    first = threads_of(snapshot, finding.culprits)[0]
    # Forwards first: one culprit may be waiting for another.
    chain: list[Link] = []
    drawn: set[str] = set()
    following: Group | None = group_of[first.id]
    while group := following:
        drawn.update(thread.id for thread in group)
        own = edges.get(group[0].id)
        holders = [id for id in own.holders if id in group_of and id not in drawn] if own else []
        following = group_of[holders[0]] if holders else None
        chain.append(Link(group, own, following is not None))
    chain.reverse()
    while waiters := _waiters(snapshot, chain[-1].threads[0], waiting_for, drawn):
        # The way to a main thread shows why the program as a whole stands still.
        group = max(group_threads(waiters), key=lambda g: (g[0].tid == g[0].pid, len(g)))
        if edges[group[0].id].resource.kind == "child" and (chain[-1].edge or len(chain) > 1):
            break  # launchers and shells wait for every hung job, and say nothing of this one
        last = chain[-1].threads[0]
        if last.tid == last.pid == group[0].pid and len(chain) > 1:
            break  # a side thread behind its main thread adds nothing
        chain.append(Link(group, edges[group[0].id], True))
        drawn.update(thread.id for thread in group)
    return chain[::-1]


def shortened(chain: Sequence[Link], limit: int) -> list[Link | int]:
    """The links, with the middle of a long run replaced by its number of threads."""
    if len(chain) <= limit:
        return list(chain)
    head, tail = limit // 2, 1 - limit // 2
    return [*chain[:head], sum(len(link.threads) for link in chain[head:tail]), *chain[tail:]]


def _waiters(
    snapshot: Snapshot, holder: ThreadView, waiting_for: dict[str, list[str]], drawn: set[str]
) -> list[ThreadView]:
    return threads_of(snapshot, (id for id in waiting_for[holder.id] if id not in drawn))
