"""Control flow in bytecode: what a frame can still do, and which locks it took by hand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from futextrace.tracee.cpython.code import Code, Handler, exception_handlers
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.heap import Heap
from futextrace.tracee.cpython.releases import Opcode, Role, release

_MAX_BYTECODE = 1 << 16
_VARIABLES: tuple[Role, ...] = ("local", "two-locals", "second-local", "cell")
_PLAIN = Opcode()
Path = tuple[str, ...]  # ("self", "_lock") for self._lock


@dataclass(slots=True)
class _Instruction:
    offset: int
    end: int
    role: Role
    successors: tuple[int, ...]
    names: tuple[str, ...] = ()  # the variables or the attribute that it loads
    constant: int | None = None


class Loop(Struct, frozen=True):
    test: Path  # the names that its condition loads, in order
    body: frozenset[str]
    constants: tuple[int, ...]  # the indexes of those that its condition loads


@dataclass
class Flow:
    code: Code
    instructions: dict[int, _Instruction] = field(default_factory=dict)
    handlers: list[Handler] = field(default_factory=list)
    acquires: list[tuple[Path, int]] = field(default_factory=list)  # with the offset after each
    attempts: list[tuple[Path, int]] = field(default_factory=list)  # awaited or tested ones too
    releases: set[tuple[Path, int]] = field(default_factory=set)
    loops: dict[int, Loop | None] = field(default_factory=dict)
    retries: dict[int, frozenset[str]] = field(default_factory=dict)

    def _at(self, offset: int) -> int:
        """The start of the instruction: a calling frame may point into its inline cache."""
        starts = (offset - back for back in range(0, 24, 2))
        return next((start for start in starts if start in self.instructions), 0)

    def _reach(self, start: int, following: Callable[[_Instruction], Iterable[int]]) -> set[int]:
        seen, pending = set(), [start]
        while pending:
            offset = pending.pop()
            if offset not in seen and offset in self.instructions:
                seen.add(offset)
                pending += following(self.instructions[offset])
        return seen

    def _following(self, each: _Instruction) -> list[int]:
        """Its successors, and the handlers of what it may raise."""
        handlers = self.handlers[:256]
        return [*each.successors, *(h.target for h in handlers if each.offset in h.covers)]

    def _cycle(self, here: int, following: Callable[[_Instruction], Iterable[int]]) -> set[int]:
        before: defaultdict[int, list[int]] = defaultdict(list)
        for each in self.instructions.values():
            for successor in following(each):
                before[successor].append(each.offset)
        return self._reach(here, following) & self._reach(here, lambda each: before[each.offset])

    def still_to_use(self, offset: int) -> tuple[set[str], set[int]]:
        """The names and the constants' indexes in the code that can run from here on."""
        # Whole lines, because part of an unfinished statement has been evaluated already.
        line_of = self.code.line_at
        lines = {line_of(each) for each in self._reach(self._at(offset), self._following)}
        live = [each for each in self.instructions.values() if line_of(each.offset) in lines]
        constants = {each.constant for each in live if each.constant is not None}
        return {name for each in live for name in each.names}, constants

    def acquired(self, offset: int, *, awaited: bool = False) -> set[Path]:
        """The locks on which `acquire()` leads here with no `release()` on the way.

        An awaited one can fail only by raising, so it need not be a statement of its own.
        """
        here, held = self._at(offset), set()
        for path, after in (self.attempts if awaited else self.acquires)[:32]:

            def following(each: _Instruction, path: Path = path) -> tuple[int, ...]:
                return () if (path, each.offset) in self.releases else each.successors

            if here in self._reach(after, following):
                held.add(path)
        return held

    def loop_around(self, offset: int) -> Loop | None:
        """The loop that this instruction is in, if all ways out of it are on one line."""
        here = self._at(offset)
        if here not in self.loops:
            self.loops[here] = self._find_loop(here)
        return self.loops[here]

    def retried_around(self, offset: int) -> frozenset[str]:
        """The names in the loop that this instruction is in, which may lead through `except`."""
        here = self._at(offset)
        if here not in self.retries:
            body = (self.instructions[each] for each in self._cycle(here, self._following))
            self.retries[here] = frozenset(name for each in body for name in each.names)
        return self.retries[here]

    def is_in_handler(self, offset: int) -> bool:
        """Whether only an exception leads to this instruction."""
        return self._at(offset) not in self._reach(0, lambda each: each.successors)

    def _find_loop(self, here: int) -> Loop | None:
        inside = self._cycle(here, lambda each: each.successors)
        body = [self.instructions[offset] for offset in sorted(inside)]
        line_of = self.code.line_at
        exits = {line_of(each.offset) for each in body if not inside.issuperset(each.successors)}
        if len(body) < 2 or len(exits) != 1:
            return None
        test = tuple(name for each in body if line_of(each.offset) in exits for name in each.names)
        rest = (name for each in body if line_of(each.offset) not in exits for name in each.names)
        constants = (each.constant for each in body if line_of(each.offset) in exits)
        return Loop(test, frozenset(rest), tuple(each for each in constants if each is not None))


