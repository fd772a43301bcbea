"""Whether a thread that is always found in an MPI call is getting anywhere.

It may be in one call or in a loop of them, and inside a call it may be waiting or working.
"""

import re
import zlib

from futextrace.model.state import Wait
from futextrace.waits.mpi.entry_points import ONE_SIDED, POLLS, TESTS, Entry
from futextrace.waits.mpi.traffic import read_traffic
from futextrace.waits.parallel import calls
from futextrace.waits.sample import SampledThread

# Copies between processes, and to and from files, which change nothing that is watched.
_TRANSFER = re.compile(r"_*(?:GI_+)?(?:libc_)?p(?:rocess_vm_)?(?:read|write)v?(?:64)?")
# These may be such a copy, or a reduction, or only part of a poll.
_MAYBE_WORK = re.compile(r"_*(?:GI_+)?(?:mem(?:p?cpy|move)|ioctl)|MPIR_Reduce_local|ompi_op_")
_POLLING = re.compile(r"(?i).*(?:progress|poll|yield|sleep|_wait|_cq_read)")
_FILE_CALL = re.compile(r"p(?:read|write)|open|f(?:data)?sync|ftruncate|fallocate|close$")
_LIBC = ("libc.", "libc-", "libpthread", "librt")
_SMALL = 1 << 16  # a register below this is no address, nor an index into a large buffer
_POLLS_IN_A_ROW = 3
_YIELDING_SHARE = 0.5  # of its CPU time is the kernel's, in a loop that only polls and yields


class _PollLoop:
    """A thread that keeps calling MPI_Test, MPI_Iprobe or their kin while no message moves."""

    def __init__(
        self, thread: SampledThread, entry: Entry, moved: int, locals_: int | None
    ) -> None:
        self.moved = moved
        self._caller = thread.native[min(entry.depth + 1, len(thread.native) - 1)].sp
        self._locals = locals_
        self._began = thread.sample.target.stat(thread.sample.process.pid, thread.tid)
        self._looks = self._looks_at_miss = 0
        self._does_more = False  # so it may be working, or may end by itself

    def only_waits(self, thread: SampledThread, entry: Entry, locals_: int | None) -> bool:
        self._looks += 1
        self._does_more |= locals_ != self._locals
        # A probe asks for nothing, so its caller may just be idle.
        if self._does_more or self._looks < _POLLS_IN_A_ROW or entry.call.operation not in TESTS:
            return False
        now = thread.sample.target.stat(thread.sample.process.pid, thread.tid)
        cpu, system = now.cpu - self._began.cpu, now.system_cpu - self._began.system_cpu
        # On a shared core it is always found where it yields, whatever it does in between.
        yields = "yield" in thread.native[0].frame.function
        return cpu > 0 and (not yields or system >= _YIELDING_SHARE * cpu)

    def is_between_calls(self, thread: SampledThread) -> bool:
        """Even a loop that does nothing else is now and then caught in its own few lines."""
        in_stub = thread.native[0].frame.function.startswith("0x") and len(thread.native) > 1
        in_loop = thread.native[in_stub].sp == self._caller
        rare = self._looks - self._looks_at_miss >= _POLLS_IN_A_ROW
        self._does_more |= not in_loop or (self._looks_at_miss > 0 and not rare)
        self._looks_at_miss = self._looks
        return not self._does_more


class History:
    """What has been seen of one thread's calls."""

    def __init__(self) -> None:
        self.wait: Wait | None = None  # the last
        self._advances = 0  # looks that found it outside MPI, or moving data
        self._loop: _PollLoop | None = None
        self._place: tuple[int | None, dict[int, int]] = None, {}
        self._seen_waiting = False  # since the last wait's version began

    def seen_outside(self, thread: SampledThread) -> Wait | None:
        """The wait that it is still in, if any."""
        if self._loop and self._loop.is_between_calls(thread):
            return self.wait
        self._advances += 1
        return None

    def measure(
        self, thread: SampledThread, entry: Entry, requests_version: int | None
    ) -> tuple[int, bool]:
        """The wait's version, and whether any progress is sure to change it."""
        sample, operation = thread.sample, entry.call.operation
        inside = calls.function_names(thread)[: entry.depth]
        self._advances += any(map(_TRANSFER.fullmatch, inside))
        counted = not any(map(_MAYBE_WORK.match, inside))
        locals_ = calls.fingerprint(
            sample.process, thread.native, entry.depth, with_registers=not entry.jumped
        )
        if (moved := requests_version) is None:
            traffic = sample.once(read_traffic)
            moved = mix(traffic.moves, traffic.other_moves if operation in ONE_SIDED else None)
            counted &= not traffic.unmeasured
        if operation in POLLS:
            if self._loop is None or self._loop.moved != moved:
                self._loop = _PollLoop(thread, entry, moved, locals_)
            counted &= self._loop.only_waits(thread, entry, locals_)
            return mix(self._advances, moved), counted  # counting its tries gets it nowhere
        self._loop = None
        if operation.startswith("MPI_File"):
            workers = [t for t in sample.threads if t is thread or _may_do_aio(t)]
            moved = mix(
                moved, *(sample.target.io_bytes(sample.process.pid, t.tid) for t in workers)
            )
            counted &= not any(map(is_in_file_system, workers))
        if requests_version is not None:
            return mix(self._advances, moved), counted
        version = mix(self._advances, moved, locals_)
        return version, self.is_waiting(thread, entry, version) and counted

    def is_waiting(self, thread: SampledThread, entry: Entry, version: int) -> bool:
        """A long reduction sends nothing either. It stays in one function and walks a buffer,
        where a wait calls many functions or looks at the same few words.
        """
        innermost = thread.native[0]
        large = {r: value for r, value in (innermost.registers or {}).items() if value >= _SMALL}
        (sp, registers), self._place = self._place, (innermost.sp, large)
        same_wait = self.wait is not None and self.wait.version == version
        self._seen_waiting = (
            thread.call is not None
            or any(map(_POLLING.match, calls.function_names(thread)[: entry.depth]))
            or (same_wait and (self._seen_waiting or sp != innermost.sp or registers == large))
        )
        return self._seen_waiting


def is_in_file_system(thread: SampledThread) -> bool:
    if thread.state == "D" or (thread.wait and thread.wait.key.startswith("file:")):
        return True
    return bool(thread.call and _FILE_CALL.match(thread.call.name or ""))


def _may_do_aio(thread: SampledThread) -> bool:
    """glibc does asynchronous I/O in threads of its own, while the caller polls."""
    return all((n.frame.module or "").startswith(_LIBC) for n in thread.native)


def mix(*counters: int | None) -> int:
    return zlib.crc32(repr(counters).encode())
