"""Which threads and signal handlers can get at an awaited object, and at which descriptors.

A thread is searched once for all resources, and only for waits that have lasted a round. A result
is kept until the thread moves, or until another thread may have handed it the resource.
"""

import re
import sys
from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile
from typing import Any, TypedDict

from msgspec import Struct

from futextrace.model.state import Nature, Wait
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.reach import Search
from futextrace.tracee.cpython.signals import signal_handlers
from futextrace.tracee.process import Process
from futextrace.tracee.target import CLOCK_MONOTONIC
from futextrace.waits.python.names import is_library
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.sample import Sample, SampledThread

_PER_SEARCH, _PER_ROUND, _PER_QUICK_SEARCH = 6000, 12_000, 1000  # objects
_TIDS_PER_ROUND = 50_000  # every wait lists every thread, so samples grow with the square
# Seconds for which a result is kept. Unfinished searches cost most, and rule nothing out.
_LIFETIME, _UNFINISHED_LIFETIME, _UNFINISHED_MINIMUM = 30.0, 120.0, 5.0
_POLLS = re.compile(r"epoll_p?wait2?|p?poll|p?select6?|io_uring_enter")
# multiprocessing gives these parts of a queue to its helper threads, without the queue itself.
_QUEUE_PARTS = ("_reader", "_writer", "_buffer")
_LOOKS = ("qsize", "empty", "full")


class Reach(TypedDict, total=False):
    """Fields of a Wait."""

    strangers: tuple[int, ...]
    reachers: tuple[int, ...]
    handler_reaches: bool | None


class _Result(Struct, frozen=True):
    made: float
    position: int
    task: int  # the outermost code of the program's own, which changes with a pool worker's task
    reached: Set[int]
    handed_over: Set[int]
    names: Set[str]
    complete: bool
    descriptors: Set[int] | None
    uses_grpc: bool
    cut_short: bool  # it was not given the whole budget, so a full search may still finish


@dataclass
class _Watch:
    """A wait, or a set of descriptors, that has been seen in an unbroken run of rounds."""

    since: float  # searches from before this time rule nothing out
    reachers: dict[int, int | None] = field(default_factory=dict)  # positions, if blocked


@dataclass
class _Memory:
    process: Process
    results: dict[int, _Result] = field(default_factory=dict)  # by tid
    handlers: _Result | None = None
    positions: dict[int, int] = field(default_factory=dict)  # by tid
    watches: dict[Hashable, _Watch] = field(default_factory=dict)


class _Round:
    def __init__(self, sample: Sample) -> None:
        self.now = sample.target.time(CLOCK_MONOTONIC)
        self.tids_left = _TIDS_PER_ROUND
        self._budget = _PER_ROUND
        self._memory = memory = sample.process.part(_Memory)
        self._watches_before, memory.watches = memory.watches, {}
        self._positions_before, memory.positions = memory.positions, {}
        self._found: dict[tuple[float, bool], dict[int, _Result]] = {}
        interpreter = interpreter_of(sample)
        self.threads = {
            os_thread.tid: Waiter(os_thread, interpreter, thread)
            for os_thread in sample.threads
            if interpreter and (thread := interpreter.threads.get(os_thread.tid)) and thread.frames
        }
        memory.results = {tid: each for tid, each in memory.results.items() if tid in self.threads}
        # Decoders replace the kernel's waits as the round goes on.
        self.blocked = {os_thread.tid for os_thread in sample.threads if _is_blocked(os_thread)}

    def watch(self, key: Hashable) -> _Watch:
        watch = self._watches_before.get(key) or _Watch(self.now)
        return self._memory.watches.setdefault(key, watch)

    def position(self, waiter: Waiter) -> int:
        """Changes when the thread's frames or their variables do."""
        positions, tid = self._memory.positions, waiter.os_thread.tid
        if tid not in positions:
            positions[tid] = hash(tuple(map(_frame_state, waiter.thread.frames)))
        return positions[tid]

    def results(self, since: float, *, only_descriptors: bool = False) -> dict[int, _Result]:
        """By tid, for the threads that have a current result or that the budget allows."""
        if (found := self._found.get((since, only_descriptors))) is not None:
            return found
        found = self._found[since, only_descriptors] = {}
        known = self._memory.results

        def priority(tid: int) -> tuple[float, bool]:
            return known[tid].made if tid in known else 0.0, tid in self.blocked

        for tid in sorted(self.threads, key=priority):
            waiter, result = self.threads[tid], known.get(tid)
            if only_descriptors and not (waiter.os_thread.call or waiter.os_thread.wait):
                continue
            if result and result.cut_short and not only_descriptors:
                result = None
            if result and self._is_current(result, waiter, since):
                found[tid] = result
            elif self._budget > 0:
                found[tid] = known[tid] = self._search(waiter, only_descriptors=only_descriptors)
        return found

    def _is_current(self, result: _Result, waiter: Waiter, since: float) -> bool:
        age, position = self.now - result.made, self.position(waiter)
        if result.complete:
            return result.made >= since and position == result.position and age < _LIFETIME
        # Less code may lie ahead of a thread that has come to rest somewhere else.
        settled = result.position != position == self._positions_before.get(waiter.os_thread.tid)
        lifetime = _UNFINISHED_MINIMUM if settled else _UNFINISHED_LIFETIME
        return age < lifetime and result.task == _task(waiter)

    def _search(self, waiter: Waiter, *, only_descriptors: bool) -> _Result:
        search = Search(waiter.interpreter, _PER_SEARCH)
        search.add_thread(waiter.thread.frames, running=waiter.os_thread.call is None)
        search.run(only_descriptors=only_descriptors)
        self._budget -= _PER_SEARCH - search.budget
        cut_short = only_descriptors and search.descriptors is None and not search.complete
        return self._result(search, self.position(waiter), _task(waiter), cut_short=cut_short)

    def _result(self, search: Search, position: int, task: int, *, cut_short: bool) -> _Result:
        return _Result(
            self.now,
            position,
            task,
            search.reached,
            search.handed_over,
            search.names,
            search.complete,
            search.descriptors if search.complete else None,
            search.uses_grpc,
            cut_short,
        )

    def handlers_reach(self, waiter: Waiter, parts: Set[int], since: float) -> bool | None:
        handlers = waiter.sample.once(_handlers)
        if handlers is None:
            return None
        if _is_in_handler(waiter, handlers):
            return False  # handlers run on this thread, and this one has not returned
        result, installed = self._memory.handlers, hash(handlers)
        is_new = since == self.now
        if (
            result is None
            or result.position != installed
            or result.made < since
            or (result.cut_short and not is_new)
            or self.now - result.made > (_LIFETIME if result.complete else _UNFINISHED_LIFETIME)
        ):
            search = Search(waiter.interpreter, _PER_QUICK_SEARCH if is_new else _PER_SEARCH)
            for handler in handlers:
                search.add(handler)
            search.run()
            result = self._result(search, installed, 0, cut_short=is_new and not search.complete)
            self._memory.handlers = result
        if not parts.isdisjoint(result.reached):
            return True
        return False if result.complete else None


