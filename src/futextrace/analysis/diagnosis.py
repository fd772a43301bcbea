"""The one way from observations to a snapshot, for `why`, `record`, `live`, replay and merges."""

from collections.abc import Sequence

from futextrace.analysis import findings, ledger, notes, parallel
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job, Process, Thread
from futextrace.analysis.observations import Observations
from futextrace.analysis.wording import ending
from futextrace.model.snapshot import Finding, ProcessView, Snapshot, ThreadView, Verdict


def diagnose(observed: Sequence[Observations], hang_after: float | None = None) -> Snapshot:
    """`hang_after` overrides the one that the job was recorded with."""
    starts = [source.started for source in observed if source.started]
    if hang_after is None:
        hang_after = next((s.hang_after for s in starts if s.hang_after is not None), None)
    job = Job(observed)
    graph = WaitGraph(job, parallel.links)
    # Beside threads that get on with their work, a long spin or wait may be by design.
    found = findings.find(graph, None if any(map(_makes_progress, _own(job))) else hang_after)
    verdict, summary = _verdict(job, found)
    involved = {id for finding in found for id in (*finding.culprits, *finding.victims)}
    backends = {started.backend for started in starts}
    return Snapshot(
        at=max((source.now + source.offset for source in observed), default=0.0),
        verdict=verdict,
        summary=summary,
        backend="ebpf" if backends == {"ebpf"} else "ptrace",
        findings=found,
        notes=(*notes.runtime_mismatches(job), *parallel.notes(job)),
        blind_spots=tuple(dict.fromkeys((*notes.blind_spots(job), *parallel.blind_spots(job)))),
        dropped_events=sum(source.dropped for source in observed) if "ebpf" in backends else None,
        processes=tuple(map(_process_view, job.processes)),
        threads={thread.id: _thread_view(thread, thread.id in involved) for thread in job.threads},
        edges={thread.id: findings.edge(link) for thread, link in graph.links.items()},
        connections=ledger.connection_views(graph.connections),
        gpus=tuple(parallel.gpus(job)),
        driver_calls=tuple(parallel.driver_calls(job)),
    )


def _verdict(job: Job, found: tuple[Finding, ...]) -> tuple[Verdict, str]:
    if found and found[0].confidence != "possible":
        return "hung", found[0].summary
    threads = _own(job)
    if not threads or all(thread.process.record.exit for thread in threads):
        if any(process.record.exit for process in job.processes):
            return "running", "The job has ended"
        return "running", "No thread of the job has been seen yet"
    moving = sum(map(_makes_progress, threads))
    if moving:
        return "running", f"Work is moving in {moving} of {len(threads)} threads"
    if found:
        return "busy" if found[0].kind == "busy" else "stalled", found[0].summary
    if any(thread.sample.wait is None for thread in threads):
        return "idle", "No thread is making progress, but what some wait for could not be read"
    return "idle", "Every thread is waiting for work or for time to pass; nothing suggests a fault"


def _own(job: Job) -> list[Thread]:
    return [thread for thread in job.threads if thread.process.info.in_job]


def _makes_progress(thread: Thread) -> bool:
    if thread.motion == "busy":
        return False
    # A heartbeat is now and then caught awake, or between two sleeps.
    wait = thread.sample.wait
    if wait and wait.nature == "sleep" and thread.motion != "moving":
        return False
    return thread.movement.progressed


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
    resting = thread.motion in ("blocked", "ticking")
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
        wait=thread.sample.wait,
        still_for=None if thread.motion == "moving" else thread.still_for,
        cpu_share=thread.movement.cpu_share,
        idle=resting and not involved,
    )
