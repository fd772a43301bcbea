"""pthread_once and the guards of C++ statics. Neither records who runs the initialiser."""

from collections.abc import Callable

from futextrace.model.state import Owner, Wait
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.kernel import futex
from futextrace.waits.native.callers import (
    addresses_loaded_before,
    frame_holds,
    glibc_wait,
    reentry,
)
from futextrace.waits.native.labels import label
from futextrace.waits.subject import Scene, Subject

_IN_PROGRESS, _STATE_MASK = 1, 3  # the rest of the word counts forks
_GUARD_CONTENDED = 0x10100
_ACQUIRE = "__cxa_guard_acquire"
_NEARBY = 320  # bytes of code between a wait for an initialiser and the call of it


def _runners(_: Scene) -> dict[int, list[Subject]]:
    return {}


def _find_runners(
    scene: Scene, address: int, runs: Callable[[Subject, int], bool]
) -> list[Subject]:
    known = scene.once(_runners)
    if address not in known:
        known[address] = [
            thread
            for thread in scene.threads
            if any(runs(thread, index) for index in range(1, len(thread.native)))
        ]
    return known[address]


def _wait(subject: Subject, kind: str, name: str, address: int, runners: list[Subject]) -> Wait:
    scene = subject.scene
    process = scene.process
    owners = tuple(Owner(process.pid, thread.tid) for thread in runners)
    facts = reentry(subject) if runners == [subject] else {}
    if not runners and len(scene.threads) == 1 and scene.once(is_forked):
        owners = (Owner(),)
        facts |= lost_in_fork("the thread that was running the initialiser")
    key = process.memory_key(address)
    return Wait(kind, "lock", key, name, owners, len(owners) == 1, "stack", facts=facts)


def decode_once(subject: Subject) -> Wait | None:
    inside = glibc_wait(subject)
    if inside is None or inside.through("cond_", "rwlock", "barrier", "mutex_"):
        return None
    call, scene = inside.call, subject.scene
    if call.op != futex.WAIT | futex.PRIVATE or call.value & _STATE_MASK != _IN_PROGRESS:
        return None
    if call.timeout is not None or scene.process.memory.u32(call.address) != call.value:
        return None
    here = subject.native[0].pc

    def runs(thread: Subject, index: int) -> bool:
        """The same function calls the initialiser, keeping the word's address to clean up with."""
        return abs(thread.native[index].pc - here) < _NEARBY and frame_holds(
            thread, index, call.address
        )

    name = label(scene.process, "once flag", call.address)
    return _wait(subject, "once", name, call.address, _find_runners(scene, call.address, runs))


def decode_guard(subject: Subject) -> Wait | None:
    call, process = futex.futex_call(subject), subject.scene.process
    if call is None:
        return None
    functions = [frame.frame.function for frame in subject.native[:8]]
    if _ACQUIRE not in functions[:-1]:
        return None
    caller = subject.native[functions.index(_ACQUIRE) + 1]
    # libc++abi has one condition variable for all guards, so there the call site must do.
    exact = call.value == _GUARD_CONTENDED
    address = call.address if exact else caller.pc

    def runs(thread: Subject, index: int) -> bool:
        """No thread gets past the guard until it is done, so one just after it is inside."""
        frame = thread.native[index]
        if frame.frame.module != caller.frame.module:
            return False
        if thread.native[index - 1].frame.function == _ACQUIRE:
            awaited = futex.futex_call(thread)
            if awaited is None or awaited.address == call.address:
                return False
        if frame.frame.function == caller.frame.function and 0 < frame.pc - caller.pc < _NEARBY:
            return True
        return exact and address in addresses_loaded_before(process, frame.pc)  # an inlined copy

    name = label(process, "the initialiser of a static,", address)
    name = name.replace("a static, guard variable for ", "")
    if not exact:
        name = f"the initialiser of a static in {caller.frame.function}"
    return _wait(
        subject, "static-guard", name, address, _find_runners(subject.scene, address, runs)
    )
