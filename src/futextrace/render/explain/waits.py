"""The stories of causes within and between processes."""

import signal
from collections.abc import Sequence
from itertools import pairwise

from futextrace.analysis import causes, facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.classifiers.ends import hot_functions, profile
from futextrace.analysis.connections import End
from futextrace.analysis.graph import Link, threads_in
from futextrace.analysis.job import Job
from futextrace.analysis.links.candidates import wants_gil
from futextrace.analysis.links.memory import departures
from futextrace.analysis.traits import traits
from futextrace.model.events import CondvarUse
from futextrace.model.state import Frame
from futextrace.model.units import size
from futextrace.render.explain import advice, edges, history
from futextrace.render.explain.messages import label
from futextrace.render.explain.story import Story, tell
from futextrace.render.explain.wording import (
    doing,
    ending,
    fate,
    place,
    process_name,
    several,
    signal_name,
    waits_for,
    where,
    who,
)

Threads = Sequence[Thread]
_MOST_CANDIDATES = 4


def _wait(threads: Threads) -> str:
    return f"{several(threads)} {'waits' if len(threads) == 1 else 'wait'}"


@tell.register
def _owner_gone(cause: causes.OwnerGone, job: Job, _: Threads) -> Story:
    first = cause.links[0]
    return Story(
        f"{_wait(cause.culprits)} for {first.wait.label}{where(first.waiter, with_caller=True)}, "
        f"but {edges.detail(job, first)}",
        (advice.for_fork if cause.fact.forked else advice.for_abandoned)(first),
    )


@tell.register
def _stopped(cause: causes.Stopped, job: Job, _: Threads) -> Story:
    thread = cause.culprits[0]
    how, remedy = _how_stopped(thread.process)
    summary = f"{process_name(thread.process)} is {how}{where(thread)}"
    for link in cause.links:
        summary += f", while {who(link.waiter)} waits for {link.wait.label}"
    return Story(summary, remedy)


def _how_stopped(process: Process) -> tuple[str, str]:
    sample = process.sample
    number = sample.stop_signal if sample else None
    if sample and sample.frozen:
        return "frozen with its cgroup", "Thaw it, as with `docker unpause` or `scontrol resume`."
    if sample and sample.tracer:
        remedy = "Continue it in the debugger, or detach that."
        return f"stopped by a debugger (pid {sample.tracer})", remedy
    if number in (signal.SIGTTIN, signal.SIGTTOU):
        use = "reading" if number == signal.SIGTTIN else "writing to or setting up"
        return (
            f"stopped by {signal_name(number)}, for {use} the terminal from the background,",
            "Start it with `< /dev/null` and its output redirected, or bring it forward with `fg`.",
        )
    return (
        f"stopped by {signal_name(number) if number else 'a signal'}",
        f"Resume it with `kill -CONT {process.pid}`, and find out what stopped it "
        "(Ctrl-Z, a scheduler's suspend, a debugger that died).",
    )


@tell.register
def _lock_cycle(cause: causes.LockCycle, job: Job, _: Threads) -> Story:
    cycle, details = cause.links, []
    rivals = list(filter(wants_gil, cycle[0].waiter.process.threads))
    before = cycle[-2 % len(cycle)]
    known = (*before.named, *before.likeliest)
    if cycle[-1].waiter in rivals and cycle[-1].waiter not in known and len(rivals) > 1:
        details.append(
            f"{len(rivals)} threads want the GIL, and which of them would end the wait is a "
            f"guess.{advice.recording(job, ' `futextrace record` learns it from history.')}"
        )
    for fact in (link.fact for link in cycle):
        if isinstance(fact, facts.Unsent) and fact.end.spoke_last() is False:
            details.append(f"{_peer(fact.end)} spoke last, and awaits this client's next request.")
    return Story(_lock_cycle_summary(cycle), advice.for_lock_cycle(cycle), details)


def _peer(end: End) -> str:
    holders = end.peer.holders if end.peer else []
    return process_name(holders[0]) if holders else f"the peer at {end.socket.remote}"


