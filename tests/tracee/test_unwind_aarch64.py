"""The aarch64 table and its leaf recovery, on a stand-in stack: these tests run on x86-64 too."""

import struct

from futextrace.model.state import SIGNAL_FRAME, Frame
from futextrace.tracee.instructions import INDIRECT
from futextrace.tracee.registers import REGISTERS
from futextrace.tracee.rules import CFA, Rule, Value
from futextrace.tracee.sites import Site
from futextrace.tracee.unwind import Position, StackWords, Unwinder
from tests.tracee.reading import names

ARM = REGISTERS["aarch64"]
SP = 0x10000
LEAF, CALLER, WORKER, START, TRAMPOLINE = 0x100, 0x200, 0x300, 0x400, 0x500
SIGNED = 0x2A << 48


def record_at_bottom(size):
    return Rule(
        Value(ARM.sp, size, False), Value(CFA, 8 - size, True), ((ARM.fp, Value(CFA, -size, True)),)
    )


class StandInSites:
    """`calls` are where the leaf can return to in `caller`, which is else called indirectly."""

    def __init__(self, *calls):
        self._calls = list(calls)

    def function_at(self, pc):
        return (pc + 1) & ~0xFF, 0

    def calls_to(self, leaf, function):
        return self._calls if (leaf, function) == (LEAF, CALLER) else []

    def at(self, pc, after_call):
        name, rule = {
            LEAF: ("leaf", ARM.entry_rule),
            CALLER: ("caller", record_at_bottom(32)),
            WORKER: ("worker", record_at_bottom(16)),
            START: ("start", Rule(Value(ARM.sp, 0, False), None, ())),
            TRAMPOLINE: (SIGNAL_FRAME, ARM.signal_rule),
        }[pc & ~0xFF]
        return Site(Frame(name, line=pc), rule)

    def call_before(self, pc):
        if pc == WORKER and self._calls:
            return CALLER
        return INDIRECT if pc in (CALLER, WORKER, START) else None


def frames(pc, known, words, *calls):
    stack = StackWords(None, SP, struct.pack("<512Q", *words, *[0] * (512 - len(words))))
    return Unwinder(ARM, StandInSites(*calls), stack).frames(Position(pc, known, False))


def unwind(*arguments):
    return names(frames(*arguments))


FRAMES = [SP + 32, WORKER | SIGNED, 0, 0, SP + 48, START]


def test_with_every_register_the_stack_is_whole():
    known = {ARM.sp: SP, ARM.fp: SP, ARM.link: CALLER}
    assert unwind(LEAF, known, FRAMES) == ["leaf", "caller", "worker", "start"]


def test_without_the_link_register_the_leaf_s_caller_is_found_by_its_code():
    found = frames(LEAF, {ARM.sp: SP}, FRAMES, CALLER + 8)
    assert names(found) == ["leaf", "caller", "worker", "start"]
    assert found[1].frame.line == CALLER + 8


def test_a_caller_with_two_calls_of_the_leaf_has_no_line():
    caller = frames(LEAF, {ARM.sp: SP}, FRAMES, CALLER + 8, CALLER + 16)[1].frame
    assert (caller.function, caller.line) == ("caller", None)


def test_a_return_address_in_the_wrong_slot_is_not_believed():
    assert "caller" not in unwind(LEAF, {ARM.sp: SP}, [0, 0, 0, WORKER], CALLER + 8)


def test_a_leaf_s_caller_that_was_called_indirectly_is_missing():
    assert unwind(LEAF, {ARM.sp: SP}, FRAMES) == ["leaf", "worker", "start"]


def test_a_signal_frame_restores_the_link_register():
    context = [0] * 39 + [0] * 30 + [START, SP + 1024, LEAF]
    assert unwind(TRAMPOLINE, {ARM.sp: SP}, context) == [SIGNAL_FRAME, "leaf", "start"]
