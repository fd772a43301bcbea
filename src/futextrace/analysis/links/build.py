"""Puts the graph together, and adds the ways out that are no actor's: timeouts and signals."""

import signal
from collections.abc import Iterator

from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.connections import Connections
from futextrace.analysis.facts import Gone
from futextrace.analysis.graph import Demand, Link, WaitGraph, Way
from futextrace.analysis.job import Job
from futextrace.analysis.links import cluster, demands, descriptors, memory, messages, tasks
from futextrace.analysis.links.candidates import Candidates
from futextrace.analysis.parallel import devices, dumped, rank_links, rendezvous
from futextrace.analysis.traits import is_particular, is_private, is_shared, traits
from futextrace.model.state import Wait

DISTANT_TIMEOUT = 300.0  # nobody means to wait this long for another actor


def build_graph(job: Job) -> WaitGraph:
    from_dumps = list(dumped.links(job))
    connections = Connections(job)
    graph = WaitGraph(job, connections, *demands.assess(job, connections))
    # A job that wrote dumps was not idle, so what its late ranks wait for is owed.
    graph.demands.update((t, Demand.OWED) for link in from_dumps for t in link.named if t.wait)
    candidates = Candidates(graph)
    among_ranks = (*from_dumps, *rank_links.links(job), *devices.links(graph))
    known = {link.waiter: link for link in among_ranks}
    known |= {link.waiter: link for link in rendezvous.links(job, known)}
    graph.laggards.update(graph.lock_waiters, *(link.named for link in known.values()))
    for thread in job.threads:
        wait = thread.wait
        if wait and "unread" in wait.facts:  # it may be a victim as well as a culprit
            continue
        if wait and wait.nature != "sleep":
            graph.links[thread] = known.get(thread) or _link(graph, candidates, thread, wait)
        elif thread.motion != "moving" or thread in graph.laggards or _dumped_in_handler(thread):
            graph.ends[thread] = _dead_end(graph, thread)
    messages.refine(graph)
    for link in graph.links.values():
        link.ways += [Way(None, assumption) for assumption in _escapes(graph, link)]
    for link in tasks.links(graph, candidates):
        graph.links[link.waiter] = link
        if link.wait.timeout is not None:
            link.ways.append(Way(None, _timeout(graph, link)))
    return graph


def _dumped_in_handler(thread: Thread) -> bool:
    return thread.movement.dumped and thread.fatal_signal is not None


def _link(graph: WaitGraph, candidates: Candidates, thread: Thread, wait: Wait) -> Link:
    if link := memory.to_owners(graph.job, thread, wait):
        if traits(wait).queued:
            link.ways += memory.to_sharers(graph, candidates, thread, wait).ways
        return link
    if wait.cluster_tasks:
        return cluster.to_workers(graph.job, thread, wait, wait.cluster_tasks)
    if wait.files:
        return descriptors.to_other_ends(graph, candidates, thread, wait)
    if wait.nature in ("disk", "device", "ranks", "end"):
        return Link(thread, wait, wait.evidence, [Way(None, Assumption.NOT_MERELY_SLOW)])
    if (
        thread.is_main
        and graph.demands[thread] is Demand.OPEN
        and memory.departures(graph.job, thread)
    ):
        graph.demands[thread] = Demand.EXPECTED
    return memory.to_sharers(graph, candidates, thread, wait)


def _dead_end(graph: WaitGraph, thread: Thread) -> Assumption:
    """What must be assumed for a thread that waits for no other actor to stay as it is."""
    process, wait = thread.process, thread.wait
    if process.dumps:
        return Assumption.DUMPED_STUCK
    if thread.motion == "stopped":
        if not thread.movement.settled:  # as a debugger does, between two steps
            return Assumption.NOT_MERELY_SLOW
        frozen = process.sample and process.sample.frozen
        return Assumption.STAYS_FROZEN if frozen else Assumption.STAYS_STOPPED
    if thread.fatal_signal and thread.movement.settled:
        # At one look, a pager's handler is just like a crash's.
        return Assumption.ONE_LOOK if thread.movement.dumped else Assumption.HANDLER_STAYS
    if thread.motion == "busy":
        return Assumption.NEVER_FINISHES
    if wait is None:
        return Assumption.NOT_MERELY_SLOW
    if wait.timeout is not None:
        return Assumption.SLEEP_LEADS_NOWHERE
    # Many a program ends in a sleep on purpose, but not with a lock that others need.
    for_good = thread in graph.lock_waiters and not process.handles_signals
    for_good = for_good and thread.movement.settled
    return Assumption.ENDLESS_SLEEP if for_good else Assumption.NO_SIGNAL


