"""A judgement, as the snapshot that reports and the UI show."""

import re
import signal
from collections.abc import Sequence

from futextrace.analysis import deaths
from futextrace.analysis.actors import Process, Task, Thread
from futextrace.analysis.job import Job
from futextrace.analysis.parallel import driver
from futextrace.analysis.verdict import Judgement, is_unreadable
from futextrace.model.events import ProcessSample, SourceText
from futextrace.model.plumbing import own_frame
from futextrace.model.snapshot import Death, ProcessView, Snapshot, ThreadView, Uncaught
from futextrace.render.explain import (
    collectives,
    messages,
    notes,
    rank_notes,
)
from futextrace.render.explain.edges import edge
from futextrace.render.explain.findings import finding
from futextrace.render.explain.wording import ending, fate, place, process_name, signal_name, who
from futextrace.render.words import count

_TERMINATIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RATE_SAMPLES = 4
_BACKENDS = ("ptrace", "ebpf", "dump")  # of several, the first describes them


def snapshot_of(judgement: Judgement, left_out: int = 0) -> Snapshot:
    """`left_out` is the number of idle threads that grouping kept from the judgement."""
    graph = judgement.graph
    job, observed = graph.job, graph.job.observed
    findings = tuple(finding(judgement, each) for each in judgement.conclusions)
    involved = {id for each in findings for id in (*each.culprits, *each.victims)}
    backends = {source.started.backend for source in observed if source.started}
    only_cores = bool(job.live) and all(process.dump for process in job.live)
    explained = judgement.verdict not in ("idle", "unknown", "running")
    foreground = tuple(thread.id for thread in judgement.foreground)
    involved.update(foreground)
    blind_spots = (*notes.blind_spots(judgement, findings), *rank_notes.blind_spots(job))
    return Snapshot(
        at=max((source.now + source.offset for source in observed), default=0.0),
        verdict=judgement.verdict,
        summary=findings[0].summary if explained else _summary(judgement, left_out),
        backend="core" if only_cores else min(backends or {"ptrace"}, key=_BACKENDS.index),
        findings=findings,
        notes=(*notes.runtime_mismatches(job), *notes.restart_loops(job), *rank_notes.notes(job)),
        blind_spots=tuple(dict.fromkeys(blind_spots)),
        dropped_events=sum(source.dropped for source in observed) if "ebpf" in backends else None,
        processes=tuple(map(_process_view, job.processes)),
        threads={
            thread.id: _thread_view(thread, thread.id in involved)
            for thread in (*job.threads, *job.tasks)
        },
        edges={thread.id: edge(job, link) for thread, link in graph.links.items()},
        connections=messages.connection_views(graph.connections),
        gpus=tuple(driver.gpus(job)),
        driver_calls=tuple(driver.driver_calls(job)),
        standstill=judgement.standstill.seconds,
        unmeasured=tuple(thread.id for thread in judgement.standstill.unmeasured),
        job=_job_name(judgement),
        foreground=foreground,
        deaths=tuple(map(_death, dict.fromkeys((*deaths.deaths(job), *_killed_and_dumped(job))))),
        sources=_sources(job),
        collectives=tuple(collectives.group_views(job, stuck=explained)),
    )


def _job_name(judgement: Judgement) -> str:
    """What the user called it, unless that is only a pid."""
    job = judgement.graph.job
    given = next((source.started.job for source in job.observed if source.started), "")
    processes = (*(t.process for t in judgement.foreground), *job.processes)
    return given if re.search(r"[^\d, ]", given) else next((p.info.name for p in processes), given)


def _sources(job: Job) -> dict[str, dict[int, str]]:
    files: dict[str, dict[int, str]] = {}
    for text in (each for source in job.observed for each in source.latest(SourceText)):
        files.setdefault(text.file, {}).update(enumerate(text.lines, text.first))
    return files


def _death(process: Process) -> Death:
    exit, raised, exception = process.record.exit, process.raised, None
    if raised:
        frame = own_frame(process.code.mark(raised.stack))
        place = (frame.function, frame.file, frame.line) if frame else (None, None, None)
        exception = Uncaught(raised.exception, *place)
    signal, status = (exit.signal, exit.status) if exit else (None, None)
    if process.dump:
        signal = process.dump.signal
    identity = process.host, process.pid, process.rank, process.info.name
    return Death(*identity, deaths.died_at(process), signal, status, exception)


def _killed_and_dumped(job: Job) -> list[Process]:
    return [process for process in job.live if process.dump and process.dump.signal]


def _summary(judgement: Judgement, left_out: int) -> str:
    threads = judgement.threads
    if not threads:
        return _ending(judgement.graph.job)
    if all(thread.process.dumps for thread in threads):
        return f"No rank waits for another in what {count(len(threads), 'rank')} wrote"
    if judgement.advancing and threads[0].movement.dumped:
        return _running_when_dumped(judgement)
    if judgement.advancing:
        return f"Work is moving in {len(judgement.advancing)} of {len(threads) + left_out} threads"
    if judgement.verdict == "unknown":
        if (first := next(filter(is_unreadable, judgement.foreground), None)) is None:
            return "The processes in sight are waiting, perhaps for those whose traces stop early"
        unread = process_name(first.process)
        if threads[0].movement.dumped:
            return f"No hang shows in the core, which cannot tell if the wait of {unread} will end"
        return f"No progress was seen, and what {unread} waits for could not be read"
    if dead := deaths.deaths(judgement.graph.job)[-1:]:
        return f"No work is moving; earlier, {process_name(dead[0])} {fate(dead[0])}"
    if stirring := sum(thread.motion in ("moving", "busy") for thread in threads):
        return (
            f"The job waits for work or for time to pass; {stirring} of its threads stir meanwhile"
        )
    return "Every thread is waiting for work or for time to pass"


def _running_when_dumped(judgement: Judgement) -> str:
    for thread in judgement.advancing:
        dump = thread.process.dump
        if dump and dump.signal and dump.tid == thread.tid:
            frame = own_frame(thread.stack)
            how = f"took {signal_name(dump.signal)}{f' in {place(frame)}' if frame else ''}"
            return f"No hang shows in the core: {who(thread)} {how}"
    running = f"{len(judgement.advancing)} of {len(judgement.threads)} threads"
    return f"{running} had the CPU or wanted it; one look cannot show whether they advanced"


def _ending(job: Job) -> str:
    if not any(process.record.exit for process in job.processes):
        return "No thread of the job has been seen yet"
    if (first := deaths.of_job(job)) is None:
        return "The job has ended"
    asked = not first.raised and first.record.exit and first.record.exit.signal in _TERMINATIONS
    return f"The job {'was ended' if asked else 'crashed'}: {process_name(first)} {fate(first)}"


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
        process.sample.memory if process.sample and not exit else None,
        _io_rate(process.record.samples[-_RATE_SAMPLES:]),
    )


def _io_rate(samples: Sequence[ProcessSample]) -> float | None:
    if len(samples) < 2:
        return None
    before = {thread.tid: thread.io_bytes for thread in samples[0].threads}
    moved = [
        max(0, thread.io_bytes - (before.get(thread.tid) or 0))
        for thread in samples[-1].threads
        if thread.io_bytes is not None
    ]
    return sum(moved) / (samples[-1].t - samples[0].t) if moved else None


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
        still_for=None if thread.motion == "moving" or thread.movement.dumped else thread.still_for,
        cpu_share=thread.movement.cpu_share,
        idle=thread.motion in ("blocked", "ticking") and not involved,
        task=thread.name if isinstance(thread, Task) else None,
        unread=thread.unread if isinstance(thread, Task) else 0,
    )
