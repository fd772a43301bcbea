"""Runs the detectors, and makes one finding of each cause."""

from collections.abc import Hashable, Sequence
from itertools import islice

from futextrace.analysis import history, ledger
from futextrace.analysis.alarms import allow_for_alarms
from futextrace.analysis.connections import End
from futextrace.analysis.detectors.registry import DETECTORS
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link, threads_in
from futextrace.analysis.wording import sentence, who
from futextrace.model.snapshot import Edge, Finding, Resource
from futextrace.model.units import duration

_MOST_HOLDERS = 64  # an edge to "any other thread" need not list a thousand
_STRENGTH = {"proven": 0, "likely": 1, "possible": 2}


def find(graph: WaitGraph, hang_after: float | None) -> tuple[Finding, ...]:
    causes: dict[Hashable, list[tuple[Suspicion, list[Thread]]]] = {}
    blamed: set[Thread] = set()

    def consider(suspicion: Suspicion) -> None:
        if suspicion.culprits and suspicion.culprits[0] in graph.explained:
            # Clients of one server are behind each other, yet each may have the same deadlock.
            twin = suspicion.is_cycle and suspicion.culprits[0] not in blamed
            if not (twin and _cause(suspicion) in causes):
                return
        sure = suspicion.confidence != "possible"
        if not sure and suspicion.victims and graph.explained.issuperset(suspicion.victims):
            return
        involved = [*suspicion.culprits, *suspicion.victims]
        victims = [*suspicion.victims, *graph.behind(involved, _is_held_up)]
        # A stuck server that the job does not depend on is none of its business.
        if not any(thread.process.info.in_job for thread in (*involved, *victims)):
            return
        causes.setdefault(_cause(suspicion), []).append((suspicion, victims))
        blamed.update(suspicion.culprits)
        graph.explained.update(
            involved, graph.behind(involved, lambda _: True) if sure else victims
        )

    # A mere possibility must not explain away what a later detector has evidence for.
    doubtful = []
    for detect in DETECTORS:
        for suspicion in detect(graph):
            if suspicion.confidence == "possible":
                doubtful.append(suspicion)
            else:
                consider(suspicion)
    for suspicion in doubtful:
        consider(suspicion)

    findings = [_finding(graph, same, hang_after) for same in causes.values()]
    return tuple(sorted(findings, key=lambda finding: _STRENGTH[finding.confidence]))


def _is_held_up(link: Link) -> bool:
    """Whether its thread is a victim rather than an idle bystander."""
    reads_one_peer = len(link.wait.files) == 1 or (link.waiter.is_main and bool(link.ends))
    return (
        link.committed
        or link.wait.kind == "child"
        or (link.wait.nature == "signal" and reads_one_peer and not link.outside)
    )


def _cause(suspicion: Suspicion) -> Hashable:
    """Equal for one bug that has struck in several processes."""
    stacks = frozenset(thread.stack for thread in suspicion.culprits)
    if not all(stacks) or not stacks:
        return suspicion
    return suspicion.kind, suspicion.confidence, suspicion.stage, stacks


def _finding(
    graph: WaitGraph, same: list[tuple[Suspicion, list[Thread]]], hang_after: float | None
) -> Finding:
    first = same[0][0]
    culprits = dict.fromkeys(thread for suspicion, _ in same for thread in suspicion.culprits)
    victims = dict.fromkeys(t for _, threads in same for t in threads if t not in culprits)
    links = list(first.links)
    cycle = [link.waiter for link in links] if first.is_cycle else []
    edges = [
        edge(link, cycle[(i + 1) % len(cycle)] if cycle else None) for i, link in enumerate(links)
    ]
    drawn = {link.waiter for link in links}
    others = [graph.links[t] for t in (*culprits, *victims) if t in graph.links and t not in drawn]
    still_for = first.still_for
    if still_for is None:
        waiters = [link.waiter for link in links] or first.culprits
        still_for = min((thread.still_for for thread in waiters), default=None)

    facts = (link.wait.facts.get("detail") for link in links)
    details = [*first.details, *dict.fromkeys(str(fact) for fact in facts if fact)]
    if len(same) > 1:
        details.append(f"This has happened {len(same)} times over, in threads with equal stacks.")
    confidence, doubts = allow_for_alarms(first)
    details += doubts
    if confidence == "possible" and hang_after is not None and (still_for or 0) >= hang_after:
        confidence = "likely"
        details.append(f"It has outlasted --hang-after ({duration(hang_after)}).")
    ends = [*first.ends, *(end for link in links for end in link.ends)]
    # A chain may stop short of the connection on which the job's peers wait for it.
    ends = ends or [end for link in others for end in link.ends if not link.outside]
    return Finding(
        kind=first.kind,
        confidence=confidence,
        summary=sentence(first.summary),
        advice=first.advice,
        culprits=tuple(thread.id for thread in culprits),
        victims=tuple(thread.id for thread in victims),
        edges=(*edges, *map(edge, others)),
        cycle_length=len(cycle),
        still_for=still_for,
        details=tuple(map(sentence, details)),
        messages=_messages(graph, first, ends),
        stage=first.stage,
        hot_functions=first.hot_functions,
        last_events=history.last_events(graph.job, first.culprits, links),
    )


def _messages(graph: WaitGraph, suspicion: Suspicion, ends: Sequence[End]) -> str | None:
    account = ledger.account(ends)
    if account is None or not account.startswith("none lost") or suspicion.stage:
        return account
    # Who should speak next: a culprit that has sent before, and is not itself listening.
    senders = {
        (process, entry.tid)
        for end in ends
        for each in filter(None, (end, end.peer))
        for process, entry in each.traffic
        if entry.sends
    }
    for thread in reversed(suspicion.culprits):
        if (thread.process, thread.tid) in senders and not (thread.wait and thread.wait.files):
            return f"{account} The next message, from {who(thread)}, was never sent."
    if any(graph.connections.is_client(end) and end.spoke_last() for end in ends):
        return f"{account} The last request was read, but has not been answered."
    return f"{account} The next message was never sent."


def edge(link: Link, holder: Thread | None = None) -> Edge:
    """`holder` is the one of several that a cycle passes through."""
    holders = link.named or [
        thread
        for thread in islice(threads_in(link.expected), _MOST_HOLDERS)
        if thread is not link.waiter
    ]
    evidence, detail = link.evidence, link.gone or link.detail
    if holder:
        if holder not in link.named and evidence == "history":
            evidence, detail = "elimination", ""
        if holder not in link.named and len(holders) > 1:
            detail = detail or f"one of {len(holders)}, all waiting"
        holders = [holder, *(thread for thread in holders if thread is not holder)]
    return Edge(
        link.waiter.id,
        Resource(link.wait.kind, link.wait.label),
        tuple(thread.id for thread in holders[:_MOST_HOLDERS]),
        evidence,
        detail,
        link.needs_all,
    )
