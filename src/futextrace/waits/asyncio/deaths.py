"""Tasks that raised, and the waits that they would have ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from futextrace.tracee.cpython import exceptions, tasks
from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.asyncio.awaits import Await
from futextrace.waits.asyncio.census import Census, Task
from futextrace.waits.python.names import is_library, nearby

_MAX_EXAMINED, _MAX_DEAD, _MAX_FRAMES = 2000, 8, 16
_MAX_OBJECTS, _MAX_STEPS = 2000, 5
_TAKES = frozenset(("get", "get_nowait"))
# By kind of wait: asyncio's methods that end it.
_ENDED_BY = {
    "asyncio-future": frozenset(("set_result",)),
    "asyncio-event": frozenset(("set", "notify", "notify_all")),
    "asyncio-queue-get": frozenset(("put", "put_nowait")),
    "asyncio-queue-put": _TAKES,
    "asyncio-queue-join": frozenset(("task_done",)),
}


@dataclass(eq=False)
class _Scope:
    """What some frames call, and what they have at hand."""

    frames: Sequence[PythonFrame]

    @cached_property
    def names(self) -> set[str]:
        return {
            name for f in self.frames if not is_library(f) for name in names_used(f.heap, f.code)
        }

    @cached_property
    def in_variables(self) -> set[Object]:
        return _within(self._variables, attributes=False)

    @cached_property
    def in_reach(self) -> set[Object]:
        named = [f.globals.get(name) for f in self.frames for name in names_used(f.heap, f.code)]
        return _within([*self._variables, *filter(None, named)], attributes=True)

    @property
    def _variables(self) -> list[Object]:
        return [value for frame in self.frames for value in frame.locals().values()]

    def could_end(self, awaited: Await) -> bool:
        calls = not self.names.isdisjoint(_ENDED_BY[awaited.wait.kind])
        return calls and awaited.resource in self.in_reach


@dataclass(eq=False)
class Dead:
    task: Object
    exception: str
    scope: _Scope  # its traceback, outermost first

    def had_in_hand(self, awaited: Await) -> bool:
        """Whether the wait was its own to end, and nobody has noticed that it cannot."""
        kind = awaited.wait.kind
        taken = kind == "asyncio-future" and awaited.resource in self.scope.in_variables
        consumes = kind in ("asyncio-queue-put", "asyncio-queue-join")
        return (taken or consumes) and tasks.is_unnoticed(self.task)


def orphaned(census: Census, awaits: Mapping[Task, Await]) -> Iterator[tuple[Task, Dead]]:
    """The waiters that a dead task could have woken, and that no live one in sight can."""
    waiting = {task: each for task, each in awaits.items() if each.wait.kind in _ENDED_BY}
    if not waiting or not census.complete:
        return
    firsts = [place.read[0] for place in census.places if place.read and place.read[0].frames]
    running = {task.frames[-1].code.address for task in firsts}
    dead = [
        each for each in _dead(census, firsts) if each.scope.frames[0].code.address not in running
    ]
    living = {task: _Scope(task.frames) for task in firsts} if dead else {}
    for task, awaited in waiting.items():
        cause = next((each for each in dead if each.scope.could_end(awaited)), None)
        others = (scope for other, scope in living.items() if other.place is not task.place)
        if cause and not any(scope.could_end(awaited) for scope in others):
            yield task, cause


def _dead(census: Census, live: Sequence[Task]) -> list[Dead]:
    heap = live[0].object.heap if live else None
    if heap is None:
        return []
    candidates = [Object(heap, each) for each in census.finished[:_MAX_EXAMINED]]
    if heap.layout.minor >= 14:  # a task leaves the registry as it ends
        frames = [frame for task in live for frame in task.frames if not is_library(frame)]
        candidates += nearby(frames, tasks.TASK)
    found = []
    for task in candidates:
        failure = tasks.failure_of(task) if tasks.loop_of(task) in census.by_loop else None
        if failure and (frames := list(_traceback(failure[1]))):
            found.append(Dead(task, failure[0].type.name, _Scope(frames)))
            if len(found) == _MAX_DEAD:
                break
    return found


def _traceback(entry: Object) -> Iterator[PythonFrame]:
    for _ in range(_MAX_FRAMES):
        if (frame := exceptions.frame_of(entry)) is None:
            return
        yield frame
        entry = entry.field(0)


def _within(level: list[Object], *, attributes: bool) -> set[Object]:
    seen: set[Object] = set()
    for _ in range(_MAX_STEPS):
        following: list[Object] = []
        for each in level:
            if each in seen or len(seen) >= _MAX_OBJECTS:
                continue
            seen.add(each)
            if each.length() is not None:
                following += [*each.items(), *(value for _, value in each.entries())]
            elif attributes and each.type.is_python and not each.is_a("type", "AbstractEventLoop"):
                following += [Object(each.heap, at) for at in each.attributes().values()]
        level = following[:_MAX_OBJECTS]
    return seen
