"""Walks a stack, starting from as little as the stack pointer and the pc."""

from typing import NamedTuple

from msgspec.structs import replace

from futextrace.tracee.frames import NativeFrame, is_musl
from futextrace.tracee.instructions import INDIRECT
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.registers import Registers
from futextrace.tracee.rules import CFA, Rule, Value
from futextrace.tracee.sites import Site, Sites

MAX_FRAMES = 1024
_CHUNK = 8192
_MAX_SEARCH = 1 << 17  # bytes of one frame in which its return address is looked for
_MUSL_FRAMES = 1024  # bytes that its own frames take under a blocking call
_LEAF_CALLER = 512  # bytes above a leaf in which its caller's return address is looked for
_SLACK = 160  # what aligning the stack and pushing arguments can add to a frame


class StackWords:
    """A thread's stack: `copy` where that reaches, and else live memory, read once."""

    def __init__(self, memory: Memory, start: int = 0, copy: bytes = b"") -> None:
        self._memory = memory
        self._copy_start = start
        self._copy = _words(copy)
        self._chunks: dict[int, memoryview] = {}

    def __getitem__(self, address: int) -> int:
        """Raises LookupError where there is no such word."""
        if address & 7:
            raise IndexError(address)
        if 0 <= (index := address - self._copy_start >> 3) < len(self._copy):
            return self._copy[index]
        offset = address % _CHUNK
        start = address - offset
        if start not in self._chunks:
            self._chunks[start] = self._read(start)
        return self._chunks[start][offset >> 3]

    def _read(self, start: int) -> memoryview:
        for skip in (0, _CHUNK // 2):  # the first page may be a stack's guard
            try:
                return _words(bytes(skip) + self._memory.read_some(start + skip, _CHUNK - skip))
            except UnreadableMemory:
                continue
        return _words(b"")


def _words(data: bytes) -> memoryview:
    return memoryview(data[: len(data) & ~7]).cast("Q")


class Position(NamedTuple):
    pc: int
    registers: dict[int, int]  # those that are known
    after_call: bool  # the instruction under way is the one before `pc`
    exact: bool = True  # or else `pc` is one of several calls in the right function


class Unwinder:
    """For one walk of one stack."""

    def __init__(self, machine: Registers, sites: Sites, stack: StackWords) -> None:
        self._machine = machine
        self._sites = sites
        self._stack = stack

    def frames(self, start: Position) -> tuple[NativeFrame, ...]:
        frames: list[NativeFrame] = []
        position: Position | None = start
        while position and len(frames) < MAX_FRAMES:
            site = self._sites.at(position.pc, position.after_call)
            if site is None:
                break
            pc, known, _, exact = here = position
            if not exact:
                site = Site(replace(site.frame, line=None), site.rule)
            sp = known.get(self._machine.sp)
            frames.append(NativeFrame(site.frame, pc, sp, None if frames else known, site.inlined))
            if (
                site.rule is None
                and len(frames) == 1
                and is_musl(site.frame)
                and self._machine.link is None
            ):
                position = self._leave_musl(here)
                continue
            if site.rule is None:
                position = self._step_without_table(position, innermost=len(frames) == 1)
                continue
            try:
                position = self._step(position, site.rule)
            except KeyError:
                position = self._step_without_register(here, site.rule)
        return tuple(frames)

    def _step(self, position: Position, rule: Rule) -> Position | None:
        """The caller, or None at the end. KeyError if the rule needs an unknown register."""
        if rule.return_address is None:
            return None
        machine, known = self._machine, position.registers
        if rule.return_address.base == machine.pc:  # old glibc's lock stubs, which jump back
            known = {**known, machine.pc: position.pc}
        try:
            cfa = self._evaluate(rule.cfa, known, 0)
            pc = self._evaluate(rule.return_address, known, cfa) & machine.address_mask
        except IndexError:
            return None
        # Stacks grow downwards, but a signal handler may have its own.
        sp = known.get(machine.sp, 0)
        if not rule.signal and (cfa < sp or (cfa == sp and pc == position.pc)):
            return None
        restored = {base: known[base] for base in machine.frame_bases if base in known}
        for register, value in rule.saved:
            try:
                restored[register] = self._evaluate(value, known, cfa)
            except LookupError:
                restored.pop(register, None)
        restored[machine.sp] = cfa
        return Position(pc, restored, not rule.signal)

    def _evaluate(self, value: Value, known: dict[int, int], cfa: int) -> int:
        base, offset, stored = value
        result = (cfa if base == CFA else known[base]) + offset
        return self._stack[result] if stored else result

    def _checked_step(self, position: Position, rule: Rule) -> Position | None:
        """A step by a rule that is a guess, so it must arrive just after a call."""
        try:
            caller = self._step(position, rule)
        except KeyError:
            return None
        return caller if caller and self._sites.call_before(caller.pc) is not None else None

    def _step_without_table(self, position: Position, *, innermost: bool) -> Position | None:
        """Generated code keeps frame pointers; assembly stubs such as clone have no frame."""
        machine = self._machine
        caller = self._checked_step(position, machine.entry_rule) if innermost else None
        return caller or self._checked_step(position, machine.frame_pointer_rule)

    def _leave_musl(self, position: Position) -> Position | None:
        """musl has neither unwind tables nor frame pointers, so look for the call into it."""
        sp = position.registers[self._machine.sp]
        for slot in range(sp, sp + _MUSL_FRAMES, 8):
            try:
                pc = self._stack[slot]
            except IndexError:
                break
            if self._calls_musl(pc):
                found = Position(pc, {self._machine.sp: slot + 8}, True)
                if self._reaches_musl_again(found):
                    return found
        return None

    def _calls_musl(self, pc: int) -> bool:
        """Whether this is the return address of a call into musl from outside it."""
        callee = self._sites.call_before(pc)
        if not callee:
            return False
        inner, outer = self._sites.at(callee, False), self._sites.at(pc, True)
        return bool(inner and outer and is_musl(inner.frame) and not is_musl(outer.frame))

    def _reaches_musl_again(self, position: Position | None) -> bool:
        """As a real stack does, where it began. A stale one runs into the true call on its way."""
        for _ in range(MAX_FRAMES):
            site = self._sites.at(position.pc, position.after_call) if position else None
            if position is None or site is None or site.rule is None:
                return site is not None and is_musl(site.frame)
            if site.rule.signal:
                return True
            here = position
            try:
                position = self._step(here, site.rule)
            except KeyError:
                position = self._step_without_register(here, site.rule)
            if position and self._calls_musl(position.pc):
                return False
        return False

    def _step_without_register(self, position: Position, rule: Rule) -> Position | None:
        """The kernel shows only sp and pc of a blocked thread, and a stop could fail its call."""
        machine, known = self._machine, position.registers
        if machine.sp not in known:
            return self._step_from_record(position, rule)
        if rule.cfa.base == machine.fp and machine.fp not in known:
            return self._find_frame_pointer(position, rule)
        if rule.return_address and rule.return_address.base == machine.link:
            return self._find_leaf_caller(position, rule) or self._find_frame_record(
                known[machine.sp]
            )
        return None

    def _find_leaf_caller(self, position: Position, rule: Rule) -> Position | None:
        """On aarch64 a leaf's return address is in a register, which the kernel does not show.

        The caller's own is on the stack, after a call that names the caller. That is believed if
        the function calls this leaf, and its unwind table has the return address in that very slot.
        """
        machine = self._machine
        leaf, _ = self._sites.function_at(position.pc - position.after_call)
        if leaf is None or rule.cfa.base != machine.sp:
            return None
        sp = position.registers[machine.sp] + rule.cfa.offset
        for slot in range(sp, sp + _LEAF_CALLER, 8):
            try:
                function = self._sites.call_before(self._stack[slot] & machine.address_mask)
            except IndexError:
                break
            calls = self._sites.calls_to(leaf, function) if function else ()
            if found := [pc for pc in calls if self._return_slot(pc) == slot - sp]:
                if len({self._sites.function_at(pc - 1)[0] for pc in found}) > 1:
                    break
                return Position(found[0], {machine.sp: sp}, True, exact=len(found) == 1)
        return None

    def _return_slot(self, pc: int) -> int | None:
        """How far above its stack pointer a function that is in a call keeps its return address."""
        site = self._sites.at(pc, True)
        rule = site.rule if site else None
        if rule is None or rule.cfa.base != self._machine.sp or rule.return_address is None:
            return None
        base, offset, stored = rule.return_address
        return rule.cfa.offset + offset if base == CFA and stored else None

    def _find_frame_pointer(self, position: Position, rule: Rule) -> Position | None:
        """Try each value that the frame pointer could have.

        Uninitialised locals hold return addresses of calls that have ended. So one is believed
        only where the prologue says that the frame ends, or if it follows a call to this function.
        """
        machine, known = self._machine, position.registers
        function, size = self._sites.function_at(position.pc - position.after_call)
        sp = known[machine.sp]

        def caller_if(fp: int) -> Position | None:
            guess = Position(position.pc, {**known, machine.fp: fp}, position.after_call)
            return self._checked_step(guess, rule)

        if size is not None and (caller := caller_if(sp + size)) and self._goes_on(caller):
            return caller
        lowest = sp + max(0, (size or 0) - 40)  # five pushes may have been miscounted
        for fp in range(lowest, lowest + _MAX_SEARCH, 8):
            try:
                call = self._sites.call_before(self._stack[fp + 8] & machine.address_mask)
            except IndexError:
                break
            if call is None:
                continue
            expected = size is not None and fp - sp - size <= _SLACK
            believable = call == function or (call == INDIRECT and expected)
            if believable and (caller := caller_if(fp)) and self._goes_on(caller):
                return caller
        return None

    def _goes_on(self, caller: Position) -> bool:
        """Whether the frame that a guess arrives at has a caller in turn, or needs none."""
        site = self._sites.at(caller.pc, caller.after_call)
        if site is None or site.rule is None:
            return site is not None
        if site.rule.signal or site.rule.return_address is None:
            return True
        return self._checked_step(caller, site.rule) is not None

    def _find_frame_record(self, sp: int) -> Position | None:
        """Where a leaf's caller cannot be told, as after an indirect call, skip to its caller."""
        machine = self._machine
        for record in range(sp, sp + _SLACK, 16):
            try:
                fp, pc = self._stack[record], self._stack[record + 8] & machine.address_mask
            except IndexError:
                break
            if record < fp < record + _MAX_SEARCH and self._sites.call_before(pc) is not None:
                return Position(pc, {machine.fp: fp}, True)
        return None

    def _step_from_record(self, position: Position, rule: Rule) -> Position | None:
        """With no sp: the frame pointer points at where the rule says that it was saved."""
        fp = self._machine.fp
        saved = dict(rule.saved).get(fp)
        if saved is None or saved.base != CFA:
            return None
        return self._checked_step(position, rule._replace(cfa=Value(fp, -saved.offset, False)))