def ownerless(
    waiter: Waiter,
    kind: str,
    nature: Nature,
    resource: Object,
    label: str,
    *,
    methods: Set[str] = frozenset(),
    **rest: Any,
) -> Wait:
    """A wait that any thread with a reference to the resource could end."""
    found = who_reaches(waiter, resource, methods=methods) if nature != "sleep" else Reach()
    return waiter.wait(kind, nature, resource, label, **found, **rest)


def who_reaches(waiter: Waiter, *resources: Object, methods: Set[str] = frozenset()) -> Reach:
    """For a wait that can be ended through any one of the resources, by one of `methods` if any."""
    this_round = waiter.sample.once(_Round)
    watch = _watch(waiter, resources)
    if watch.since == this_round.now or this_round.tids_left <= 0:
        waiter.sample.provisional = True
        return Reach()  # most waits end long before the next round
    this_round.tids_left -= len(this_round.threads)
    parts = _parts(resources)

    def only_looks(result: _Result) -> bool:
        """As a thread that reports a queue's length does."""
        all_followed = result.complete and result.descriptors is not None
        address = resources[0].address
        direct = address in result.reached and address not in result.handed_over
        unused = bool(methods) and result.names.isdisjoint({*methods, "getattr"})
        # Code that does nothing with the queue may be about to pass it on.
        return all_followed and direct and unused and not result.names.isdisjoint(_LOOKS)

    def reachers_in(results: dict[int, _Result]) -> dict[int, int | None]:
        return {
            tid: this_round.position(this_round.threads[tid]) if tid in this_round.blocked else None
            for tid, result in results.items()
            if not (parts.isdisjoint(result.reached) or only_looks(result))
        }

    handler_reaches = this_round.handlers_reach(waiter, parts, watch.since)
    results = this_round.results(watch.since)
    reachers = reachers_in(results)
    # A reacher that has ended, blocked or moved on may have handed the resource to another thread.
    searched = {tid for tid in watch.reachers if tid in results or tid not in this_round.threads}
    if any(reachers.get(tid, 0) != watch.reachers[tid] for tid in searched):
        results = this_round.results(this_round.now)
        reachers = reachers_in(results)
        watch.since = this_round.now - 1e-6  # later than the old results, yet not a new wait
    watch.reachers = {t: p for t, p in watch.reachers.items() if t not in searched} | reachers
    strangers = (
        tid
        for tid, result in results.items()
        if result.complete and tid not in reachers and _is_all_python(this_round.threads[tid])
    )
    return Reach(
        strangers=tuple(sorted(strangers)),
        reachers=tuple(sorted(reachers)),
        handler_reaches=handler_reaches,
    )


