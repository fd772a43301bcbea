"""A read that waits for the end of a pipe whose write end has leaked to a long-lived process."""

from collections.abc import Iterator

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Process
from futextrace.analysis.links.candidates import only_sleeps
from futextrace.analysis.links.link import Link
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import ending, process_name, where, who

_ADVICE = (
    "Close the write end in every process but the writer: open the pipe with O_CLOEXEC, close it "
    "after fork, and give background children their own output (`>/dev/null 2>&1`)."
)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for reader, link in graph.links.items():
        # Every user of a multiprocessing queue has both ends, and none waits for its end.
        if link.wait.nature == "work" or link.wait.kind.startswith("mp-"):
            continue
        if link.outside or not link.wait.files:
            continue
        if reader in graph.explained or reader.still_for < WATCHED or reader.expires:
            continue
        channels = [graph.connections.channel(reader.process, f.fd) for f in link.wait.files]
        pipes = [c for c in channels if c and c.file.kind == "pipe"]
        if len(pipes) < len(channels) or any(f.direction != "read" for f in link.wait.files):
            continue
        keepers = [p for p in pipes[0].writing if p is not reader.process]
        # One that is itself held up may be the true writer: that is a deadlock, not a leak.
        if any(_is_held_up(graph, keeper) for keeper in keepers):
            continue
        if keepers and (suspicion := _describe(graph, link, keepers, pipes[0].file.key)):
            yield suspicion


def _is_held_up(graph: WaitGraph, process: Process) -> bool:
    link = graph.links.get(process.main) if process.main else None
    return (
        link is not None
        and link.waiter in graph.quiet
        and (link.committed or bool(link.wait.files))
    )


def _is_dormant(graph: WaitGraph, process: Process) -> bool:
    return all(only_sleeps(t) or (t in graph.waiting and t.wait) for t in process.threads)


def _describe(graph: WaitGraph, link: Link, keepers: list[Process], key: str) -> Suspicion | None:
    reader, keeper = link.waiter, keepers[0]
    job = graph.job
    fds = [fd for fd, file in keeper.files.items() if file.key == key and file.writable]
    began = reader.process.sample.t - reader.still_for if reader.process.sample else 0
    departed = [
        child
        for child in job.children(reader.process)
        if child.record.exit
        and (child.record.exit.t >= began - WATCHED or _has_forked(child, keeper))
        # What is older than the reader cannot have had the pipe from the reader's child.
        and keeper.info.started >= reader.process.info.started
    ]
    parent = job.process(keeper.host, keeper.info.parent)
    orphaned = not (parent and parent.threads and parent.info.in_job)
    # Standard output is there to be written to; any other descriptor is easily forgotten.
    stray = min(fds, default=0) > 2 and keeper.pid != reader.process.info.parent and reader.is_main
    dormant = all(_is_dormant(graph, each) for each in keepers)
    if keeper.main is None or not ((departed and orphaned) or (dormant and (departed or stray))):
        return None
    # After an exec it knows of that descriptor only if it was told, as a reader's own child may be.
    unaware = stray and not keeper.info.forked and (bool(departed) or parent is not reader.process)
    for_good = all(t.parked or t in graph.firm for each in keepers for t in each.threads)
    sure = dormant and (for_good or unaware or (bool(departed) and orphaned))
    details = [
        f"{process_name(child)}, which the reader started, {ending(child.record.exit)}."
        for child in departed[-1:]
        if child.record.exit
    ]
    link.named = [keeper.main]
    return Suspicion(
        "abandoned-wait",
        "likely" if sure else "possible",
        f"{who(reader)} reads a pipe{where(reader)} that cannot end while {process_name(keeper)} "
        f"keeps its write end open (fd {min(fds, default=0)}) without writing"
        + ("" if sure else "; that is a leak, unless it is only slow"),
        _ADVICE,
        [reader, keeper.main],
        [link],
        details=details,
    )


def _has_forked(parent: Process, child: Process) -> bool:
    spawn = child.record.spawns.get(child.pid)
    return spawn is not None and spawn.parent_pid == parent.pid
