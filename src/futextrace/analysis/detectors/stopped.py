"""A process that a signal or a debugger has stopped."""

import signal
from collections.abc import Iterator

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process, Thread
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import process_name, signal_name, where, who


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for process in graph.job.live:
        stopped = [t for t in process.threads if t.motion == "stopped" and t.still_for >= WATCHED]
        if not stopped or process.sample is None:
            continue
        held_up = graph.behind(stopped, lambda link: link.committed or len(link.wait.files) == 1)
        if not (held_up or process.info.in_job):
            continue
        cause, remedy = _cause(process, process.sample.stop_signal, process.sample.tracer)
        chain = [graph.links[thread] for thread in held_up[:1]]
        holders = [t for link in chain for t in link.named if t in stopped] or stopped[:1]
        summary = f"{process_name(process)} is stopped {cause}{where(holders[0])}"
        if chain:
            summary += f", while {who(held_up[0])} waits for {chain[0].wait.label}"
        yield Suspicion(
            "blocked-holder",
            "likely",
            summary,
            remedy,
            holders,
            chain,
            victims=[*stopped, *_spinning_beside(graph, process)],
            still_for=holders[0].still_for,
        )


def _spinning_beside(graph: WaitGraph, stopped: Process) -> list[Thread]:
    """Threads that spin, perhaps on a lock or a flag, in memory that the stopped process shares."""
    shared = set(stopped.info.shared_memory)
    return [
        thread
        for process in graph.job.live
        if process is stopped
        or (process.machine == stopped.machine and shared & set(process.info.shared_memory))
        for thread in process.threads
        if thread.motion == "busy"
    ]


def _cause(process: Process, stop_signal: int | None, tracer: int | None) -> tuple[str, str]:
    if tracer:
        return f"by a debugger (pid {tracer})", "Continue it in the debugger, or detach that."
    if stop_signal in (signal.SIGTTIN, signal.SIGTTOU):
        use = "reading" if stop_signal == signal.SIGTTIN else "writing to or setting up"
        return (
            f"by {signal_name(stop_signal)}, for {use} the terminal from the background,",
            "Start it with `< /dev/null` and its output redirected, or bring it forward with `fg`.",
        )
    return (
        f"by {signal_name(stop_signal) if stop_signal else 'a signal'}",
        f"Resume it with `kill -CONT {process.pid}`, and find out what stopped it "
        "(Ctrl-Z, a scheduler's suspend, a debugger that died).",
    )
