"""A conclusion, as a finding."""

import signal

from futextrace.analysis import deaths
from futextrace.analysis.actors import Thread
from futextrace.analysis.causes import ChainEnd, Stopped, Straggler, Stranded, Unfinished
from futextrace.analysis.classifiers.ends import hot_functions
from futextrace.analysis.facts import (
    Arrived,
    Attendance,
    Deserted,
    Differs,
    OutOfSight,
    RanksGone,
    RanksNeeded,
)
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.parallel.launches import call_of
from futextrace.analysis.solver import Conclusion
from futextrace.analysis.verdict import Judgement
from futextrace.model.ranks import MAX_RANKS
from futextrace.model.snapshot import Finding
from futextrace.render.explain import (
    assumptions,
    history,
    messages,
    ranks,  # noqa: F401 - registers its stories
    rendezvous,  # noqa: F401 - registers its stories
    tasks,  # noqa: F401 - registers its stories
    waits,  # noqa: F401 - registers its stories
)
from futextrace.render.explain.edges import edge
from futextrace.render.explain.story import tell
from futextrace.render.explain.wording import fate, process_name, sentence, signal_name, where, who

_CONSULTED = 8
_NAME_THEIR_WAITER = (ChainEnd, Stopped)
_MAY_BE_SLOW = "It may only be slow: `--hang-after S` says how long is too long."


def _culprit_ranks(graph: WaitGraph, conclusion: Conclusion) -> tuple[int, ...]:
    cause, fact = conclusion.cause, getattr(conclusion.cause, "fact", None)
    numbers = {thread.process.rank for thread in conclusion.culprits}
    first = graph.links.get(next(iter(conclusion.culprits)))
    meeting = first.fact if first and isinstance(first.fact, Attendance) else None
    if unseen := _unseen(graph, conclusion):
        numbers = set(unseen)
    elif meeting and meeting.present is not None and not meeting.flaw:
        expected = range(min(meeting.meeting.size, MAX_RANKS))
        numbers = {number for number in expected if number not in meeting.present} or numbers
    elif isinstance(fact, Arrived) and len(fact.processes) + fact.finished == 1:
        numbers = set()  # no group of one hangs, so it waits for a rank that nothing tells of
    elif isinstance(fact, RanksGone):
        numbers = set(fact.numbers)
    elif isinstance(fact, Differs):
        numbers = {process.rank for process in fact.blamed}
    elif isinstance(fact, Deserted):
        numbers = {fact.process.rank}
    elif numbers == {None}:  # a rank's helper, such as a loader's worker
        behind = (thread.process.rank for thread in conclusion.victims if not call_of(thread))
        numbers = {cause.late.process.rank} if isinstance(cause, Straggler) else set(behind)
    return tuple(sorted(rank for rank in numbers if rank is not None))


def _unseen(graph: WaitGraph, conclusion: Conclusion) -> set[int]:
    """Culprits that wait only for ranks out of sight stand in for those."""
    found = (graph.links[thread].fact for thread in conclusion.culprits if thread in graph.links)
    each = dict.fromkeys(found) if isinstance(conclusion.cause, Stranded | Unfinished) else ()
    unseen = {n for fact in each if isinstance(fact, RanksNeeded) for n in fact.unseen}
    return unseen.union(*(fact.missing for fact in each if isinstance(fact, Arrived)))


def finding(judgement: Judgement, conclusion: Conclusion) -> Finding:
    graph, cause, limit = judgement.graph, conclusion.cause, judgement.limit.hang_after
    job, links = graph.job, cause.links
    culprits, victims = list(conclusion.culprits), list(conclusion.victims)
    story = tell(cause, job, culprits)
    summary, advice = sentence(story.summary), sentence(story.advice)
    # A chain that ends in a library still leads with the user's line.
    if not any(thread.in_user_code for thread in culprits[:_CONSULTED]):
        behind = (t for t in victims if t.in_user_code and where(t) and t.wait and not call_of(t))
        if (
            (user := next(behind, None))
            and not cause.is_cycle
            and type(cause) not in _NAME_THEIR_WAITER
        ):
            summary += f"; {who(user, culprits[0])} waits behind it{where(user)}"
    blamed = _culprit_ranks(graph, conclusion)
    is_helper = all(thread.process.rank is None for thread in culprits[:_CONSULTED])
    if (
        len(blamed) == 1
        and is_helper
        and not isinstance(cause, Straggler)
        and not call_of(culprits[0])
    ):
        summary = f"Rank {blamed[0]} is held up. {summary}"
    if (dead := deaths.behind(job, cause)) and not (story.opens_with_death and dead.ended):
        summary = f"{sentence(process_name(dead))} {fate(dead)}. {summary}"
    if number := culprits[0].fatal_signal:
        crash = f"{who(culprits[0])} got {signal_name(number)}, and its handler has not returned"
        summary = f"{sentence(crash)}. {summary}"
        advice = (
            "The crash is the cause: the frames after <signal handler> show where. Make the "
            "handler call only async-signal-safe functions, and then raise the signal again."
        )
    elif dead and dead.raised:
        advice = f"Mend the {dead.raised.exception} first: its traceback is in the output. {advice}"
    elif dead and dead.record.exit and dead.record.exit.signal == signal.SIGKILL:
        advice = f"Find out what killed it: `dmesg` shows the OOM killer. {advice}"

    cycle = [link.waiter for link in links] if cause.is_cycle else []
    holders: list[Thread | None] = [*cycle[1:], *cycle[:1]] or [None] * len(links)
    drawn = {link.waiter for link in links}
    others = [graph.links[t] for t in (*culprits, *victims) if t in graph.links and t not in drawn]
    edges = [edge(job, link, holder) for link, holder in zip(links, holders, strict=True)]

    facts = (link.wait.facts.get("detail") for link in links)
    details = [*story.details, *dict.fromkeys(str(fact) for fact in facts if fact)]
    if conclusion.times > 1 and cause.shared is None:
        details.append(
            f"This has happened {conclusion.times} times over, in threads with equal stacks."
        )
    ends = [*cause.ends, *(end for link in links for end in link.ends)]
    # A chain may stop short of the connection on which the job's peers wait for it.
    ends = ends or [e for k in others if not isinstance(k.fact, OutOfSight) for e in k.ends]
    undecided = conclusion.confidence == "possible" and conclusion.root.owed and limit is None
    undecided = undecided and not culprits[0].movement.dumped
    return Finding(
        kind=cause.kind,
        confidence=conclusion.confidence,
        summary=summary,
        advice=f"{advice} {_MAY_BE_SLOW}" if undecided and not dead else advice,
        culprits=tuple(thread.id for thread in culprits),
        victims=tuple(thread.id for thread in victims),
        edges=(*edges, *(edge(job, link) for link in others)),
        cycle_length=len(cycle),
        still_for=judgement.limit.still_for(conclusion.root),
        details=tuple(map(sentence, details)),
        messages=messages.account(graph.connections, ends, () if cause.stage else cause.culprits),
        stage=cause.stage,
        hot_functions=hot_functions(culprits) if cause.kind == "busy" else (),
        last_events=history.last_events(job, cause.culprits, links),
        assumptions=assumptions.views(conclusion.assumptions, limit),
        culprit_ranks=blamed,
    )
