"""Tells a heartbeat from a slow producer: of two sleeping threads, only one can reach the queue."""

import time
from dataclasses import dataclass, field
from typing import Any

from futextrace.model.state import Nature, Wait
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.reach import Search
from futextrace.tracee.cpython.signals import signal_handlers
from futextrace.tracee.process import Process
from futextrace.waits.python.names import is_library
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.subject import Scene

_PER_SEARCH, _PER_ROUND = 4000, 8000  # objects
_LIFETIME = 30.0
_HANDLERS = 0  # stands in for a tid


@dataclass
class _Result:
    made: float
    root: int  # a thread that has moved on to another task must be searched again
    reached: set[int] | None  # None: the search did not finish
    descriptors: set[int] | None
    only_descriptors: bool  # it gave up as soon as those could not be known


@dataclass
class _Memory:
    process: Process
    results: dict[int, _Result] = field(default_factory=dict)  # by tid
    awaited_since: dict[int, float] = field(default_factory=dict)  # by the resource's address


class _Round:
    def __init__(self, scene: Scene) -> None:
        self.now = time.monotonic()
        self.budget = _PER_ROUND
        self.strangers: dict[int, tuple[int, ...]] = {}
        self.memory = memory = scene.process.part(_Memory)
        self.awaited_before, memory.awaited_since = memory.awaited_since, {}
        tids = {_HANDLERS, *(subject.tid for subject in scene.threads)}
        memory.results = {
            tid: result
            for tid, result in memory.results.items()
            if tid in tids and self.now - result.made < _LIFETIME
        }

    def note(self, resource: int) -> float:
        """When the resource was first seen awaited, in an unbroken run of rounds."""
        since = self.awaited_before.get(resource, self.now)
        self.memory.awaited_since[resource] = since
        return since

    def finish(
        self, tid: int, root: int, search: Search, *, only_descriptors: bool = False
    ) -> _Result:
        allowed = search.budget
        search.run(only_descriptors=only_descriptors)
        self.budget -= allowed - search.budget
        if search.complete:
            result = _Result(self.now, root, search.reached, search.descriptors, False)
        else:
            result = _Result(self.now, root, None, None, only_descriptors)
        self.memory.results[tid] = result
        return result


def ownerless(
    waiter: Waiter, kind: str, nature: Nature, resource: Object, label: str, **rest: Any
) -> Wait:
    """A wait that any thread with a reference to the resource could end."""
    found = strangers_to(waiter, resource) if nature != "sleep" else ()
    return waiter.wait(kind, nature, resource, label, strangers=found, **rest)


def strangers_to(waiter: Waiter, resource: Object) -> tuple[int, ...]:
    this_round = waiter.scene.once(_Round)
    since = this_round.note(resource.address)
    if since == this_round.now:  # most waits end long before the next round
        return ()
    if resource.address not in this_round.strangers:
        # Whoever has one of its parts can end the wait as well: Condition(lock), queue.not_empty.
        parts = {resource.address, *_parts(resource)}
        found = []
        for subject in waiter.scene.threads:
            thread = waiter.interpreter.threads.get(subject.tid)
            if thread and thread.frames:
                result = _search(waiter, thread, since, may_start=_ticks(subject.wait))
                if result and result.reached is not None and parts.isdisjoint(result.reached):
                    found.append(subject.tid)
        this_round.strangers[resource.address] = tuple(found)
    return this_round.strangers[resource.address]


def _ticks(wait: Wait | None) -> bool:
    return wait is not None and (wait.nature == "sleep" or wait.timeout is not None)


def files_in_reach(waiter: Waiter) -> tuple[int, ...] | None:
    """For waits in other processes, which cannot search this one: can this thread answer them?"""
    frames, files = waiter.thread.frames, waiter.scene.files
    # Native code that calls back into Python has descriptors of its own.
    started_by_python = frames and (frames[-1].is_in("threading") or waiter.is_main)
    if not started_by_python:
        return None
    since = waiter.scene.once(files_unchanged_since)
    result = (
        None
        if since is None
        else _search(waiter, waiter.thread, since, may_start=True, only_descriptors=True)
    )
    if result is None or result.descriptors is None:
        return None
    return tuple(sorted(result.descriptors & files.keys()))


def files_unchanged_since(scene: Scene) -> float | None:
    """None if they have just changed, or if there are only the standard streams."""
    keys = tuple(file.key for fd, file in scene.files.items() if fd > 2)
    this_round = scene.once(_Round)
    since = this_round.note(hash(keys))
    return since if keys and since < this_round.now else None


def _parts(resource: Object) -> list[int]:
    members = (Object(resource.heap, each) for each in resource.attributes().values())
    return [each.address for each in members if each.is_a("Condition")]


def _search(
    waiter: Waiter,
    thread: PythonThread,
    since: float,
    *,
    may_start: bool,
    only_descriptors: bool = False,
) -> _Result | None:
    this_round, tid = waiter.scene.once(_Round), thread.tid or 0
    own = [frame for frame in thread.frames if not is_library(frame)]
    root = own[-1].code.address if own else 0
    known = this_round.memory.results.get(tid)
    if known and known.only_descriptors and not only_descriptors:
        known = None
    if known and known.root == root and (known.made >= since or known.reached is None):
        return known
    if not may_start or this_round.budget < _PER_SEARCH:
        return None
    search = Search(waiter.interpreter, _PER_SEARCH)
    for frame in thread.frames:
        search.add_frame(frame)
    return this_round.finish(tid, root, search, only_descriptors=only_descriptors)


def signal_handler_reaches(waiter: Waiter, resource: Object) -> bool:
    """A daemon's threads wait like this until SIGTERM's handler tells them to stop."""
    handlers = [each for each in signal_handlers(waiter.interpreter) if _is_python(each)]
    if not handlers:
        return False
    this_round = waiter.scene.once(_Round)
    since, root = this_round.note(resource.address), hash(tuple(each.address for each in handlers))
    result = this_round.memory.results.get(_HANDLERS)
    if not result or result.root != root or result.made < since:
        search = Search(waiter.interpreter, _PER_SEARCH // 4)
        for handler in handlers:
            search.add(handler.address)
        result = this_round.finish(_HANDLERS, root, search)
        result.reached = search.reached  # here, what was found counts even if more was left
    return resource.address in (result.reached or ())


def _is_python(handler: Object) -> bool:
    return handler.type.name != "builtin_function_or_method"
