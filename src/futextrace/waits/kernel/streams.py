"""A read, write, accept or connect that blocks on one descriptor."""

from typing import Literal

from futextrace.model.state import FileWait, OpenFile, Socket, Wait
from futextrace.waits.kernel import signals
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.sample import Sample, SampledThread

Direction = Literal["read", "write"]

_READS = ("read", "readv", "pread64", "preadv2", "recvfrom", "recvmsg", "recvmmsg")
_WRITES = ("write", "writev", "pwrite64", "pwritev2", "sendto", "sendmsg", "sendmmsg", "sendfile")
# The argument that holds the output descriptor. The input is the first.
_TRANSFERS = {"splice": 2, "tee": 1}


def _sockets(sample: Sample) -> dict[str, Socket]:
    return {f"socket:{end.inode}": end for end in sample.sockets}


def socket_of(sample: Sample, fd: int) -> Socket | None:
    file = sample.files.get(fd)
    return sample.once(_sockets).get(file.key) if file else None


def describe(sample: Sample, fd: int) -> str:
    """A noun phrase for a descriptor."""
    file = sample.files.get(fd)
    if file is None:
        return f"fd {fd}"
    name = " ".join(filter(None, (file.kind if file.kind != "other" else "", file.path)))
    if end := socket_of(sample, fd):
        if end.protocol == "unix":
            name = f"Unix socket {end.local or end.remote}".strip()
        elif end.state in ("listen", "close"):
            name = f"{end.protocol.upper()} socket {end.local}"
        else:
            name = f"{end.protocol.upper()} connection {end.local} ↔ {end.remote}"
    return f"{name} (fd {fd})"


def awaited(sample: Sample, wanted: FileWait) -> str:
    """What a thread wants of a descriptor, to follow "waits for"."""
    name, file = describe(sample, wanted.fd), sample.files.get(wanted.fd)
    end = socket_of(sample, wanted.fd)
    if end and end.state == "listen":
        return f"a connection on {name}"
    if end and end.state == "syn-sent":
        return f"the opening of {name}"
    if file and file.kind not in ("pipe", "socket", "terminal"):
        return name
    return f"bytes on {name}" if wanted.direction == "read" else f"room in {name}"


def decode(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, *_READS, *_WRITES, *_TRANSFERS, "vmsplice")
    if call is None:
        return None
    sample, fd = thread.sample, as_int(call.args[0])
    file = sample.files.get(fd)
    reads = call.name in _READS or (call.name == "vmsplice" and not (file and file.writable))
    if call.name in _TRANSFERS:
        reads = file is not None and not _has_input(sample, file)
        fd = fd if reads else as_int(call.args[_TRANSFERS[call.name]])
    return _transfer(thread, fd, "read" if reads else "write")


def _has_input(sample: Sample, file: OpenFile) -> bool:
    end = socket_of(sample, file.fd)
    return bool(end.unread if end else file.queued)


def _transfer(thread: SampledThread, fd: int, direction: Direction) -> Wait:
    sample = thread.sample
    files = (FileWait(fd, direction),)
    label = awaited(sample, files[0])
    file = sample.files.get(fd) or OpenFile(fd, "other", f"other:{sample.process.pid}.{fd}")
    key = f"{file.key}:{direction}"
    if file.kind == "timerfd":
        return Wait("sleep", "sleep", key, label, evidence="kernel", timeout=file.timer)
    if file.kind == "signalfd":
        return signals.signal_file_wait(thread, fd, label)
    if file.kind in ("pipe", "socket"):
        kind = f"{file.kind}-{direction}"
    else:
        kind = file.kind if file.kind in ("eventfd", "terminal") else direction
    nature: Literal["signal", "result"] = "signal" if direction == "read" else "result"
    return Wait(kind, nature, key, label, evidence="kernel", files=files)


def decode_connection(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, "accept", "accept4", "connect")
    if call is None:
        return None
    sample, fd = thread.sample, as_int(call.args[0])
    key = sample.files[fd].key if fd in sample.files else f"socket:{sample.process.pid}.{fd}"
    name = describe(sample, fd)
    if call.name == "connect":
        label, files = f"the opening of {name}", (FileWait(fd, "write"),)
        return Wait("connect", "result", f"{key}:write", label, evidence="kernel", files=files)
    label, files = f"a connection on {name}", (FileWait(fd, "read"),)
    return Wait("accept", "work", f"{key}:read", label, evidence="kernel", files=files)
