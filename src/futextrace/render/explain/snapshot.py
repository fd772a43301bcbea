"""A judgement, as the snapshot that reports and the UI show."""

from futextrace.analysis.classifiers.ends import hot_functions
from futextrace.analysis.facts import OutOfSight
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.parallel import driver
from futextrace.analysis.solver import Conclusion
from futextrace.analysis.verdict import Judgement
from futextrace.model.snapshot import Finding, ProcessView, Snapshot, ThreadView
from futextrace.render.explain import (
    assumptions,
    history,
    messages,
    notes,
    rank_notes,
    ranks,  # noqa: F401 - registers its stories
    waits,  # noqa: F401 - registers its stories
)
from futextrace.render.explain.edges import edge
from futextrace.render.explain.story import tell
from futextrace.render.explain.wording import ending, sentence

_MAY_BE_SLOW = "It may only be slow: `--hang-after S` says how long is too long."


def snapshot_of(judgement: Judgement) -> Snapshot:
    graph = judgement.graph
    job, observed = graph.job, graph.job.observed
    findings = tuple(_finding(judgement, each) for each in judgement.conclusions)
    involved = {id for finding in findings for id in (*finding.culprits, *finding.victims)}
    backends = {source.started.backend for source in observed if source.started}
    explained = judgement.verdict not in ("idle", "running")
    return Snapshot(
        at=max((source.now + source.offset for source in observed), default=0.0),
        verdict=judgement.verdict,
        summary=findings[0].summary if explained else _summary(judgement),
        backend="ebpf" if backends == {"ebpf"} else "ptrace",
        findings=findings,
        notes=(*notes.runtime_mismatches(job), *rank_notes.notes(job)),
        blind_spots=tuple(dict.fromkeys((*notes.blind_spots(job), *rank_notes.blind_spots(job)))),
        dropped_events=sum(source.dropped for source in observed) if "ebpf" in backends else None,
        processes=tuple(map(_process_view, job.processes)),
        threads={thread.id: _thread_view(thread, thread.id in involved) for thread in job.threads},
        edges={thread.id: edge(job, link) for thread, link in graph.links.items()},
        connections=messages.connection_views(graph.connections),
        gpus=tuple(driver.gpus(job)),
        driver_calls=tuple(driver.driver_calls(job)),
        standstill=judgement.standstill,
    )


def _summary(judgement: Judgement) -> str:
    threads = judgement.threads
    if not threads:
        ended = any(process.record.exit for process in judgement.graph.job.processes)
        return "The job has ended" if ended else "No thread of the job has been seen yet"
    if judgement.advancing:
        return f"Work is moving in {len(judgement.advancing)} of {len(threads)} threads"
    if any(thread.motion == "blocked" and thread.wait is None for thread in threads):
        return "No thread is making progress, but what some wait for could not be read"
    if stirring := sum(thread.motion in ("moving", "busy") for thread in threads):
        return (
            f"The job waits for work or for time to pass; {stirring} of its threads stir meanwhile"
        )
    return "Every thread is waiting for work or for time to pass"


def _finding(judgement: Judgement, conclusion: Conclusion) -> Finding:
    graph, cause, limit = judgement.graph, conclusion.cause, judgement.limit.hang_after
    job, links = graph.job, cause.links
    culprits, victims = list(conclusion.culprits), list(conclusion.victims)
    story = tell(cause, job, culprits)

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
    return Finding(
        kind=cause.kind,
        confidence=conclusion.confidence,
        summary=sentence(story.summary),
        advice=f"{story.advice} {_MAY_BE_SLOW}" if undecided else story.advice,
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
    )


def _process_view(process: Process) -> ProcessView:
    info, exit = process.info, process.record.exit
    return ProcessView(
        process.host,
        process.pid,
        info.parent or None,
        info.name,
        process.rank,
        info.in_job,
        info.python,
        ending(exit) if exit else None,
    )


def _thread_view(thread: Thread, involved: bool) -> ThreadView:
    process = thread.process
    return ThreadView(
        id=thread.id,
        host=process.host,
        pid=process.pid,
        tid=thread.tid,
        name=thread.name,
        process_name=process.info.name,
        rank=process.rank,
        motion=thread.motion,
        stack=thread.stack,
        wait=thread.wait or thread.sample.wait,
        still_for=None if thread.motion == "moving" else thread.still_for,
        cpu_share=thread.movement.cpu_share,
        idle=thread.motion in ("blocked", "ticking") and not involved,
    )
