"""Just enough machine code to tell a live return address from a stale one."""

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


def call_before(memory: Memory, address: int) -> int | None:
    """The function that the instruction before the address calls, or None if that is no call."""
    try:
        code = memory.read(address - 8, 8)
        if arch.current().name == "aarch64":
            return _aarch64_call(code[4:])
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


def _aarch64_call(code: bytes) -> int | None:
    word = int.from_bytes(code, "little")
    is_call = word >> 26 == 0b100101 or word & 0xFEFFF000 == 0xD63F0000  # bl, or blr and its kin
    return INDIRECT if is_call else None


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
