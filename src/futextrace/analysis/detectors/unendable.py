"""A wait with no recorded owner that no live thread could end."""

import re

from futextrace.analysis import advice, history
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.detectors.wait_cycle import cycle_summary, is_never_drained
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.links.link import Link, threads_in
from futextrace.analysis.notes import has_mismatched_runtimes
from futextrace.analysis.wording import several, waits_for, where, who
from futextrace.model.snapshot import Confidence

_SHUTTING_DOWN = re.compile(r"~|shut_?down|stop|close|destroy|finali[sz]e|terminate|exit", re.I)
# Two threads that each wait on one of these are waiting for each other.
_HANDSHAKES = ("semaphore", "py-semaphore", "py-event")
# These are released by their holder's scope or not at all, so they are rarely leaked.
_SCOPED_LOCKS = ("rwlock-write", "rwlock-read", "libc-lock", "spinlock", "once", "static-guard")


def describe(graph: WaitGraph, links: list[Link]) -> Suspicion | None:
    blamed = _worth_blaming(links)
    confidence = _confidence(graph, blamed, links) if blamed else None
    if confidence is None:
        return None
    first = blamed[0]
    cycle = _guess_cycle(graph, first, links)
    if cycle is None:
        return _abandoned(graph, blamed, links, confidence)
    waiter = first.waiter
    if first.wait.nature != "lock":
        summary = f"{cycle_summary(cycle)}, and nobody else is left to end either wait"
    elif len(cycle) > 1:
        other = who(cycle[1].waiter, waiter)
        summary = f"{waits_for(waiter)}, and whoever could hold it, such as {other}, is blocked too"
    else:
        summary = (
            f"{waits_for(waiter)}, and is alone: it holds that itself, or the holder has exited"
        )
    remedy = advice.for_lock_cycle if first.wait.nature == "lock" else advice.for_cycle
    culprits = [link.waiter for link in cycle]
    return Suspicion("deadlock", confidence, summary, remedy(cycle), culprits, cycle, is_cycle=True)


def _abandoned(
    graph: WaitGraph, blamed: list[Link], links: list[Link], confidence: Confidence
) -> Suspicion:
    first = blamed[0]
    waiter, wait, process = first.waiter, first.wait, first.waiter.process
    inherited = process.info.forked and len(process.threads) == 1 and wait.key.startswith("mem:")
    parent = graph.job.process(process.host, process.info.parent)
    inherited = inherited and (first.committed or parent is None or len(parent.threads) != 1)
    same = [link for link in blamed if link.wait.key == wait.key]
    summary = (
        f"{several([link.waiter for link in same])} {'waits' if len(same) == 1 else 'wait'}"
        f"{where(waiter)} for {wait.label}, and "
    )
    if inherited:
        summary += "this forked child has none of its parent's other threads to end the wait"
    elif waiter in graph.doomed:
        alone = all(link in blamed or link.wait.nature == "end" for link in links)
        summary += (
            "no thread is left that could end the wait"
            if alone
            else "every thread that could end the wait is itself waiting"
        )
    else:
        summary += "the only threads that still stir are heartbeats or sleepers"
        summary += "" if confidence == "likely" else ", which may yet end the wait"
    exiting = [link for link in links if link.at_exit and link not in blamed]
    if exiting or first.at_exit:
        summary += "; the process cannot exit until it ends"
    return Suspicion(
        "abandoned-wait",
        confidence,
        summary,
        advice.for_fork(wait)
        if inherited
        else advice.for_abandoned(wait, bool(exiting) or first.at_exit),
        [link.waiter for link in blamed],
        [*exiting[:1], *blamed],
        details=[*history.departures(graph, first), *_sleeping_workers(first, links)],
    )


def _sleeping_workers(first: Link, links: list[Link]) -> list[str]:
    """With no history to say who completes a future, those that sleep beside it are suspects."""
    asleep = [k for k in links if k.wait.kind in ("condvar", "semaphore", "py-condition")]
    if not asleep or not first.wait.kind.endswith("-future"):
        return []
    threads = [link.waiter for link in asleep]
    first.named = first.named or threads
    return [
        f"{several(threads, first.waiter)}: asleep{where(threads[0])} on {asleep[0].wait.label}. "
        "If the task is still queued there, its wake-up was lost."
    ]


