"""std::future. Its shared state does not say who has the promise."""

from futextrace.model.state import Wait
from futextrace.waits.cxx import task_pools
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.libc.callers import beyond_glibc, names
from futextrace.waits.sample import SampledThread

_NOT_READY_WITH_WAITER = 0x80000000


def decode(thread: SampledThread) -> Wait | None:
    call = futex_call(thread)
    if call is None:
        return None
    callers = names(beyond_glibc(thread)[:6])
    gnu = call.value == _NOT_READY_WITH_WAITER and "_M_futex_wait_until" in callers
    llvm = "__assoc_sub_state::" in callers and "condition_variable" in callers
    if not (gnu or llvm):
        return None
    key = thread.sample.process.memory_key(call.address)
    name = f"std::future {call.address:#x}"
    wait = Wait("std-future", "result", key, name, timeout=call.timeout)
    return task_pools.refine(thread, wait, call.address) if gnu else wait