def _lock_cycle_summary(cycle: Sequence[Link]) -> str:
    first, last = cycle[0], cycle[-1]
    holder = first.waiter
    if len(cycle) == 1:
        how = first.wait.facts.get("reentered")
        again = f", taken again from a {how}" if how and how != "recursion" else ""
        return f"{waits_for(holder)}, which it holds itself{again}"
    needer = who(last.waiter, holder)
    if wants_gil(last.waiter):
        return (
            f"{who(holder)} holds the GIL while it blocks{where(holder, with_caller=True)}, and "
            f"{needer} needs the GIL before that wait can end"
        )
    # Labels are the waiters' own variable names, which may be the same for two locks.
    held = "another of that name" if last.wait.label == first.wait.label else last.wait.label
    start = f"{waits_for(holder)} while it holds {held}"
    if len(cycle) == 2 and first.wait.nature == "lock":
        return f"{start}; {needer} does the opposite{where(last.waiter)}"
    return f"{start}; the wait cannot end until {needer} gets that lock{where(last.waiter)}"


@tell.register
def _wait_cycle(cause: causes.WaitCycle, job: Job, _: Threads) -> Story:
    return Story(_cycle_summary(cause.links), advice.for_cycle(cause.links))


def _cycle_summary(cycle: Sequence[Link]) -> str:
    first = cycle[0].waiter
    if len(cycle) == 1:
        if len(cycle[0].named) > 1:
            return f"{waits_for(first)}, which needs a thread of its own pool, and all of them wait"
        return f"{waits_for(first)}, which only that same thread can bring about"
    others = ", and ".join(waits_for(b.waiter, a.waiter) for a, b in pairwise(cycle[:3]))
    twins = len(cycle) == 2 and cycle[0].wait.label == cycle[1].wait.label
    rest = ", and so on round" if len(cycle) > 3 else " (another of that name)" if twins else ""
    return f"{waits_for(first)}, while {others}{rest}"


@tell.register
def _guessed_cycle(cause: causes.GuessedCycle, job: Job, _: Threads) -> Story:
    cycle, waiter = cause.links, cause.culprits[0]
    if cycle[0].wait.nature != "lock":
        summary = f"{_cycle_summary(cycle)}, and nobody else is in sight to end either wait"
        return Story(summary, advice.for_cycle(cycle))
    start = f"{waits_for(waiter)}, which records no holder"
    if cause.passed:
        return Story(
            f"{start}; this thread seems to be past the place where the others wait for it, and "
            "so to wait for itself",
            advice.for_retaken(cycle[0]),
        )
    if cause.referred and len(cycle) == 1:
        return Story(
            f"{start}; this thread's own code takes it in another place too, so it seems to wait "
            "for itself",
            advice.for_retaken(cycle[0]),
            _candidates(cycle[0]),
        )
    if cause.referred:
        others = ", and ".join(waits_for(link.waiter, waiter) for link in cycle[1:3])
        return Story(
            f"{waits_for(waiter)}, while {others}; each seems to hold what another wants",
            advice.for_lock_cycle(cycle),
            [line for link in cycle[:3] for line in _candidates(link)],
        )
    rest = "no thread that could hold it is at work"
    if len(cycle) > 1:
        rest = f"whoever could hold it, such as {who(cycle[1].waiter, waiter)}, is blocked too"
    return Story(f"{start}, and {rest}", advice.FOR_UNKNOWN_HOLDER, _candidates(cycle[0]))


def _candidates(link: Link) -> list[str]:
    """Who may hold a lock that does not say."""
    waiter, wait = link.waiter, link.wait
    if link.exact or not traits(wait).searched:
        return []
    referring = [thread for thread in waiter.process.threads if thread.tid in wait.reachers]
    threads = referring or list(dict.fromkeys((waiter, *threads_in(link.ways))))
    listed = ", ".join(f"{who(t, waiter)}{where(t)}" for t in threads[:_MOST_CANDIDATES])
    more = f" and {len(threads) - _MOST_CANDIDATES} more" * (len(threads) > _MOST_CANDIDATES)
    which = "Stacks that refer to it" if referring else "Candidates"
    return [f"The holder of {wait.label} is not recorded. {which}: {listed}{more}."]


