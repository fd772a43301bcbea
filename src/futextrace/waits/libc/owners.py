"""Turns the thread ids and descriptors that locks store into threads."""

from futextrace.model.state import Owner
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process, shared_key
from futextrace.tracee.symbols import Symbols
from futextrace.tracee.target import Target
from futextrace.waits.libc import layouts
from futextrace.waits.sample import Sample, SampledThread

_USUAL_TID_OFFSET = {True: 720, False: 208}  # by layouts.has_self_pointer()


def owner_of(thread: SampledThread, address: int, inner_tid: int) -> Owner:
    """The thread that a tid in the lock at `address` names."""
    sample = thread.sample
    owner = sample.owner(inner_tid)
    if owner.pid is not None:
        return owner
    mapping = sample.process.mapping_at(address)
    if mapping and mapping.permissions.endswith("s"):
        known = sample.once(_foreign_owners)
        key = shared_key(mapping), inner_tid
        if key not in known:
            try:
                known[key] = _find_sharer(sample, *key) or owner
            except OSError:  # no other process can be seen, so none may be taken for dead
                known[key] = Owner(inner_tid, inner_tid)
        return known[key]
    # The thread that forked lives on as the child's main thread, and may yet unlock.
    pid = sample.process.pid
    if (
        thread.tid != pid
        and pid in sample.process.outer_tids.values()
        and sample.once(_forker) == inner_tid
    ):
        return Owner(pid, pid)
    return owner


def _foreign_owners(_: Sample) -> dict[tuple[str, int], Owner]:
    return {}


def _forker(sample: Sample) -> int | None:
    """The inner tid of the parent's thread that forked this process, if it has not called exec."""
    target, pid = sample.target, sample.process.pid
    try:
        stat = target.stat(pid)
        for tid in target.tids(stat.parent) if stat.forked else ():
            if pid in target.children_of_thread(stat.parent, tid):
                return target.status(stat.parent, tid).inner_tid
    except OSError:
        pass
    return None


def _maps(target: Target, pid: int, tid: int, memory: str) -> bool:
    return any(shared_key(mapping) == memory for mapping in target.mappings(pid, tid))


def _find_sharer(sample: Sample, memory: str, inner_tid: int) -> Owner | None:
    """The thread with this id in its own namespace, among the processes that map the memory."""
    target = sample.target
    namespace = target.pid_namespace(sample.process.live_tid)
    if namespace == target.pid_namespace():
        try:
            pid = target.status(inner_tid, inner_tid).pid
            try:
                if _maps(target, pid, inner_tid, memory):
                    return Owner(pid, inner_tid)
            except PermissionError:  # another user's, which must not be taken for dead
                return Owner(pid, inner_tid)
        except OSError:
            pass
    found = []
    for pid in target.pids():
        try:
            if not _maps(target, pid, pid, memory):
                continue
            for tid in target.tids(pid):
                if target.status(pid, tid).inner_tid == inner_tid:
                    found.append((target.pid_namespace(pid) != namespace, pid, tid))
        except OSError:
            continue
    return Owner(*min(found)[1:]) if found else None


def _tid_offset(process: Process) -> int:
    """glibc publishes this for debuggers as size in bits, count and offset."""
    address = process.part(Symbols).address_of("_thread_db_pthread_tid")
    if address is None:
        return _USUAL_TID_OFFSET[layouts.has_self_pointer()]
    return process.memory.u32(address + 8)


def tid_in_descriptor(process: Process, descriptor: int) -> int | None:
    """The tid of a pthread_t: 0 or less once it has exited, and None if it is no pthread_t."""
    memory = process.memory
    try:
        if descriptor % 16:
            return None
        if (
            layouts.has_self_pointer()
            and not memory.u64(descriptor) == memory.u64(descriptor + 16) == descriptor
        ):
            return None
        tid = memory.i32(descriptor + process.part(_tid_offset))
    except UnreadableMemory:
        return None
    return tid if -1 <= tid <= layouts.MAX_TID else None