def signal_handler_reaches(waiter: Waiter, resource: Object) -> bool:
    """A daemon's threads wait like this until SIGTERM's handler tells them to stop."""
    since = _watch(waiter, (resource,)).since
    return bool(waiter.sample.once(_Round).handlers_reach(waiter, {resource.address}, since))


def files_in_reach(waiter: Waiter, wait: Wait) -> tuple[int, ...] | None:
    """For waits in other processes, which cannot search this one: can this thread answer them?"""
    sample = waiter.sample
    since = sample.once(files_unchanged_since)
    if since is None or not _is_all_python(waiter):
        return None
    result = sample.once(_Round).results(since, only_descriptors=True).get(waiter.os_thread.tid)
    if result is None or result.descriptors is None:
        return None
    found = {*result.descriptors, *(each.fd for each in wait.files)}
    if result.uses_grpc:
        found |= sample.once(_grpc_descriptors)
    return tuple(sorted(found & sample.files.keys()))


def files_unchanged_since(sample: Sample) -> float | None:
    """None if they have just changed, or if there are only the standard streams."""
    files = tuple((fd, file.key) for fd, file in sample.files.items() if fd > 2)
    this_round = sample.once(_Round)
    since = this_round.watch(files).since
    return since if files and (since < this_round.now or sample.rested) else None


def _grpc_descriptors(sample: Sample) -> set[int]:
    """gRPC's core opens its own, and those are never pipes or socket pairs."""
    unnamed = (each for each in sample.sockets if not each.local and not each.remote)
    pairs = {f"socket:{each.inode}" for each in unnamed if each.protocol == "unix"}
    return {
        fd for fd, file in sample.files.items() if file.kind != "pipe" and file.key not in pairs
    }


def _watch(waiter: Waiter, resources: tuple[Object, ...]) -> _Watch:
    this_round = waiter.sample.once(_Round)
    # A blocked thread that has moved is in a new wait, though the address may be the same.
    position = this_round.position(waiter) if waiter.os_thread.tid in this_round.blocked else None
    return this_round.watch((frozenset(each.address for each in resources), position))


def _parts(resources: tuple[Object, ...]) -> set[int]:
    """Whoever has a part of a resource, such as queue.not_empty, can end the wait as well."""
    parts = set()
    for resource in resources:
        parts.add(resource.address)
        for name, address in resource.attributes().items():
            member = Object(resource.heap, address)
            if member.is_a("Condition") or (member and name in _QUEUE_PARTS):
                parts.add(address)
    return parts


def _handlers(sample: Sample) -> tuple[int, ...] | None:
    interpreter = interpreter_of(sample)
    handlers = signal_handlers(interpreter) if interpreter else None
    return None if handlers is None else tuple(each.address for each in handlers)


def _is_in_handler(waiter: Waiter, handlers: tuple[int, ...]) -> bool:
    heap = waiter.interpreter.heap
    objects = (Object(heap, address) for address in handlers)
    functions = (each.field(0) if each.is_a("method") else each for each in objects)
    codes = {f.pointer(heap.layout.function_code).address for f in functions if f.is_a("function")}
    return any(frame.code.address in codes for frame in waiter.thread.frames)


def _is_blocked(os_thread: SampledThread) -> bool:
    """Whether it stays where it is until something else acts."""
    wait = os_thread.wait
    return wait is not None and wait.timeout is None and wait.nature != "sleep"


def _frame_state(frame: PythonFrame) -> Hashable:
    """Times and messages change with every tick of a poller, and lead nowhere."""
    values = (each for each in frame.locals().values() if not each.is_a("float", "str", "bytes"))
    return frame.code.address, frame.offset, *(each.address for each in values)


def _task(waiter: Waiter) -> int:
    own = (frame for frame in reversed(waiter.thread.frames) if not is_library(frame))
    return next((frame.code.address for frame in own), 0)


def _is_all_python(waiter: Waiter) -> bool:
    """Whether its Python frames show all that it will run. Native code keeps callbacks unseen."""
    os_thread, frames = waiter.os_thread, waiter.thread.frames
    if not frames:
        return False
    if not frames[-1].is_in("threading"):
        # The stack of a running thread may have been cut short as it was read.
        is_whole = os_thread.call or frames[-1].code.function in ("<module>", "_run_module_as_main")
        if not (is_whole and waiter.is_main):
            return False
    stack = os_thread.stack
    # An extension counts if it has called Python, or if it polls, as an event loop does.
    if not (os_thread.call and _POLLS.fullmatch(os_thread.call.name or "")):
        stack = tuple(dropwhile(lambda frame: not frame.python, stack))
    return not any(_may_keep_callbacks(frame.module) for frame in stack if frame.module)


@lru_cache(maxsize=1024)
def _may_keep_callbacks(module: str) -> bool:
    """True of ctypes and of extensions from outside the standard library, except gRPC's."""
    name, _, suffix = module.partition(".")
    is_foreign = name == "_ctypes" or not (name == "cygrpc" or name in sys.stdlib_module_names)
    return is_foreign and suffix.startswith(("cpython-", "abi3"))