def flow_of(frame: PythonFrame) -> Flow | None:
    """None if the code is too long, or a debugger or the JIT has hidden some of it."""
    code = frame.code
    if code.flow is None:
        code.flow = _decode(frame.heap, code) or False
    flow: Flow | None = code.flow or None
    return flow


def _decode(heap: Heap, code: Code) -> Flow | None:
    layout, minor = heap.layout, heap.layout.minor
    start = code.address + layout.code_bytecode
    if minor >= 11:
        data = heap.read(start, 2 * heap.word(code.address + layout.head))
    else:
        data = heap.blob(heap.word(start))
    if not 0 < len(data) <= _MAX_BYTECODE:
        return None
    opcodes = release(minor).opcodes
    # The low bits of an argument that are flags, and no part of its name's index.
    shifts = {
        "name": 0,
        "global": int(minor >= 11),
        "attribute": int(minor >= 12),
        "super-attribute": 2,
        "import": 2 if minor >= 15 else 0,
    }
    names = [heap.text(n) for n in heap.tuple_items(heap.word(code.address + layout.code_names))]
    first_cell = 0
    if minor < 11:
        first_cell = len(heap.tuple_items(heap.word(code.address + layout.code_variables)))
    flow = Flow(code, handlers=list(exception_handlers(heap, code)) if minor >= 11 else [])
    offset = argument = 0
    while offset + 1 < len(data):
        _, role, cache_entries = opcodes.get(data[offset], _PLAIN)
        argument = (argument << 8 | data[offset + 1]) & 0xFFFFFFFF
        end = offset + 2 + 2 * cache_entries
        distance = argument * (2 if minor >= 10 else 1)
        each = _Instruction(offset, end, role, _successors(role, end, distance))
        if role == "hidden":
            return None
        if role == "protect":
            flow.handlers.append(Handler(range(offset, end + distance), end + distance, 0))
        elif role == "constant":
            each.constant = argument
        elif role in shifts:
            each.names = tuple(names[argument >> shifts[role] :][:1])
        elif role in _VARIABLES:
            places = {
                "local": [argument],
                "cell": [first_cell + argument],
                "second-local": [argument & 15],
            }
            indexes = places.get(role, [argument >> 4, argument & 15])
            each.names = tuple(code.variables[n] for n in indexes if n < len(code.variables))
        flow.instructions[offset] = each
        offset, argument = end, argument if role == "extend" else 0
    _find_lock_calls(flow)
    return flow


def _successors(role: Role, end: int, distance: int) -> tuple[int, ...]:
    how, _, where = role.partition("-")
    targets = {"forward": end + distance, "backward": end - distance, "absolute": distance}
    target = targets.get(where)
    if target is None:
        return () if role == "leave" else (end,)
    return (target,) if how == "jump" else (end, target)


def _find_lock_calls(flow: Flow) -> None:
    """Only a statement `lock.acquire()` counts: with arguments, or tested, it may have failed."""
    path: Path = ()
    acquiring: Path = ()
    for each in flow.instructions.values():
        if each.role == "drop" and acquiring:
            flow.acquires.append((acquiring, each.end))
        if each.role not in ("other", "extend"):
            acquiring = ()
        if each.role == "attribute" and path:
            if each.names == ("acquire",):
                acquiring = path
                flow.attempts.append((path, each.end))
            elif each.names == ("release",):
                flow.releases.add((path, each.offset))
            path += each.names
        elif each.role != "extend":
            path = each.names[-1:] if each.role in (*_VARIABLES, "global", "name") else ()
