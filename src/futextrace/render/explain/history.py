"""What happened before the job stopped, as evidence for a finding."""

from collections.abc import Iterator, Sequence

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.graph import Link
from futextrace.analysis.job import Job
from futextrace.model.events import CondvarUse
from futextrace.model.snapshot import PastEvent
from futextrace.render.explain.wording import ending, fate, process_name, raising, who

_LAST_EVENTS = 5
_THREADS_CONSULTED = 8


def departures(process: Process, departed: Sequence[int | Process]) -> list[str]:
    said = []
    for each in departed[:3]:
        if isinstance(each, int):
            exit = process.record.thread_exits[each]
            name = f" ('{exit.name}')" if exit.name else ""
            said.append(
                f"Thread {each}{name}, which used to end this wait, {ending(exit)} "
                f"{process.at(exit.t):.2f} s into the recording."
            )
        elif len(departed) > 1:  # the first is in the headline
            said.append(f"{process_name(each)} {fate(each)}.")
    for tid, raised in list(process.record.raised.items())[:2]:
        said += [f"Thread {tid} {raising(process, raised)} and ended."] if tid else []
    return said


def early_notify(job: Job, link: Link, use: CondvarUse) -> str:
    waiter = link.waiter
    return (
        f"The wake-up was lost: {_name(job, waiter.process, use.notifier, waiter)} notified "
        f"{link.wait.label} {((use.waited or 0) - (use.notified or 0)) * 1000:.2f} ms before "
        f"{who(waiter, waiter)} began to wait, and nobody has since."
    )


def _name(job: Job, process: Process, tid: int | None, beside: Thread) -> str:
    thread = job.thread(process.host, tid) if tid is not None else None
    return who(thread, beside) if thread else f"thread {tid}"


def last_events(
    job: Job, culprits: Sequence[Thread], links: Sequence[Link]
) -> tuple[PastEvent, ...]:
    named = (t for link in links[:_THREADS_CONSULTED] for t in link.named[:2])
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