def _escapes(graph: WaitGraph, link: Link) -> Iterator[Assumption]:
    waiter, wait = link.waiter, link.wait
    if wait.timeout is not None or waiter.motion == "ticking":
        yield _timeout(graph, link)
    if waiter.movement.dumped and not waiter.process.dumps and not _is_within_core(link):
        yield Assumption.ONE_LOOK
    if demands.awaits_signal(waiter, wait):
        yield Assumption.NO_SIGNAL
    if _alarm_can_end(link):
        # Raising from the handler is Python's usual timeout. C has other uses for an alarm.
        yield Assumption.NO_ALARM if waiter.process.info.python else Assumption.NATIVE_ALARM
    if _may_be_parked(graph, link):
        graph.demands[waiter] = Demand.EXPECTED
        yield Assumption.NOT_PARKED


def _is_within_core(link: Link) -> bool:
    """Whether only its own process's threads can end the wait. Other cores are of other moments."""
    wait, process = link.wait, link.waiter.process
    if wait.files or is_shared(wait) or wait.nature in ("ranks", "device"):
        return False
    # Only the parent knows which thread forked. That one lives on as the child's main thread.
    if isinstance(link.fact, Gone) and process.info.forked and not link.waiter.is_main:
        return False
    if wait.owners:
        return all(owner.pid in (None, process.pid) for owner in wait.owners)
    # Native signal handlers are known only to the kernel.
    by_handler = wait.nature == "signal" and wait.handler_reaches is None
    return is_private(wait) and not by_handler


def _timeout(graph: WaitGraph, link: Link) -> Assumption:
    waiter, wait = link.waiter, link.wait
    for_an_actor = (
        is_particular(wait) or traits(wait).fetch or (bool(link.ends) and len(wait.files) == 1)
    )
    if waiter.motion != "ticking":
        distant = for_an_actor and (wait.timeout or 0) >= DISTANT_TIMEOUT
        return Assumption.DISTANT_TIMEOUT if distant else Assumption.TIMEOUT_CHANGES_NOTHING
    retried = link.exact or isinstance(link.fact, Gone)
    if link.exact and wait.nature == "lock":
        # It may be backing off between our samples, unless one who needs its lock slept through.
        witnesses = graph.lock_waiters.get(waiter, ())
        slept = any(t.motion == "blocked" and t.wait and t.wait.timeout is None for t in witnesses)
        retried = slept and waiter.movement.retries >= 2
    return Assumption.RETRIED if retried else Assumption.TIMEOUT_CHANGES_NOTHING


def _alarm_can_end(link: Link) -> bool:
    """A timeout by `alarm()` is invisible: all that shows is a handler for SIGALRM."""
    process, wait = link.waiter.process, link.wait
    return (
        process.info.catches(signal.SIGALRM)
        and (link.waiter.is_main or not process.info.python)
        and not process.gil_holder  # Python's handlers need it
        and (traits(wait).interruptible or bool(wait.files))
        and wait.facts.get("reentered") != "signal handler"  # there the handler is the cause
    )


def _may_be_parked(graph: WaitGraph, link: Link) -> bool:
    """Whether this may be how a service's main thread waits for Ctrl-C."""
    waiter, wait, process = link.waiter, link.wait, link.waiter.process
    if not waiter.is_main or process.is_exiting or waiter in graph.lock_waiters:
        return False
    if traits(wait).parks and graph.demands[waiter] is Demand.OPEN and wait.timeout is None:
        others = (thread.wait or thread.sample.wait for thread in process.threads)
        serving = any(each and (each.files or each.nature == "work") for each in others)
        return serving and not link.likeliest
    if traits(wait).future and not traits(wait).python and not (link.named or wait.owners):
        return any(
            t.in_user_code and t.sample.syscall == "rt_sigtimedwait" for t in process.threads
        )
    joined = graph.links.get(link.named[0]) if wait.nature == "end" and link.named else None
    if joined is None or joined.waiter.process is not process or is_particular(joined.wait):
        return False
    # A pool that this thread has fed is being shut down. One that nobody has fed is on standby.
    fed = waiter in joined.named or (traits(joined.wait).fetch and bool(joined.wait.version))
    return len(graph.on_same_resource(joined)) > 1 and not fed
