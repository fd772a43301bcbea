"""A process's tasks, as a trace stores them."""

import zlib
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from futextrace.model.state import Owner, TaskGroup, TaskSample
from futextrace.tracee.cpython import tasks
from futextrace.tracee.cpython.coroutines import function_name
from futextrace.tracee.target import CLOCK_MONOTONIC
from futextrace.waits.asyncio import deaths
from futextrace.waits.asyncio.awaits import Await, Awaits
from futextrace.waits.asyncio.census import MAX_COUNTED, MAX_READ, Census, Task
from futextrace.waits.asyncio.deadlines import Deadline, deadlines
from futextrace.waits.sample import Sample

_MAX_NAME = 80


def read_tasks(sample: Sample) -> Iterator[TaskGroup]:
    census = sample.once(Census)
    if not census.complete:
        sample.blind_spots.append(
            f"process {sample.process.pid}: some of its asyncio tasks were not read (futextrace "
            f"reads up to {MAX_COUNTED:,} of asyncio's own C tasks, in {MAX_READ} different places)"
        )
    if not census.read:
        return
    now = sample.target.time(CLOCK_MONOTONIC)
    decoder = Awaits(census, now)
    suspended = (task for task in census.read.values() if not task.running)
    awaits = {task: found for task in suspended if (found := decoder.decode(task))}
    limits = deadlines(census, {task: each.children for task, each in awaits.items()}, now)
    yield from _link_to_the_dead(census, awaits)
    holds = defaultdict(list)
    for key, holders in decoder.holders.items():
        for task in holders.tasks:
            holds[task].append(key)

    def sample_of(task: Task) -> TaskSample:
        awaited, limit = awaits.get(task), limits.get(task)
        wait, timeout = None, limit.seconds if limit else None
        if awaited:
            wait = replace(awaited.wait, timeout=timeout, version=_version(task, awaited, limit))
        name, held = task.name[:_MAX_NAME], tuple(holds[task])
        return TaskSample(task.number, name, wait, held, _is_main(task), task.running)

    for place in census.places:
        stack = tuple(frame.frame for frame in place.read[0].frames) if place.sites else ()
        tid = place.loop.waiter.os_thread.tid
        yield TaskGroup(tid, stack, tuple(map(sample_of, place.read)), place.unread)


def _link_to_the_dead(census: Census, awaits: dict[Task, Await]) -> list[TaskGroup]:
    groups: dict[deaths.Dead, TaskGroup] = {}
    for task, dead in list(deaths.orphaned(census, awaits)):
        awaited, thread = awaits[task], task.place.loop.waiter.os_thread
        name, number = census.identify(dead.task)
        awaited.wait = replace(
            awaited.wait,
            owners=(Owner(census.sample.process.pid, thread.tid, number),),
            evidence="stack" if dead.had_in_hand(awaited) else "elimination",
        )
        stack = tuple(frame.frame for frame in reversed(dead.scope.frames))
        failed = TaskSample(number, name[:_MAX_NAME], raised=dead.exception)
        groups[dead] = TaskGroup(thread.tid, stack, (failed,))
    return list(groups.values())


def _version(task: Task, awaited: Await, limit: Deadline | None) -> int:
    """A task has no counter of its steps, so this sums up whatever a step would change."""
    version = hash((task.future.address, awaited.stamp or 0, limit.stamp if limit else 0))
    for frame in task.frames:
        start, size = frame.address + frame.heap.layout.frame_locals, 8 * len(frame.code.variables)
        version = zlib.crc32(frame.heap.read(start, size), (version + frame.offset) & 0xFFFFFFFF)
    return version


def _is_main(task: Task) -> bool:
    """Whether run_until_complete awaits it: that leaves a callback which stops the loop."""
    if "_run_until_complete_cb" in map(function_name, tasks.callbacks_of(task.object)):
        return True
    runner = task.place.loop.waiter.thread.find("asyncio/runners", "run")
    return runner is not None and runner.local("task") == task.object
