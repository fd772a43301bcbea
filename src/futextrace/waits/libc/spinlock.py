"""pthread spinlocks: a wait with no system call and no owner."""

import zlib

from futextrace.model.state import Wait
from futextrace.tracee import arch
from futextrace.waits.libc.labels import label
from futextrace.waits.sample import SampledThread

# DWARF numbers: the first argument, and the registers that hold the caller's own variables.
_REGISTERS = {"x86_64": (5, (3, 6, 12, 13, 14, 15)), "aarch64": (0, tuple(range(19, 30)))}
_CACHE_LINE = 64
_CALLERS_LOCALS = 256


def decode(thread: SampledThread) -> Wait | None:
    if thread.call is not None or not thread.native:
        return None
    frame, process = thread.native[0], thread.sample.process
    if not frame.frame.function.endswith("pthread_spin_lock") or not frame.registers:
        return None
    argument, preserved = _REGISTERS[arch.current().name]
    address = frame.registers.get(argument)
    if address is None or frame.sp is None:
        return None
    # Under contention a thread is nearly always found here. Between two turns something will have
    # changed: its own variables, or the data that the lock guards.
    state = (
        repr([frame.registers.get(register) for register in preserved]).encode()
        + process.memory.read_some(frame.sp, _CALLERS_LOCALS)
        + process.memory.read(address - address % _CACHE_LINE, _CACHE_LINE)
    )
    key, name = process.memory_key(address), label(process, "spinlock", address)
    return Wait("spinlock", "lock", key, name, version=zlib.crc32(state), restless=True)
