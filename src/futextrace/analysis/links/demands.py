"""Decides, for each wait, whether something is owed."""

from collections import defaultdict

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.connections import Connections, End
from futextrace.analysis.graph import Demand
from futextrace.analysis.job import Job
from futextrace.analysis.traits import is_particular, is_shared, traits
from futextrace.model.plumbing import own_frame
from futextrace.model.state import Wait


def assess(
    job: Job, connections: Connections
) -> tuple[dict[Thread, Demand], dict[Thread, list[Thread]]]:
    """Every thread's demand, and for each holder of a lock, those who need it."""
    demands = {
        t: _demand(job, connections, t, t.wait) if t.wait else Demand.OPEN for t in job.threads
    }
    lock_waiters = defaultdict(list)
    for waiter in job.threads:
        if waiter.wait and waiter.wait.nature == "lock":
            holders = _holders(job, waiter, waiter.wait)
            if holders and all(_take_turns(waiter, holder) for holder in holders):
                demands[waiter] = Demand.IDLE
                continue
            # Any thread may have a lock that records no holder, as with Rust's Mutex<Receiver>.
            others = waiter.process.threads if not holders and traits(waiter.wait).searched else ()
            if any(_take_turns(waiter, other) for other in others):
                demands[waiter] = Demand.IDLE
            for holder in holders:
                lock_waiters[holder].append(waiter)
    # Whatever a holder waits for, those who need its lock are owed it too.
    demands.update((holder, Demand.OWED) for holder in lock_waiters if holder.wait)
    return demands, dict(lock_waiters)


def _holders(job: Job, waiter: Thread, wait: Wait) -> list[Thread]:
    host = waiter.process.host
    owners = [(owner.pid, owner.tid) for owner in wait.owners]
    owners = owners or [(p.pid, c.tid) for p, c in job.claims(waiter.process, wait.key) if c.held]
    holders = []
    for pid, tid in owners:
        process = job.process(host, pid) if pid is not None else None
        if process and (tid or len(process.threads) == 1):
            holders.append(process.by_tid.get(tid) if tid else process.main)
    return [holder for holder in holders if holder]


def _take_turns(waiter: Thread, holder: Thread) -> bool:
    """A pool in which one worker waits for work, and the others for their turn to."""
    theirs = holder.wait
    if theirs is None or is_particular(theirs) or (waiter.wait and traits(waiter.wait).gil):
        return False
    if traits(theirs).shared_pipe:  # its readers take turns whatever code they run
        return awaits_turn(waiter)
    # A native channel's one receiver is shared through a lock. Python's queues need none.
    receives = traits(theirs).fetch and not traits(theirs).python
    if not (theirs.nature == "work" or theirs.files or receives):
        return False
    mine, its = own_frame(waiter.stack), own_frame(holder.stack)
    return mine is not None and its is not None and mine.function == its.function


def awaits_turn(thread: Thread) -> bool:
    """Whether it wants the lock by which a multiprocessing queue's users take turns at its pipe."""
    innermost = (frame.file or "" for frame in thread.stack if frame.python)
    callers = (file for file in innermost if not file.endswith("multiprocessing/synchronize.py"))
    is_lock = thread.wait is not None and thread.wait.nature == "lock" and is_shared(thread.wait)
    return is_lock and next(callers, "").endswith("multiprocessing/queues.py")


def _demand(job: Job, connections: Connections, thread: Thread, wait: Wait) -> Demand:
    if wait.nature == "work":
        return Demand.IDLE
    if wait.nature == "sleep":
        return Demand.IDLE if wait.timeout is None else Demand.OPEN
    if traits(wait).child:
        return Demand.OPEN  # the child's main thread speaks for itself
    if wait.nature != "signal" or wait.facts.get("at_exit"):
        return Demand.OWED
    serves = traits(wait).fetch and thread.is_library  # as a queue's server does, for its client
    if len(wait.files) > 1 or serves or thread.process.runtime:
        return Demand.IDLE
    process, parent = thread.process, job.parent(thread.process)
    if wait.files and (end := connections.end(process, wait.files[0].fd)):
        return _of_socket_read(connections, thread, end, parent)
    channel = connections.channel(process, wait.files[0].fd) if wait.files else None
    suppliers = channel.writing if channel else []
    if is_shared(wait):
        suppliers = job.sharers(process, wait.key)
    if parent in suppliers or awaits_signal(thread, wait):
        return Demand.IDLE
    from_child = any(job.parent(supplier) is process for supplier in suppliers)
    fetches = traits(wait).fetch or (from_child and channel is not None)
    return Demand.EXPECTED if thread.is_main and fetches else Demand.OPEN


def _of_socket_read(
    connections: Connections, thread: Thread, end: End, parent: Process | None
) -> Demand:
    peer, spoke_last = end.peer, end.spoke_last()
    if end.socket.protocol == "udp" or connections.is_server(end):
        return Demand.IDLE
    if peer and (peer.is_unaccepted or peer.socket.unread):
        return Demand.OWED
    if connections.is_client(end):
        # Where the kernel cannot say who spoke last, a main thread is seldom a mere subscriber.
        asked = thread.is_main if spoke_last is None else spoke_last
        return Demand.OWED if asked else Demand.IDLE
    # Of a socket pair, neither end is known to be the one that asks.
    serves = spoke_last is False or (peer is not None and parent in peer.holders)
    # An event loop with a timer pending keeps a pair by which other threads can wake it.
    timed = thread.wait is not None and thread.wait.timeout is not None
    serves = serves or (timed and peer is not None and peer.holders == [thread.process])
    return Demand.EXPECTED if thread.is_main and not serves else Demand.IDLE


def awaits_signal(thread: Thread, wait: Wait) -> bool:
    """Whether the wait may be one that a signal handler is meant to end."""
    if thread.process.is_exiting or wait.files or wait.owners:
        return False
    if wait.handler_reaches is not None:
        return wait.handler_reaches and (wait.nature == "signal" or traits(wait).future)
    open_ended = wait.nature == "signal" or (traits(wait).future and thread.is_main)
    return open_ended and thread.process.handles_signals
