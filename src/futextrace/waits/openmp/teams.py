"""OpenMP teams, in GNU's runtime and in LLVM's and Intel's."""

import re

from futextrace.model.state import Owner, Wait
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.instructions import call_before
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.kernel.futex import futex_call
from futextrace.waits.libc import pools
from futextrace.waits.libc.callers import names
from futextrace.waits.libc.layouts import MAX_TID
from futextrace.waits.openmp import queuing_locks
from futextrace.waits.references import function_name
from futextrace.waits.sample import Sample, SampledThread

LIBRARY = re.compile(r"lib(gomp|omp|iomp5)\b")
_LOCKING = re.compile(r"critical|atomic|set_(nest_)?lock|acquire_\w*lock|gomp_mutex_lock")
_TASKING = re.compile(r"task|ordered|doacross")
_JOINING = re.compile(r"barrier|GOMP_(parallel|loop_end|sections_end)(_end)?\b|__kmpc_fork_call")
_GNU_LOCKED_WITH_WAITERS = 0xFFFFFFFF
_GNU_TEAM_SIZE = -4  # from the futex, which is the barrier's generation


def _wants_lock(thread: SampledThread, functions: str) -> bool:
    if _LOCKING.search(functions):
        return True
    # GNU's locks are reached by a jump, and its semaphores for tasks use the same value.
    call = futex_call(thread)
    return bool(call and call.value == _GNU_LOCKED_WITH_WAITERS and not _TASKING.search(functions))


def is_member(thread: SampledThread) -> bool:
    return any(LIBRARY.match(frame.frame.module or "") for frame in thread.native)


def _entry_points(thread: SampledThread, frames: list[NativeFrame]) -> str:
    """The runtime's frames, and the function that was called, which may have left by a jump."""
    process, depth = thread.sample.process, thread.native.index(frames[-1]) + 1
    callers = thread.native[depth : depth + 1]
    called = (call_before(process.memory, caller.pc) for caller in callers)
    return " ".join((names(frames), *(function_name(process, pc) for pc in called if pc)))


def _has_arrived(thread: SampledThread) -> bool:
    frames = pools.innermost_in(thread, LIBRARY)
    if not frames or _wants_lock(thread, functions := _entry_points(thread, frames)):
        return False
    spins = pools.never_left(thread, LIBRARY) or bool(_JOINING.search(functions))
    return thread.call is not None or spins


def _absentees(sample: Sample) -> list[SampledThread]:
    """Threads in some parallel region and not at a barrier, and those whose stacks cannot tell."""
    return [
        thread
        for thread in sample.threads
        if not pools.has_whole_stack(thread) or (is_member(thread) and not _has_arrived(thread))
    ]


def _lost_its_pool(sample: Sample) -> bool:
    return sample.once(is_forked) and all(
        pools.has_whole_stack(thread) and not pools.started_by(thread, LIBRARY)
        for thread in sample.threads
    )


def decode(thread: SampledThread) -> Wait | None:
    frames = pools.innermost_in(thread, LIBRARY)
    if not frames:
        return None
    sample, call = thread.sample, futex_call(thread)
    process, functions = sample.process, _entry_points(thread, frames)
    if pools.never_left(thread, LIBRARY):
        # It has done its share. Between regions it spins for a while, or for ever if told to.
        key = f"openmp-idle:{process.pid}:{thread.tid}"
        return Wait("openmp-idle", "work", key, "the next OpenMP region", restless=call is None)
    if _wants_lock(thread, functions):
        if call is None:
            return queuing_locks.decode(thread, frames)
        name = queuing_locks.lock_label(process, call.address)
        return Wait("openmp-lock", "lock", process.memory_key(call.address), name)
    gnu = (frames[0].frame.module or "").startswith("libgomp")
    key, name = f"openmp-team:{process.pid}:{thread.tid}", "the rest of its OpenMP team"
    # LLVM's runtime starts afresh in a child. A team of one never waits, but does run this code.
    if (
        gnu
        and (call or "GOMP_parallel" in functions or "barrier" in functions)
        and sample.once(_lost_its_pool)
    ):
        place = None if call else frames[0].pc >> 8  # a spin stays within a few instructions
        return Wait(
            "openmp-team",
            "result",
            key,
            name,
            (Owner(),),
            evidence="stack",
            version=place,
            restless=call is None,
            facts=lost_in_fork("the OpenMP team's threads"),
        )
    absent = sample.once(_absentees)
    owners = tuple(Owner(process.pid, each.tid) for each in absent)
    needs_all, version = len(owners) == 1, None
    if call is None:
        if not owners or thread in absent:
            return None
        return Wait("openmp-team", "result", key, name, owners, needs_all, "stack", restless=True)
    facts: dict[str, int | str] = {}
    if gnu and not _TASKING.search(functions):
        key, version = process.memory_key(call.address), call.value
        size = process.memory.u32(call.address + _GNU_TEAM_SIZE)
        arrived = sum(
            bool((other := futex_call(t)) and other.address == call.address) for t in sample.threads
        )
        if arrived < size <= MAX_TID:
            # With several teams at work, some of the absent threads are another team's.
            needs_all = size - arrived == len(owners)
            facts["detail"] = f"{arrived} of the team's {size} threads are at the barrier."
    elif not owners:
        key = f"mem:{process.pid}:openmp"
    return Wait(
        "openmp-team",
        "result",
        key,
        name,
        owners,
        needs_all,
        "stack",
        timeout=call.timeout,
        version=version,
        facts=facts,
    )
