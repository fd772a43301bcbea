"""What the decoders of library calls share."""

import re
import zlib

from futextrace.model.state import Wait
from futextrace.target.memory import UnreadableMemory
from futextrace.waits.subject import Scene, Subject

_CALLERS_BYTES = 2048
_SAVED_REGISTERS_BYTES = 56  # x86-64 pushes a return address and at most six registers
_DECORATION = re.compile(r"@.*| \[clone .*|\.(?:cold|isra|part|constprop|lto_priv)\b.*")


def function_names(subject: Subject) -> list[str]:
    """The native frames' functions, without symbol versions and the compiler's suffixes."""
    return [_DECORATION.sub("", native.frame.function) for native in subject.native]


def waits_for_something_else(subject: Subject, depth: int) -> bool:
    """Whether the thread is merely under the call at `depth`, as in a callback or on a lock."""
    wait = subject.wait
    if wait is not None:
        if wait.kind == "gil" or wait.kind.startswith(("py-", "mp-")):
            return True
        if wait.nature == "lock" and wait.owners:
            return True
    return any("PyEval_EvalFrame" in native.frame.function for native in subject.native[:depth])


def callers_fingerprint(subject: Subject, depth: int) -> int | None:
    """A checksum of the locals of whoever made the call at `depth`.

    It cannot change during one call, and between the calls of a loop it nearly always does.
    """
    sp = subject.native[depth + 1].sp if depth + 1 < len(subject.native) else None
    if sp is None:
        return None
    try:
        memory = subject.scene.process.memory
        return zlib.crc32(memory.read_some(sp - _SAVED_REGISTERS_BYTES, _CALLERS_BYTES))
    except UnreadableMemory:
        return None


def bytes_in_flight(scene: Scene) -> bool:
    own = {file.key for file in scene.files.values()}
    return any(
        (socket.unacknowledged or socket.unsent) and f"socket:{socket.inode}" in own
        for socket in scene.sockets
        if socket.protocol == "tcp"
    )


def service_thread(subject: Subject, library: str) -> Wait:
    """A library's own thread, which polls or spins on behalf of the threads that call it."""
    return Wait(
        kind="service-thread",
        nature="work",
        key=f"service:{subject.scene.process.pid}:{subject.tid}",
        label=f"work from {library}",
        evidence="stack",
        restless=True,
    )


def is_thread_of(subject: Subject, module: re.Pattern[str]) -> bool:
    """Whether the thread was started in a library whose name matches."""
    modules = [native.frame.module or "" for native in reversed(subject.native)]
    if not modules or not modules[0].startswith(("libc.", "libc-", "libpthread")):
        return False
    runtime = ("libc.", "libc-", "libpthread", "libstdc++")
    return bool(module.match(next((m for m in modules if not m.startswith(runtime)), "")))
