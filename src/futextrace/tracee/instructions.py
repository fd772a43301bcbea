"""Just enough machine code to tell a live return address from a stale one."""

import contextlib
import re
import struct

from futextrace.tracee import arch
from futextrace.tracee.memory import Memory, UnreadableMemory

INDIRECT = 0  # a call through a register, whose target is no longer known

# call *r/m64, by the length of its operand: none, 8 bits or 32 bits, with an index byte or without.
_X86_INDIRECT_CALL = re.compile(
    rb"\xff([\xd0-\xd7\x10-\x13\x16\x17]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x90-\x93\x95-\x97]....|"
    rb"[\x14\x94].....)\Z",
    re.DOTALL,
)
_X86_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_X86_SET_FRAME_POINTER = b"\x48\x89\xe5"
_X86_PUSH = re.compile(rb"\x41[\x54-\x57]|\x53")
_X86_RESERVE = re.compile(
    rb"\x48\x83\xec([\0-\x7f])|\x48\x81\xec(...\0)|\x48\x83\xc4(\x80)", re.DOTALL
)
# sub REG, %rsp; or the subtraction in another register, which is then moved to %rsp.
_X86_ALLOCA = re.compile(
    rb"[\x48\x4c]\x29[\xc4\xcc\xd4\xdc\xf4\xfc]|\x4c\x29[\xe4\xec]|"
    rb"[\x48\x49\x4c\x4d]\x29.[\x48\x4c]\x89[\xc4\xcc\xd4\xdc\xe4\xec\xf4\xfc]",
    re.DOTALL,
)
_MAX_FUNCTION = 1 << 14
_X86_PROBE = b"\x48\x83\x0c\x24\x00"  # touches each page of a large frame
_B, _BL = 0b000101, 0b100101  # aarch64's jump and call, by their top six bits
_ADRP, _ADD, _LDR = 0x90000000, 0x91000000 >> 23, 0xF9400000 >> 22  # 64 bits, with an immediate
_BTI_C, _ADRP_X16, _LDR_X17_X16 = bytes.fromhex("5f2403d5"), 0x90000010, 0xF9400211


def call_before(memory: Memory, address: int) -> int | None:
    """The function that the instruction before the address calls, or None if that is no call."""
    try:
        code = memory.read(address - 8, 8)
        if arch.current().name == "aarch64":
            return _aarch64_call(memory, address - 4, int.from_bytes(code[4:], "little"))
        target: int = address + struct.unpack("<i", code[4:])[0]
        if code[2:4] == b"\xff\x15":
            return memory.u64(target)
    except UnreadableMemory:
        return None
    if code[3] == 0xE8:
        try:
            stub = _X86_STUB.match(memory.read_some(target, 11))
            if stub is None:
                return target
            return memory.u64(target + stub.end() + struct.unpack("<i", stub[1])[0])
        except UnreadableMemory:
            pass  # the byte was part of another instruction
    return INDIRECT if _X86_INDIRECT_CALL.search(code) else None


def _aarch64_call(memory: Memory, address: int, word: int) -> int | None:
    if word >> 26 == _BL:
        return _aarch64_target(memory, address, word)
    return INDIRECT if word & 0xFEFFF000 == 0xD63F0000 else None  # blr and its kin


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits - 1) - 1) - (value & 1 << bits - 1)


def _aarch64_target(memory: Memory, address: int, word: int) -> int:
    """Where a `b` or `bl` leads, through the procedure linkage table if it goes there."""
    target = address + 4 * _signed(word, 26)
    code = memory.read_some(target, 12).ljust(12, b"\0")
    skip = 4 * code.startswith(_BTI_C)
    page, load = struct.unpack_from("<II", code, skip)
    if page & 0x9F00001F != _ADRP_X16 or load & 0xFFC003FF != _LDR_X17_X16:
        return target
    return memory.u64(_adrp(target + skip, page) + 8 * (load >> 10 & 0xFFF))


def _adrp(address: int, word: int) -> int:
    return (address >> 12) + _signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21) << 12


def aarch64_addresses(memory: Memory, start: int, code: bytes) -> list[int]:
    """The addresses that the code builds from a page, by adding to it or loading from it."""
    held: dict[int, int] = {}
    found = []
    for index, (word,) in enumerate(struct.iter_unpack("<I", code)):
        target, source, immediate = word & 31, word >> 5 & 31, word >> 10 & 0xFFF
        if word & 0x9F000000 == _ADRP:
            held[target] = _adrp(start + 4 * index, word)
        elif word >> 23 == _ADD and source in held:
            held[target] = held[source] + (immediate << 12 * (word >> 22 & 1))
            found.append(held[target])
        elif word >> 22 == _LDR and source in held:
            with contextlib.suppress(UnreadableMemory):
                held[target] = memory.u64(held[source] + 8 * immediate)
                found.append(held[target])
    return found


def aarch64_exits(memory: Memory, function: range) -> tuple[dict[int, int], set[int]]:
    """The function's direct calls, as return address -> callee, and what it leaves by a jump to."""
    calls, jumps = {}, set()
    with contextlib.suppress(UnreadableMemory):
        code = memory.read_some(function.start, min(len(function), _MAX_FUNCTION))
        for address, word in zip(
            function[::4], memoryview(code[: len(code) & ~3]).cast("I"), strict=False
        ):
            if word >> 26 == _BL:
                calls[address + 4] = _aarch64_target(memory, address, word)
            elif word >> 26 == _B and address + 4 * _signed(word, 26) not in function:
                jumps.add(_aarch64_target(memory, address, word))
    return calls, jumps


def frame_size(memory: Memory, function: int, pc: int) -> int | None:
    """How far below its frame pointer a function has the stack pointer, if that is fixed."""
    if arch.current().name == "aarch64":
        return 0  # GCC puts the frame record at the bottom
    try:
        code = memory.read_some(function, min(pc - function, _MAX_FUNCTION))
    except UnreadableMemory:
        return None
    before, found, code = code.partition(_X86_SET_FRAME_POINTER)
    if not found or len(before) > 128 or _X86_ALLOCA.search(code):
        return None
    reserve = _X86_RESERVE.search(code, 0, 64)
    # Other instructions are scheduled among the pushes, so this is an estimate to be checked.
    size = 8 * len(set(_X86_PUSH.findall(code, 0, reserve.start() if reserve else 24)))
    while reserve:
        size += int.from_bytes(reserve[reserve.lastindex or 0], "little")
        probed = code.startswith(_X86_PROBE, reserve.end())
        reserve = _X86_RESERVE.search(code, reserve.end(), reserve.end() + 32) if probed else None
    return size
