"""pthread rwlocks, which std::shared_mutex is too. They record a writer, but no readers."""

from futextrace.model.state import Owner, Wait
from futextrace.waits.libc.callers import GlibcWait, glibc_wait
from futextrace.waits.libc.labels import label
from futextrace.waits.libc.layouts import MAX_TID, RWLOCK
from futextrace.waits.libc.owners import owner_of
from futextrace.waits.sample import SampledThread

_WRITE_PHASE, _READERS_WAITING, _READER_SHIFT = 1, 4, 3
_AWAITS_WRITE_PHASE, _AWAITS_WRITER = 2, 3  # the futex values, with their "in use" bit


def _start(inside: GlibcWait, writing: bool) -> int | None:
    """Which of the lock's three futexes it is shows in the value that the thread expects."""
    address, value = inside.call.address, inside.call.value
    if value == _AWAITS_WRITER:
        return address - RWLOCK["writers_futex" if writing else "wrphase_futex"]
    if writing:
        return address - RWLOCK["wrphase_futex"] if value == _AWAITS_WRITE_PHASE else None
    return address if value & _READERS_WAITING else None


def decode(thread: SampledThread) -> Wait | None:
    inside = glibc_wait(thread)
    if inside is None or not inside.through("rwlock"):
        return None
    process, writing = thread.sample.process, inside.through("wrlock")
    start = _start(inside, writing)
    if start is None:
        return None
    state = process.memory.u32(start + RWLOCK["readers"])
    writer = process.memory.i32(start + RWLOCK["cur_writer"])
    readers = state >> _READER_SHIFT
    owners: tuple[Owner, ...] = ()
    facts: dict[str, int | str] = {}
    if state & _WRITE_PHASE and 0 < writer <= MAX_TID and readers <= MAX_TID:
        owners = (owner_of(thread, start, writer),)
    elif not state & _WRITE_PHASE and 0 < readers <= MAX_TID:
        facts["readers"] = readers
        held = "1 reader holds it" if readers == 1 else f"{readers} readers hold it"
        queued = "" if writing else ", and new readers queue behind a waiting writer"
        facts["detail"] = f"{held}{queued}. The lock does not record who they are."
    return Wait(
        "rwlock-write" if writing else "rwlock-read",
        "lock",
        process.memory_key(start),
        label(process, "rwlock", start),
        owners,
        timeout=inside.call.timeout,
        facts=facts,
    )
