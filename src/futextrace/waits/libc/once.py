"""pthread_once, which does not record who runs the initialiser."""

from collections.abc import Callable

from futextrace.model.state import Owner, Wait
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.kernel import futex
from futextrace.waits.libc.callers import (
    frame_holds,
    glibc_wait,
    reentry,
)
from futextrace.waits.libc.labels import label
from futextrace.waits.sample import Sample, SampledThread

_IN_PROGRESS, _STATE_MASK = 1, 3  # the rest of the word counts forks
NEARBY = 320  # bytes of code between a wait for an initialiser and the call of it


def _runners(_: Sample) -> dict[int, list[SampledThread]]:
    return {}


def find_runners(
    sample: Sample, address: int, runs: Callable[[SampledThread, int], bool]
) -> list[SampledThread]:
    known = sample.once(_runners)
    if address not in known:
        known[address] = [
            thread
            for thread in sample.threads
            if any(runs(thread, index) for index in range(1, len(thread.native)))
        ]
    return known[address]


def wait_for_initialiser(
    thread: SampledThread, kind: str, name: str, address: int, runners: list[SampledThread]
) -> Wait:
    sample = thread.sample
    process = sample.process
    owners = tuple(Owner(process.pid, other.tid) for other in runners)
    facts = reentry(thread) if runners == [thread] else {}
    if not runners and len(sample.threads) == 1 and sample.once(is_forked):
        owners = (Owner(),)
        facts |= lost_in_fork("the thread that was running the initialiser")
    key = process.memory_key(address)
    return Wait(kind, "lock", key, name, owners, len(owners) == 1, "stack", facts=facts)


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    if inside is None or inside.through("cond_", "rwlock", "barrier", "mutex_"):
        return None
    call, sample = inside.call, thread.sample
    if call.op != futex.WAIT | futex.PRIVATE or call.value & _STATE_MASK != _IN_PROGRESS:
        return None
    if call.timeout is not None or sample.process.memory.u32(call.address) != call.value:
        return None
    here = thread.native[0].pc

    def runs(other: SampledThread, index: int) -> bool:
        """The same function calls the initialiser, keeping the word's address to clean up with."""
        return abs(other.native[index].pc - here) < NEARBY and frame_holds(
            other, index, call.address
        )

    name = label(sample.process, "once flag", call.address)
    return wait_for_initialiser(
        thread, "once", name, call.address, find_runners(sample, call.address, runs)
    )
