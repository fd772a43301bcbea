"""Registers and stack conventions, per architecture. Registers have their DWARF numbers."""

from msgspec import Struct

from futextrace.tracee import arch
from futextrace.tracee.rules import CFA, Rule, Value


class Registers(Struct, frozen=True):
    sp: int
    fp: int
    pc: int
    link: int | None  # holds the return address on entry, where calls do not push it
    frame_bases: tuple[int, ...]  # the callee-saved registers that frames are addressed from
    syscall_arguments: tuple[int, ...]
    # PTRACE_GETREGSET's words: the register in each, and where the pc and a call's result are.
    dump: tuple[int | None, ...]
    dump_pc: int
    dump_result: int
    dump_call: tuple[int, int, int]  # a call's number, and its second and third arguments
    address_mask: int  # removes a pointer authentication code
    signal_return: tuple[bytes, ...]  # the code that signal handlers return to
    signal_rule: Rule  # reads the context that the kernel left on the stack
    entry_rule: Rule  # holds at a function's first instruction
    frame_pointer_rule: Rule  # for code without unwind tables


def _stored(base: int, offset: int) -> Value:
    return Value(base, offset, True)


_RBX, _RBP, _RSP = 3, 6, 7
_X29, _X30, _SP = 29, 30, 31
_GREGS = 40  # in ucontext_t
_X0 = 128 + 176 + 8  # after siginfo_t, the head of ucontext_t and the fault address

REGISTERS = {
    "x86_64": Registers(
        sp=_RSP,
        fp=_RBP,
        pc=16,
        link=None,
        frame_bases=(_RBP, _RBX),
        syscall_arguments=(5, 4, 1, 10, 8, 9),
        dump=(15, 14, 13, 12, _RBP, _RBX, 11, 10, 9, 8, 0, 2, 1, 4, 5, *[None] * 4, _RSP),
        dump_pc=16,
        dump_result=10,
        dump_call=(15, 13, 12),
        address_mask=(1 << 64) - 1,
        signal_return=(bytes.fromhex("48c7c00f0000000f05"), bytes.fromhex("b80f0000000f05")),
        signal_rule=Rule(
            _stored(_RSP, _GREGS + 8 * 15),
            _stored(_RSP, _GREGS + 8 * 16),
            ((_RBP, _stored(_RSP, _GREGS + 8 * 10)), (_RBX, _stored(_RSP, _GREGS + 8 * 11))),
            signal=True,
        ),
        entry_rule=Rule(Value(_RSP, 8, False), _stored(CFA, -8), ()),
        frame_pointer_rule=Rule(
            Value(_RBP, 16, False), _stored(CFA, -8), ((_RBP, _stored(CFA, -16)),)
        ),
    ),
    "aarch64": Registers(
        sp=_SP,
        fp=_X29,
        pc=32,
        link=_X30,
        frame_bases=(_X29,),
        syscall_arguments=(),  # x0 may hold a result by now, and no rule needs the others
        dump=tuple(range(32)),
        dump_pc=32,
        dump_result=0,
        dump_call=(8, 1, 2),
        address_mask=(1 << 48) - 1,
        signal_return=(bytes.fromhex("681180d2010000d4"),),
        signal_rule=Rule(
            _stored(_SP, _X0 + 8 * 31),
            _stored(_SP, _X0 + 8 * 32),
            ((_X29, _stored(_SP, _X0 + 8 * 29)), (_X30, _stored(_SP, _X0 + 8 * 30))),
            signal=True,
        ),
        entry_rule=Rule(Value(_SP, 0, False), Value(_X30, 0, False), ()),
        frame_pointer_rule=Rule(
            Value(_X29, 16, False), _stored(CFA, -8), ((_X29, _stored(CFA, -16)),)
        ),
    ),
}


def current() -> Registers:
    return REGISTERS[arch.current().name]
