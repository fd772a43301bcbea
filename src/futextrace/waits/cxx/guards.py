"""The guards of function-local statics, which do not record who runs the initialiser."""

from futextrace.model.state import Wait
from futextrace.waits.kernel import futex
from futextrace.waits.libc.callers import addresses_loaded_before, beyond_glibc
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.once import NEARBY, find_runners, wait_for_initialiser
from futextrace.waits.sample import SampledThread

_GUARD_CONTENDED = 0x10100
_ACQUIRE = "__cxa_guard_acquire"


def decode(thread: SampledThread) -> Wait | None:
    call, process = futex.futex_call(thread), thread.sample.process
    if call is None:
        return None
    frames = beyond_glibc(thread)[:7]
    functions = [frame.frame.function for frame in frames]
    if _ACQUIRE not in functions[:-1]:
        return None
    caller = frames[functions.index(_ACQUIRE) + 1]
    # libc++abi has one condition variable for all guards, so there the call site must do.
    exact = call.value == _GUARD_CONTENDED
    address = call.address if exact else caller.pc

    def runs(other: SampledThread, index: int) -> bool:
        """No thread gets past the guard until it is done, so one just after it is inside."""
        frame = other.native[index]
        if frame.frame.module != caller.frame.module:
            return False
        if other.native[index - 1].frame.function == _ACQUIRE:
            awaited = futex.futex_call(other)
            if awaited is None or awaited.address == call.address:
                return False
        if frame.frame.function == caller.frame.function and 0 < frame.pc - caller.pc < NEARBY:
            return True
        return exact and address in addresses_loaded_before(process, frame.pc)  # an inlined copy

    name = label(process, "the initialiser of a static,", address)
    name = name.replace("a static, guard variable for ", "")
    if not exact:
        name = f"the initialiser of a static in {caller.frame.function}"
    return wait_for_initialiser(
        thread, "static-guard", name, address, find_runners(thread.sample, address, runs)
    )
