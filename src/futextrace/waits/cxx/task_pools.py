"""Thread pools made of std::packaged_task, which have no other code in common."""

from msgspec.structs import replace

from futextrace.model.plumbing import is_plumbing
from futextrace.model.state import Owner, Wait
from futextrace.tracee.process import Process
from futextrace.waits.libc.callers import glibc_wait, in_glibc
from futextrace.waits.libc.pools import has_whole_stack
from futextrace.waits.sample import Sample, SampledThread

# libstdc++'s __future_base::_State_baseV2: a vtable, the result, the futex, a flag, a once_flag.
_FUTEX, _ONCE = 16, 24


def refine(thread: SampledThread, wait: Wait, futex: int) -> Wait:
    """The wait for a future, with its pool if this is a task that waits for a queued task."""
    sample, process = thread.sample, thread.sample.process
    runners = sample.once(_runners)
    if thread not in runners or not _is_queued(process, futex - _FUTEX):
        return wait
    pool = [other for other, loop in runners.items() if loop == runners[thread]]
    functions = {function for function, _ in runners[thread]}

    def may_run_it(other: SampledThread) -> bool:
        """In a task, or in the same worker loop and not asleep there: another pool of this type."""
        if other in runners or not has_whole_stack(other):
            return True
        inside = glibc_wait(other)
        idle = inside is not None and inside.through("cond_")
        return not idle and any(frame.frame.function in functions for frame in other.native)

    return replace(
        wait,
        kind="std-pool-task",
        label="a task that is still queued",
        owners=tuple(Owner(process.pid, other.tid) for other in pool),
        needs_all=False,
        evidence="stack",
        strangers=tuple(other.tid for other in sample.threads if not may_run_it(other)),
    )


def _is_queued(process: Process, state: int) -> bool:
    """Whether it is a packaged_task that nobody has started. Stripping leaves the type's name."""
    memory = process.memory
    type_info = memory.u64(memory.u64(state) - 8) if process.mapping_at(memory.u64(state)) else 0
    if not process.mapping_at(type_info):
        return False
    is_task = "_Task_state" in memory.c_string(memory.u64(type_info + 8))
    return is_task and memory.u32(state + _ONCE) == 0


def _runners(sample: Sample) -> dict[SampledThread, tuple[tuple[str, int], ...]]:
    """The threads that are in a task, each with the frames of the loop that called it.

    A packaged_task runs under pthread_once, which leaves glibc's frames amid the program's.
    """
    found = {}
    for thread in sample.threads:
        own = [depth for depth, frame in enumerate(thread.native) if not in_glibc(frame)]
        within = range(own[0], own[-1]) if own and thread.tid != sample.process.pid else ()
        if once := [depth for depth in within if in_glibc(thread.native[depth])]:
            outer = (thread.native[depth] for depth in own if depth > once[-1])
            found[thread] = tuple(
                (frame.frame.function, frame.pc) for frame in outer if not is_plumbing(frame.frame)
            )
    return found
