"""What happened before the job stopped, as evidence for a finding."""

from collections.abc import Iterator, Sequence

from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job, Process, Thread
from futextrace.analysis.links.link import Link, threads_in
from futextrace.analysis.wording import ending, process_name, who
from futextrace.model.events import CondvarUse
from futextrace.model.snapshot import PastEvent

_LAST_EVENTS = 5
_THREADS_CONSULTED = 8


def departures(graph: WaitGraph, link: Link) -> list[str]:
    """Who has left that might have ended this wait."""
    waiter = link.waiter
    process = waiter.process
    said = []
    for tid in graph.ownerless.former_wakers(waiter, link.wait):
        if exit := process.record.thread_exits.get(tid):
            name = f" ('{exit.name}')" if exit.name else ""
            said.append(
                f"Thread {tid}{name}, which used to end this wait, {ending(exit)} "
                f"at {process.at(exit.t):.2f} s."
            )
    if not link.wait.key.startswith("mem:") or link.wait.owners:
        parent = graph.job.process(process.host, process.info.parent)
        relatives = [*graph.job.children(process), *(graph.job.children(parent) if parent else ())]
        for relative in relatives:
            exit = relative.record.exit
            if exit and (exit.signal or exit.status):
                said.append(f"{process_name(relative)} {ending(exit)}.")
    return said[:3]


def early_notify(graph: WaitGraph, link: Link) -> str | None:
    """Proof, from the condition variable's uprobes, that its last notify preceded the wait."""
    process = link.waiter.process
    for use in process.observed.latest(CondvarUse):
        if link.wait.key != f"mem:{use.pid}:{use.address:#x}" or use.waiter != link.waiter.tid:
            continue
        if use.notified is None or use.waited is None or use.notified >= use.waited:
            return None
        # The notify that ended its previous wait came earlier too, and was not lost.
        activity = link.waiter.activity
        if activity and any(
            past.began <= use.notified <= past.ended
            and past.stack_pointer == link.waiter.sample.stack_pointer
            for past in activity.recent
        ):
            return None
        notifier = _name(graph.job, process, use.notifier, link.waiter)
        return (
            f"The wake-up was lost: {notifier} notified {link.wait.label} "
            f"{(use.waited - use.notified) * 1000:.2f} ms before "
            f"{who(link.waiter, link.waiter)} began to wait, and nobody has since."
        )
    return None


def _name(job: Job, process: Process, tid: int | None, beside: Thread) -> str:
    thread = job.thread(process.host, tid) if tid is not None else None
    return who(thread, beside) if thread else f"thread {tid}"


def last_events(
    job: Job, culprits: Sequence[Thread], links: Sequence[Link]
) -> tuple[PastEvent, ...]:
    named = (t for link in links[:_THREADS_CONSULTED] for t in threads_in(link.named[:2]))
    threads = list(dict.fromkeys([*culprits[:_THREADS_CONSULTED], *named]))[:_THREADS_CONSULTED]
    events = [event for thread in threads for event in _of_thread(job, thread)]
    for process in dict.fromkeys(thread.process for thread in threads):
        events += _of_process(job, process)
    return tuple(sorted(set(events), key=lambda event: (event.at, event.text))[-_LAST_EVENTS:])


def _of_thread(job: Job, thread: Thread) -> Iterator[PastEvent]:
    process, name = thread.process, who(thread)
    mine = [entry for entry in process.record.traffic.values() if entry.tid == thread.tid]
    if sent := max((entry.last_sent or 0 for entry in mine), default=0):
        yield PastEvent(process.at(sent), f"{name} last sent on a socket")
    if received := max((entry.last_received or 0 for entry in mine), default=0):
        yield PastEvent(process.at(received), f"{name} last read from a socket")
    activity = thread.activity
    if activity is None:
        return
    # In Python most wake-ups only hand over the GIL, and those waits are timed.
    python = process.info.python is not None
    woken = [past for past in activity.recent if past.waker and not (python and past.timed)]
    if woken:
        waker = _name(job, process, woken[-1].waker, thread)
        yield PastEvent(process.at(woken[-1].ended), f"{name} was last woken, by {waker}")
    wait = thread.wait
    # For a wait older than the recording, the probes know only the time of the attach.
    if wait and not wait.restless and activity.waiting_since and activity.recent:
        yield PastEvent(process.at(activity.waiting_since), f"{name} began its present wait")


def _of_process(job: Job, process: Process) -> Iterator[PastEvent]:
    name = process_name(process)
    if spawn := process.record.spawns.get(process.pid):
        parent = job.thread(process.host, spawn.parent_tid)
        forker = who(parent) if parent else f"thread {spawn.parent_tid}"
        yield PastEvent(process.at(spawn.t), f"{forker} forked {name}")
    for tid, exit in list(process.record.thread_exits.items())[-2:]:
        yield PastEvent(process.at(exit.t), f"thread {tid} of {name} {ending(exit)}")
    for child in job.children(process)[-64:]:
        # Only the probes know when: the sampler finds a child dead some time after.
        if child.record.exit and child.record.spawns:
            exit = child.record.exit
            yield PastEvent(child.at(exit.t), f"{process_name(child)} {ending(exit)}")
