"""Chains that end at one thread, which is stopped, spins, sleeps, or waits for the outside."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.causes import ChainEnd, Root, Stopped
from futextrace.analysis.graph import Link, WaitGraph
from futextrace.analysis.traits import traits
from futextrace.model.plumbing import own_frame
from futextrace.model.snapshot import FindingKind, HotFunction
from futextrace.model.state import Frame, Stack

_HOT_FUNCTIONS = 5
_PROFILE_AGE = 60.0


def stopped(graph: WaitGraph, root: Root) -> Stopped | None:
    thread = root.threads[0]
    if thread.motion != "stopped":
        return None
    process = thread.process
    others = [t for t in process.threads if t.motion == "stopped" and t is not thread]
    needed_by = _needed_by(graph, root, thread)
    return Stopped(
        kind="blocked-holder",
        culprits=[thread],
        links=[needed_by] if needed_by else [],
        victims=[*others, *_spinning_beside(graph, process)],
    )


def _spinning_beside(graph: WaitGraph, process: Process) -> list[Thread]:
    """Threads that spin, perhaps on a lock or a flag, in memory that the process shares."""
    keys = process.info.shared_memory
    sharers = dict.fromkeys(p for key in keys for p in graph.job.sharers(process, f"{key}:0"))
    return [thread for sharer in sharers for thread in sharer.threads if thread.motion == "busy"]


def chain_end(graph: WaitGraph, root: Root) -> ChainEnd:
    """This fits any root, and comes last."""
    thread = end_of(graph, root)
    needed_by = _needed_by(graph, root, thread)
    chain = dict.fromkeys((*root.chain, needed_by, graph.links.get(thread)))
    spins_alone = thread.motion == "busy" and needed_by is None
    hottest = hot_functions([thread])[:1] if spins_alone else ()
    return ChainEnd(
        kind=kind_of(thread),
        culprits=[thread],
        links=list(filter(None, chain)),
        needed_by=needed_by,
        holds=thread in graph.lock_waiters,
        shared=hottest[0].function if hottest else None,
    )


def end_of(graph: WaitGraph, root: Root) -> Thread:
    """Of a root's threads, the one with most to answer for."""

    def weight(thread: Thread) -> tuple[bool, bool, int]:
        joins = thread.wait is not None and (
            thread.wait.nature == "end" or traits(thread.wait).child
        )
        return thread in graph.lock_waiters, not joins, graph.demands[thread]

    return max(root.threads, key=weight)


def kind_of(end: Thread) -> FindingKind:
    return "busy" if end.motion == "busy" else "blocked-holder"


def _needed_by(graph: WaitGraph, root: Root, thread: Thread) -> Link | None:
    """A held lock says most about a chain."""
    lockers = filter(None, map(graph.links.get, graph.lock_waiters.get(thread, ())))
    return next(lockers, None) or (root.chain[-1] if root.chain else None)


def profile(threads: Sequence[Thread]) -> list[Stack]:
    stacks: list[Stack] = []
    for thread in threads:
        record = thread.process.record
        since = record.samples[-1].t - min(thread.still_for, _PROFILE_AGE)
        recent = (e.stack for e in record.profile if e.tid == thread.tid and e.t >= since)
        stacks += map(thread.process.code.mark, recent)
        stacks.append(thread.stack)
    return [stack for stack in stacks if stack]


def hot_functions(threads: Sequence[Thread]) -> tuple[HotFunction, ...]:
    stacks = profile(threads)
    frames: dict[tuple[str, str | None], Counter[Frame]] = defaultdict(Counter)
    for stack in stacks:
        # Time in a library is charged to the user's function that called it.
        frame = own_frame(stack) or stack[0]
        frames[frame.function, frame.module or frame.file][frame] += 1
    hot = []
    for lines in sorted(frames.values(), key=Counter.total, reverse=True)[:_HOT_FUNCTIONS]:
        frame = lines.most_common(1)[0][0]
        share = lines.total() / len(stacks)
        hot.append(HotFunction(frame.function, share, frame.module, frame.file, frame.line))
    return tuple(hot)
