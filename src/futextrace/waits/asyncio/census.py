"""Finds every task and where it is, and chooses those that are read in full."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from futextrace.model.state import Owner
from futextrace.tracee.cpython import tasks
from futextrace.tracee.cpython.coroutines import Site, Walker, frame_at, open_blocks
from futextrace.tracee.cpython.frames import PythonFrame, suspended_frame
from futextrace.tracee.cpython.interpreter import Interpreter, PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.process import Process
from futextrace.waits.gone import is_forked
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.sample import Sample

MAX_COUNTED = 50_000
MAX_READ = 300  # shared evenly among the places where tasks are
_MAX_NESTING = 4
_UVLOOP_WORDS = 16  # its thread's ident is one of its first fields


@dataclass(eq=False)
class Loop:
    object: Object
    waiter: Waiter  # its thread
    in_callback: bool = False


@dataclass(eq=False)
class Place:
    """The tasks of one loop that have equal stacks."""

    loop: Loop
    sites: tuple[Site, ...]
    members: dict[int, list[int]] = field(default_factory=dict)  # task -> its frames
    read: list[Task] = field(default_factory=list)

    @property
    def unread(self) -> int:
        return len(self.members) - len(self.read)


@dataclass(eq=False)
class Task:
    object: Object
    number: int
    name: str
    place: Place
    frames: list[PythonFrame]  # innermost first
    future: Object  # the one that it awaits
    running: bool

    @property
    def owner(self) -> Owner:
        thread = self.place.loop.waiter.itself
        return Owner(thread.pid, thread.tid, self.number)

    def inside(self, module: str, *functions: str) -> PythonFrame | None:
        return next((each for each in self.frames if each.is_in(module, *functions)), None)

    @cached_property
    def managers(self) -> list[Object]:
        """Of the `with` blocks that it has entered."""
        found: list[Object] = []
        for index, frame in enumerate(self.frames):
            blocks = frame.context_managers() if self.running else open_blocks(frame)
            inner = self.frames[index - 1] if index and blocks and not self.running else None
            if inner and inner.code.function == "__aenter__" and inner.local("self") == blocks[-1]:
                blocks.pop()
            found += _with_nested(blocks, _MAX_NESTING)
        return found


def _with_nested(managers: list[Object], depth: int) -> Iterator[Object]:
    """contextlib's managers keep others open, in a generator or in a stack of exits."""
    for manager in managers if depth else ():
        yield manager
        if manager.is_a("_GeneratorContextManagerBase"):
            frame = suspended_frame(manager.attr("gen"))
            yield from _with_nested(open_blocks(frame) if frame else [], depth - 1)
        elif manager.is_a("_BaseExitStack"):
            pairs = (each.items() for each in manager.attr("_exit_callbacks").items())
            yield from _with_nested([pair[-1].bound_self() for pair in pairs if pair], depth - 1)


@dataclass
class _Memory:
    process: Process
    numbers: dict[int, tuple[str, int]] = field(default_factory=dict)  # by address, with the name
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    polled: set[int] = field(default_factory=set)  # loops that were seen between two callbacks


def standard_loop_in(thread: PythonThread) -> Object | None:
    frame = thread.find("asyncio/base_events", "run_forever")
    return frame.local("self") if frame else None