def _worth_blaming(links: list[Link]) -> list[Link]:
    """Not the idle threads around, unless somebody waits for one of them in particular."""
    owed = (link for link in links if link.wait.nature in ("lock", "result"))
    if insistent := [link for link in owed if not (link.wait.owners or link.exact)]:
        return sorted(insistent, key=lambda link: link.wait.nature != "lock")
    joined = {t for link in links if link.wait.nature == "end" for t in link.named}
    open_ended = [link for link in links if not link.committed]
    chosen = [
        link
        for link in open_ended
        if link.waiter in joined or (link.waiter.is_main and link.wait.nature != "work")
    ]
    return sorted(chosen, key=lambda link: (link.wait.nature == "work", link.waiter not in joined))


def _confidence(graph: WaitGraph, blamed: list[Link], links: list[Link]) -> Confidence | None:
    first = blamed[0]
    waiter = first.waiter
    if first.outside:
        return None
    exiting = any(link.at_exit for link in links)
    daemon = waiter.process.takes_orders and not exiting
    if first.committed:
        awaits_order = daemon and waiter.is_main and first.wait.kind in ("std-future", "py-future")
        if (waiter in graph.firm and not awaits_order) or (
            exiting and is_never_drained(graph, first)
        ):
            return "likely"
        if (
            first.wait.nature == "lock"
            and waiter in graph.quiet
            and _sharers_have_gone(graph, first)
        ):
            return "likely"
        # A producer that is ahead of its consumer is the normal state of a pipeline.
        return None if advice.is_backpressure(first.wait) else "possible"
    if exiting:
        # Python's threads carry on as usual while it waits to exit; destructors stop them.
        tearing_down = waiter.process.info.python is None and waiter in graph.quiet
        return "likely" if waiter in graph.firm or tearing_down else "possible"
    if daemon or (first.wait.nature == "work" and not _is_joined_by_own_process(first, links)):
        return None
    if waiter in graph.doomed:
        # Beside an idle pool or connection, this is how a service waits for Ctrl-C.
        idle = any(link.wait.nature == "work" or link.ends for link in links)
        serving = (first.wait.kind == "py-event" and idle) or _is_joined_pool(first, links)
        return "possible" if serving and not history.departures(graph, first) else "likely"
    if any(t.process.pid == waiter.process.info.parent for t in threads_in(first.everyone)):
        return None  # a worker process that waits for its parent's next order
    # With a heartbeat going, an event or an idle worker may be all that the job means to wait for.
    fetching = waiter.is_main and first.wait.kind.endswith("queue-get")
    fetching = fetching or (waiter.is_main and bool(history.departures(graph, first)))
    if waiter in graph.firm:
        return "likely" if fetching else "possible"
    return "possible" if fetching else None


def _is_joined_pool(first: Link, links: list[Link]) -> bool:
    """Joining idle workers is how some programs wait for ever, unless they mean to shut down."""
    workers = [link for link in links if link.wait.key == first.wait.key]
    frames = (frame for link in links if link.wait.nature == "end" for frame in link.waiter.stack)
    return (
        len(workers) > 1
        and not any(link.waiter.is_main for link in workers)
        and not any(_SHUTTING_DOWN.search(frame.function) for frame in frames)
        and not has_mismatched_runtimes(first.waiter.process)
    )


def _sharers_have_gone(graph: WaitGraph, link: Link) -> bool:
    """A lock is put in shared memory for other processes, and one has died or none is left."""
    if not link.wait.key.startswith("shared:"):
        return False
    alone = len(graph.candidates.sharers(link.waiter.process, link.wait.key)) == 1
    return alone or bool(history.departures(graph, link))


def _is_joined_by_own_process(link: Link, links: list[Link]) -> bool:
    return any(other.wait.nature == "end" and link.waiter in other.named for other in links)


def _guess_cycle(graph: WaitGraph, first: Link, links: list[Link]) -> list[Link] | None:
    """Where the other party is more likely to be among the blocked than to have gone."""
    wait, process = first.wait, first.waiter.process
    others = [link for link in links if link.wait.key != wait.key]
    if wait.nature == "lock" and (rivals := [k for k in others if k.wait.nature == "lock"]):
        return [first, rivals[0]]
    if history.departures(graph, first):
        return None
    if wait.kind in _HANDSHAKES and (rivals := [k for k in others if k.wait.kind == wait.kind]):
        return [first, rivals[0]]
    if wait.kind not in _SCOPED_LOCKS or not wait.key.startswith("mem:"):
        return None
    if rivals := [link for link in others if link.committed]:
        return [first, rivals[0]]
    return [first] if len(process.threads) == 1 and not process.info.forked else None
