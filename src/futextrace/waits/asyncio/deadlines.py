"""When each task will be cancelled, by a timeout of its own or of a task that it works for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from futextrace.tracee.cpython.objects import Object
from futextrace.waits.asyncio.census import Census, Place, Task

_MAX_TIMERS = 1000
# asyncio.timeout, async_timeout and anyio keep a time on the loop's clock, the monotonic one.
_DEADLINES = ("_when", "_deadline")


class Deadline(NamedTuple):
    seconds: float  # from now, at most
    stamp: float  # differs between one attempt and the next, if that can be told


def due_at(timer: Object) -> float:
    """When a timer is due, or 0. uvloop's has that as the last of its C fields."""
    when = timer.attr("_when")
    if timer.is_a("uvloop.loop.TimerHandle"):
        when = timer.pointer(timer.type.size - 8)
    return when.as_number() or 0.0


def deadlines(
    census: Census, children: Mapping[Task, Sequence[Object]], now: float
) -> dict[Task, Deadline]:
    """`children` are the futures that each task awaits, which are cancelled along with it."""
    found = {task: min(own) for task in census.read.values() if (own := list(_own(task, now)))}
    for loop in census.by_loop:
        for timer in loop.attr("_scheduled").items()[:_MAX_TIMERS]:
            task = census.read.get(timer.attr("_callback").bound_self().address)
            if task and (when := timer.attr("_when").as_number()):
                found.setdefault(task, Deadline(max(0.0, when - now), when))
    # By place, since the parent of a task that was read may not have been.
    inherited: dict[Place, Deadline] = {}
    pending = list(found)
    for parent in pending:
        groups = (each.attr("_tasks").items() for each in parent.managers if each.is_a("TaskGroup"))
        below = [*children.get(parent, ()), *(task for group in groups for task in group)]
        for child in below:
            place = census.place_of.get(child.address)
            if place and place not in inherited:
                inherited[place] = found[parent]
                fresh = [task for task in place.read if task not in found]
                found.update(dict.fromkeys(fresh, found[parent]))
                pending += fresh
    return found


def _own(task: Task, now: float) -> Iterator[Deadline]:
    for manager in task.managers:
        scope = manager.attr("cancel_scope") or manager
        if scope.is_a("Timeout", "CancelScope"):
            for name in _DEADLINES:
                when = scope.attr(name).as_number()
                if when is not None and math.isfinite(when):
                    yield Deadline(max(0.0, when - now), when)
    for frame in task.frames:
        if frame.is_in("asyncio/tasks", "wait_for", "_wait"):
            if (seconds := frame.local("timeout").as_number()) is not None:
                yield Deadline(seconds, due_at(frame.local("timeout_handle")))
            elif frame.local("return_when").as_str() == "FIRST_COMPLETED":
                yield Deadline(0.0, 0.0)  # those that lose such a race are usually cancelled
        elif frame.is_in("aiohttp/client", "_request"):
            seconds = frame.local("tm").attr("_timeout").as_number()
            if seconds:
                yield Deadline(seconds, due_at(frame.local("handle")))