class Census:
    """One per round. Tasks of a loop that no thread runs are left out."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.places: list[Place] = []
        self.place_of: dict[int, Place] = {}  # by the task's address, read or not
        self.read: dict[int, Task] = {}
        self.finished: list[int] = []
        self.complete = True
        self._memory = sample.process.part(_Memory)
        self._known, self._memory.numbers = self._memory.numbers, {}
        self._loops: dict[int, Loop | None] = {}
        self._field = 0
        interpreter = interpreter_of(sample)
        if interpreter and interpreter.module("asyncio.tasks"):
            self._count(interpreter)
            self._read(interpreter)
            self._drop_inherited()

    def identify(self, task: Object) -> tuple[str, int]:
        """Its name, and a number that it keeps from round to round."""
        name, known = tasks.task_name(task, self._field), self._known.get(task.address)
        if known is None or known[0] != name:
            known = name, next(self._memory.serial)
        return self._memory.numbers.setdefault(task.address, known)

    def loop_at(self, loop: Object) -> Loop | None:
        if loop.address not in self._loops:
            self._loops[loop.address] = self._find_thread(loop)
        return self._loops[loop.address]

    def _find_thread(self, loop: Object) -> Loop | None:
        interpreter = interpreter_of(self.sample)
        idents = map(loop.word, range(_UVLOOP_WORDS if loop.is_a("uvloop.loop.Loop") else 0))
        in_uvloop = set(idents)
        for os_thread in self.sample.threads:
            thread = interpreter.threads.get(os_thread.tid) if interpreter else None
            if not (interpreter and thread):
                continue
            if thread.ident in in_uvloop or standard_loop_in(thread) == loop:
                calls_back = thread.find("asyncio/events", "_run") is not None
                return Loop(loop, Waiter(os_thread, interpreter, thread), calls_back)
        return None

    def _count(self, interpreter: Interpreter) -> None:
        heap, head = interpreter.heap, interpreter.layout.head
        walk, word = Walker(heap).walk, heap.word
        places: dict[tuple[int, tuple[Site, ...]], Place] = {}
        addresses = list(itertools.islice(tasks.task_addresses(interpreter), MAX_COUNTED))
        fields = (tasks.coroutine_field(Object(heap, each)) for each in addresses[:16])
        self._field = next(filter(None, fields), 0)
        self.complete = len(addresses) < MAX_COUNTED and bool(self._field or not addresses)
        running = {f.address for thread in interpreter.threads.values() for f in thread.frames}
        embedded = interpreter.layout.generator_frame
        for address in addresses if self._field else ():
            coroutine, at = word(address + head + 8 * self._field), word(address + head)
            loop = self._loops[at] if at in self._loops else self.loop_at(Object(heap, at))
            if loop is None:
                continue
            root = coroutine + embedded if embedded else word(coroutine + head)
            sites, frames = ((), [root]) if root in running else walk(coroutine)
            if not frames:
                self.finished.append(address)
                continue
            loop.in_callback = loop.in_callback or not sites
            place = places.get((at, sites)) or places.setdefault((at, sites), Place(loop, sites))
            place.members[address] = frames
            self.place_of[address] = place
        self.places = sorted(places.values(), key=lambda place: len(place.members))
        self.complete &= not heap.exhausted and len(self.places) <= MAX_READ
        del self.places[MAX_READ:]

    def _read(self, interpreter: Interpreter) -> None:
        heap, left = interpreter.heap, MAX_READ
        for index, place in enumerate(self.places):
            share = left // (len(self.places) - index)
            # Those that were read before come first: stillness shows only from round to round.
            chosen = sorted(place.members, key=self._known.__contains__, reverse=True)[:share]
            left -= len(chosen)
            for address in chosen:
                task, frames = Object(heap, address), _frames(place, place.members[address])
                name, number = self.identify(task)
                future = task.field(self._field - 1)
                read = Task(task, number, name, place, frames, future, running=not place.sites)
                place.read.append(self.read.setdefault(address, read))

    def _drop_inherited(self) -> None:
        """A child that was forked in a callback has its parent's tasks, and never runs them."""
        loops = {place.loop for place in self.places}
        self._memory.polled &= {loop.object.address for loop in loops}
        self._memory.polled |= {loop.object.address for loop in loops if not loop.in_callback}
        doubtful = {loop for loop in loops if loop.object.address not in self._memory.polled}
        forked = self.sample.once(is_forked) if doubtful else False
        if forked:
            self.places = [place for place in self.places if place.loop not in doubtful]
            self.read = {task.object.address: task for p in self.places for task in p.read}

    @cached_property
    def by_loop(self) -> dict[Object, list[Task]]:
        table = defaultdict(list)
        for task in self.read.values():
            table[task.place.loop.object].append(task)
        return table


def _frames(place: Place, addresses: list[int]) -> list[PythonFrame]:
    waiter = place.loop.waiter
    if not place.sites:
        own = waiter.thread.frames
        return own[: next((n + 1 for n, f in enumerate(own) if f.address == addresses[0]), 0)]
    pairs = zip(place.sites, addresses, strict=True)
    frames = [frame_at(waiter.interpreter.heap, site, address) for site, address in pairs]
    return [frame for frame in reversed(frames) if frame]
