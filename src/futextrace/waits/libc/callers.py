"""What a thread's native stack says about how it came to wait.

A stripped C library names only its exported functions, and those that end in a jump (pthread_join,
sem_wait, pthread_once) leave no frame. So a name can confirm a wait, but its absence rules out few.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from msgspec import Struct

from futextrace.model.state import SIGNAL_FRAME
from futextrace.tracee import arch, instructions
from futextrace.tracee.frames import NativeFrame, is_glibc
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.kernel.futex import FutexCall, futex_call
from futextrace.waits.sample import Sample, SampledThread

_MAX_FRAME = 4096
_CODE_LOOKBACK = 160
# x86-64: lea or mov from an address relative to the next instruction, and mov of a constant to edi.
_ADDRESS_LOADS = re.compile(
    rb"(?=(?:[\x48\x4c]([\x8d\x8b])[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]|\xbf)(.{4}))", re.S
)


def in_glibc(frame: NativeFrame) -> bool:
    return is_glibc(frame.frame)


def beyond_glibc(thread: SampledThread) -> list[NativeFrame]:
    """Its stack from glibc's caller outwards. Releases differ in how many frames come before."""
    return list(dropwhile(in_glibc, thread.native))


def names(frames: Sequence[NativeFrame]) -> str:
    return " ".join(frame.frame.function for frame in frames)


class GlibcWait(Struct, frozen=True):
    """A futex wait that glibc makes for one of its own objects."""

    call: FutexCall
    functions: str  # the names of the innermost frames that are glibc's

    def through(self, *parts: str) -> bool:
        return any(map(self.functions.__contains__, parts))


def _glibc_waits(sample: Sample) -> dict[int, GlibcWait]:
    found = {}
    for thread in sample.threads:
        try:
            call = futex_call(thread)
        except UnreadableMemory:
            continue
        # Go, Rust and the JVM keep their own words, and reach the kernel by themselves.
        if call is None or not thread.native or thread.native[0].frame.function == "syscall":
            continue
        # A stripped static program has no names at all, so it could be in `syscall` too.
        innermost = thread.native[0].frame
        if innermost.libc and innermost.function.startswith("0x"):
            continue
        if frames := list(takewhile(in_glibc, thread.native)):
            found[thread.tid] = GlibcWait(call, names(frames))
    return found


def glibc_wait(thread: SampledThread) -> GlibcWait | None:
    return thread.sample.once(_glibc_waits).get(thread.tid)


def under_signal_handler(thread: SampledThread) -> bool:
    return any(frame.frame.function == SIGNAL_FRAME for frame in thread.native)


def reentry(thread: SampledThread) -> dict[str, int | str]:
    """The facts for a thread that waits for what it holds itself."""
    return {"reentered": "signal handler" if under_signal_handler(thread) else "recursion"}


def frame_holds(thread: SampledThread, index: int, address: int, depth: int = 1) -> bool:
    """Whether the locals of `depth` frames, from this one outwards, include a pointer."""
    frames = thread.native[index : index + depth + 1]
    low, high = frames[0].sp, frames[-1].sp
    if low is None or high is None or high <= low:
        return False
    data = thread.sample.process.memory.read_some(low, min(high - low, _MAX_FRAME))
    return address in memoryview(data[: len(data) & ~7]).cast("Q")


def addresses_loaded_before(process: Process, pc: int) -> list[int]:
    """The globals whose addresses the code before `pc` takes, nearest last."""
    start = pc - _CODE_LOOKBACK
    found = []
    try:
        code = process.memory.read(start, _CODE_LOOKBACK)
    except UnreadableMemory:
        return []
    if arch.current().name == "aarch64":
        return instructions.aarch64_addresses(process.memory, start, code)
    for load in _ADDRESS_LOADS.finditer(code):
        address = int.from_bytes(load[2], "little", signed=True)
        if load[1]:
            address += start + load.end(2)
        try:
            found.append(process.memory.u64(address) if load[1] == b"\x8b" else address)
        except UnreadableMemory:
            continue
    return found
