"""What the decoders of library calls share."""

import re
import zlib
from collections.abc import Sequence

from futextrace.model.state import Wait
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.sample import Sample, SampledThread

SERVICE_THREAD = "service-thread"

_CALLERS_BYTES = 2048
_SAVED_REGISTERS_BYTES = 56  # x86-64 pushes a return address and at most six registers
_DECORATION = re.compile(r"@.*| \[clone .*|\.(?:cold|isra|part|constprop|lto_priv)\b.*")


def function_names(thread: SampledThread) -> list[str]:
    """The native frames' functions, without symbol versions and the compiler's suffixes."""
    return [_DECORATION.sub("", native.frame.function) for native in thread.native]


def waits_for_something_else(thread: SampledThread, depth: int) -> bool:
    """Whether the thread is merely under the call at `depth`, as in a callback or on a lock."""
    wait = thread.wait
    if wait is not None:
        if wait.kind == "gil" or wait.kind.startswith(("py-", "mp-")):
            return True
        if wait.nature == "lock" and wait.owners:
            return True
    return any("PyEval_EvalFrame" in native.frame.function for native in thread.native[:depth])


def fingerprint(
    process: Process, native: Sequence[NativeFrame], depth: int, *, with_registers: bool = False
) -> int | None:
    """A checksum of the locals of whoever made the call at `depth`.

    It does not change during one call, and between the calls of a loop it nearly always does.
    `with_registers` adds the top of the call's own frame, where it saves the caller's registers,
    so it is only for functions that keep nothing else there.
    """
    sp = native[depth + 1].sp if depth + 1 < len(native) else None
    if sp is None:
        return None
    start = sp - (_SAVED_REGISTERS_BYTES if with_registers else 8)
    # Above the outermost frame lies the thread's own data, which the kernel writes to.
    end = min(sp + _CALLERS_BYTES, max(sp, native[-1].sp or 0))
    try:
        return zlib.crc32(process.memory.read_some(start, end - start))
    except UnreadableMemory:
        return None


def bytes_in_flight(sample: Sample) -> bool:
    own = {file.key for file in sample.files.values()}
    return any(
        (socket.unacknowledged or socket.unsent) and f"socket:{socket.inode}" in own
        for socket in sample.sockets
        if socket.protocol == "tcp"
    )


def service_thread(thread: SampledThread, library: str) -> Wait:
    """A library's own thread, which polls or spins on behalf of the threads that call it."""
    return Wait(
        kind=SERVICE_THREAD,
        nature="work",
        key=f"service:{thread.sample.process.pid}:{thread.tid}",
        label=f"work from {library}",
        evidence="stack",
        restless=True,
    )


def is_thread_of(thread: SampledThread, module: re.Pattern[str]) -> bool:
    """Whether the thread was started in a library whose name matches."""
    modules = [native.frame.module or "" for native in reversed(thread.native)]
    if not modules or not modules[0].startswith(("libc.", "libc-", "libpthread")):
        return False
    runtime = ("libc.", "libc-", "libpthread", "libstdc++")
    return bool(module.match(next((m for m in modules if not m.startswith(runtime)), "")))