_UNENDED = {
    "forked": "this forked child has none of its parent's other threads to end the wait",
    "alone": "no thread is left that could end the wait",
    "all-waiting": "every thread that could end the wait is itself waiting",
    "bystanders": "no thread is visibly on its way to end the wait",
}


@tell.register
def _unended(cause: causes.Unended, job: Job, _: Threads) -> Story:
    waiter = cause.waiters[0]
    link = next(link for link in cause.links if link.waiter is waiter)
    wait = link.wait
    summary = f"{_wait(cause.waiters)}{where(waiter)} for {wait.label}, and {_UNENDED[cause.why]}"
    details = history.departures(waiter.process, cause.departed)
    details += _candidates(link) if wait.nature == "lock" else []
    if cause.sleepers:
        threads = [link.waiter for link in cause.sleepers]
        details.append(
            f"{several(threads, waiter)}: asleep{where(threads[0])} on "
            f"{cause.sleepers[0].wait.label}. "
            "If the task is still queued there, its wake-up was lost; "
            "if not, it ran and set no result."
        )
    forked = cause.why == "forked"
    return Story(
        summary + ("; the process cannot exit before this thread does" if cause.at_exit else ""),
        advice.for_fork(link) if forked else advice.for_abandoned(link, cause.at_exit),
        details,
    )


@tell.register
def _lost_task(cause: causes.LostTask, job: Job, _: Threads) -> Story:
    waiter, fact = cause.links[0].waiter, cause.links[0].fact
    if isinstance(fact, facts.Restarted):
        return Story(
            f"{waits_for(waiter)}, whose workers are restarted for ever: at least {fact.workers} "
            "have come and gone with no result",
            "Read why a worker fails as it starts, often in the pool's initializer or on import. "
            "ProcessPoolExecutor fails at once instead of restarting it.",
        )
    nobody = "every worker is idle: nobody has the task"
    if cause.links[0].wait.cluster_tasks:
        nobody = "no worker in sight is running it"
    return Story(
        f"{waits_for(waiter)}, but {nobody}",
        advice.for_abandoned(cause.links[0]),
        history.departures(waiter.process, departures(job, waiter)),
    )


@tell.register
def _lost_wakeup(cause: causes.LostWakeup, job: Job, _: Threads) -> Story:
    waiter, *workers = cause.culprits
    probed = any(source.latest(CondvarUse) for source in job.observed)
    hint = "" if probed else ": `record --probe condvar` can prove it"
    suspected = f"A lost wake-up is suspected{hint}."
    return Story(
        f"{waits_for(waiter)}; {several(workers, waiter)} used to complete it, and now "
        f"sleep{'s' * (len(workers) == 1)}{where(workers[0])} on {cause.links[1].wait.label}",
        advice.for_lost_wakeup(workers[0], proven=cause.early is not None),
        [history.early_notify(job, *cause.early) if cause.early else suspected],
    )


@tell.register
def _leaked_pipe(cause: causes.LeakedPipe, job: Job, _: Threads) -> Story:
    reader, child = cause.culprits[0], cause.fact.departed
    exit = child.record.exit if child else None
    return Story(
        f"{who(reader)} reads a pipe{where(reader)} that cannot end while "
        f"{process_name(cause.fact.keeper.process)} keeps its write end open (fd {cause.fact.fd}) "
        "without writing",
        "Close the write end in every process but the writer: open the pipe with O_CLOEXEC, close "
        "it after fork, and give background children their own output (`>/dev/null 2>&1`).",
        [f"{process_name(child)}, which the reader started, {ending(exit)}."]
        if child and exit
        else [],
    )


@tell.register
def _in_network(cause: causes.InNetwork, job: Job, _: Threads) -> Story:
    socket = cause.ends[0].socket
    connecting = socket.state == "syn-sent"
    what = "a connection request" if connecting else f"a message of {size(socket.unacknowledged)}"
    return Story(
        f"{what} from {who(cause.culprits[0])} to {socket.remote} is stuck in the network: "
        f"resent {socket.retransmits} times, never acknowledged",
        f"Check the path between {socket.local} and {socket.remote} in both directions "
        "(firewall, routes, MTU), and that the peer's host is up.",
    )


