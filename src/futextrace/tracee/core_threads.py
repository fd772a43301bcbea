"""What a dumped thread was doing, from its registers."""

import contextlib
import errno
import struct

from futextrace.tracee import arch, registers
from futextrace.tracee.core_file import CoreThread
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.state import Syscall
from futextrace.tracee.unwind import Position

# What a call returns when the dump interrupts its sleep: EINTR, or one of the kernel's ERESTARTs.
_INTERRUPTED = {(1 << 64) - number for number in (errno.EINTR, 512, 513, 514, 516)}
_FUTEX_WAITS = {wait | flags for wait in (0, 9) for flags in (0, 0x80, 0x100, 0x180)}
_SVC, _SYSCALL = bytes.fromhex("010000d4"), bytes.fromhex("0f05")
_FS_BASE = 21
# x86-64's ucontext_t: where its registers start, and their DWARF numbers. The pc follows.
_GREGS, _GREG_NUMBERS = 40, (*range(8, 16), 5, 4, 6, 3, 1, 0, 2, 7)


def where_is(thread: CoreThread, memory: Memory) -> tuple[Position, Syscall | None]:
    """Where to unwind from, and the call that it slept in if it was not running."""
    machine, words = registers.current(), thread.registers
    known = {r: word for r, word in zip(machine.dump, words, strict=False) if r is not None}
    pc, number = words[machine.dump_pc], words[machine.dump_call[0]]
    if arch.current().name == "x86_64":
        asleep = words[machine.dump_result] in _INTERRUPTED and number < 1 << 31
    elif asleep := _code_is(memory, pc, _SVC):  # the kernel has wound it back, for a restart
        pc += len(_SVC)
    call = _call(arch.current().syscall_name(number), known, pc, memory) if asleep else None
    return Position(pc, known, after_call=asleep), call


def before_signal(frame_sp: int, memory: Memory) -> tuple[Position, Syscall] | None:
    """The wait that a signal's handler interrupted, from the kernel's frame. x86-64 only."""
    if arch.current().name != "x86_64":
        return None
    try:
        *words, pc = struct.unpack("<17Q", memory.read(frame_sp + _GREGS, 17 * 8))
    except UnreadableMemory:
        return None
    known = dict(zip(_GREG_NUMBERS, words, strict=True))
    result, second = known[0], known[4] & 0xFFFFFFFF
    if _code_is(memory, pc, _SYSCALL):  # wound back, for a restart
        name, pc = arch.current().syscall_name(result), pc + len(_SYSCALL)
    elif result in _INTERRUPTED and second in _FUTEX_WAITS - {0}:
        name = "futex"  # the number is lost, so the arguments must show it: see `_call`
    else:
        return None
    call = _call(name, known, pc, memory, must_check=True)
    return (Position(pc, known, after_call=True), call) if call else None


def thread_pointer(thread: CoreThread) -> int | None:
    """Its pthread_t, where a general register holds that."""
    return thread.registers[_FS_BASE] if arch.current().name == "x86_64" else None


def _call(
    name: str, known: dict[int, int], pc: int, memory: Memory, *, must_check: bool = False
) -> Syscall | None:
    machine = registers.current()
    args = tuple(known[register] for register in machine.syscall_arguments or range(6))
    if name == "futex" and args[1] & 0xFFFFFFFF in _FUTEX_WAITS:
        # Threads are stopped one by one, so another may have ended this wait since.
        # A count that has only fallen, as a latch's does, wakes nobody before it is zero.
        try:
            word, expected = memory.u32(args[0]), args[2] & 0xFFFFFFFF
            if word != expected and (must_check or not 0 < word < expected):
                return None
        except UnreadableMemory:
            if must_check:
                return None
    return Syscall(name, args, known[machine.sp], pc)


def _code_is(memory: Memory, address: int, code: bytes) -> bool:
    with contextlib.suppress(UnreadableMemory):
        return memory.read(address, len(code)) == code
    return False
