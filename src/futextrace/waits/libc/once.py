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
from futextrace.waits.subject import Scene, Subject

_IN_PROGRESS, _STATE_MASK = 1, 3  # the rest of the word counts forks
NEARBY = 320  # bytes of code between a wait for an initialiser and the call of it


def _runners(_: Scene) -> dict[int, list[Subject]]:
    return {}


def find_runners(scene: Scene, address: int, runs: Callable[[Subject, int], bool]) -> list[Subject]:
    known = scene.once(_runners)
    if address not in known:
        known[address] = [
            thread
            for thread in scene.threads
            if any(runs(thread, index) for index in range(1, len(thread.native)))
        ]
    return known[address]


def wait_for_initialiser(
    subject: Subject, kind: str, name: str, address: int, runners: list[Subject]
) -> Wait:
    scene = subject.scene
    process = scene.process
    owners = tuple(Owner(process.pid, thread.tid) for thread in runners)
    facts = reentry(subject) if runners == [subject] else {}
    if not runners and len(scene.threads) == 1 and scene.once(is_forked):
        owners = (Owner(),)
        facts |= lost_in_fork("the thread that was running the initialiser")
    key = process.memory_key(address)
    return Wait(kind, "lock", key, name, owners, len(owners) == 1, "stack", facts=facts)


def decode(subject: Subject) -> Wait | None:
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
        return abs(thread.native[index].pc - here) < NEARBY and frame_holds(
            thread, index, call.address
        )

    name = label(scene.process, "once flag", call.address)
    return wait_for_initialiser(
        subject, "once", name, call.address, find_runners(scene, call.address, runs)
    )