@tell.register
def _not_taken(cause: causes.NotTaken, job: Job, _: Threads) -> Story:
    fact, asker = cause.fact, who(cause.links[0].waiter)
    receiver, server = fact.receiver, process_name(fact.receiver.process)
    if receiver is cause.links[0].waiter:
        return Story(
            f"{who(receiver)} calls its own server{where(receiver)}, and is the thread that would "
            "have to take the request",
            advice.OFF_THE_LOOP
            if any(task.thread is receiver for task in receiver.process.tasks)
            else "Call the code directly, or serve requests in more than one thread.",
        )
    summary = f"{server} has not accepted the connection from {asker}"
    remedy = "Get the server back to accept(): serve clients in threads or a poll loop."
    if fact.accepted:
        unread = size(fact.end.peer.socket.unread if fact.end.peer else None)
        summary = f"a message of {unread} from {asker} reached {server}, where nobody reads it"
        remedy = "Make the receiver attend to this socket while it waits for anything else."
    if fact.accepted and fact.missed:
        remedy = "With edge-triggered epoll, read until EAGAIN before waiting; re-arm EPOLLONESHOT."
    return Story(f"{summary}; {who(receiver, receiver)} {doing(receiver)}{where(receiver)}", remedy)


@tell.register
def _peer_left(cause: causes.PeerLeft, job: Job, _: Threads) -> Story:
    link, peer = cause.links[0], cause.peer
    how = "the peer closed the connection"
    if peer and peer.record.exit:
        how = f"{process_name(peer)} {fate(peer)}"
    return Story(
        f"{how} with the last message on {label(cause.ends[0])} unanswered, and "
        f"{who(link.waiter)} still waits{where(link.waiter)} for {link.wait.label}",
        "When a connection ends or fails, fail every request that is pending on it, and wake its "
        "waiter. Then find out why the peer left.",
        opens_with_death=True,
    )


@tell.register
def _dropped(cause: causes.Dropped, job: Job, _: Threads) -> Story:
    fact, link = cause.fact, cause.links[0]
    process = link.waiter.process
    gone = f"thread {fact.reader_tid} of {process_name(process)}, now gone,"
    return Story(
        f"a message was delivered and {who(fact.reader) if fact.reader else gone} read it, "
        "but woke nobody and sent nothing; "
        f"{who(link.waiter, fact.reader)} has waited{where(link.waiter)} ever since",
        "Look in the handler for a path that returns without counting the message or signalling "
        "the waiter, such as an early return for a message that comes before start-up is over.",
        [history.early_notify(job, link, cause.early)] if cause.early else [],
    )


@tell.register
def _chain_end(cause: causes.ChainEnd, job: Job, culprits: Threads) -> Story:
    end, needed_by = cause.culprits[0], cause.needed_by
    own = next((link for link in cause.links if link.waiter is end), None)
    remedy = advice.for_chain_end(end, own, needed_by, holds=cause.holds)
    if needed_by is None and end.motion == "busy":
        return Story(_busy(culprits), remedy)
    summary = f"{who(end)} {doing(end)}{where(end)}"
    if needed_by and cause.holds:
        summary += (
            f" while it holds {needed_by.wait.label}, which {who(needed_by.waiter, end)} needs"
        )
    elif own and own.ends and len(own.wait.files) == 1:
        unseen = isinstance(own.fact, facts.OutOfSight)
        summary += f", and {_peer(own.ends[0])} {'is out of sight' if unseen else 'is silent'}"
    elif needed_by:
        summary += f" while {waits_for(needed_by.waiter, end)}"
    return Story(summary, remedy)


def _busy(threads: Threads) -> str:
    summary = f"{several(threads)} {'is' if len(threads) == 1 else 'are'} busy, not blocked"
    for hot in hot_functions(threads)[:1]:
        top = place(Frame(hot.function, hot.module, hot.file, hot.line))
        summary += f": {hot.share:.0%} of {len(profile(threads))} samples are in {top}"
    return summary
