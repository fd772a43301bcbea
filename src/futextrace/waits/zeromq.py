"""Ending a ZeroMQ context, which waits for every socket to close and every message to leave."""

import re

from futextrace.model.state import FileWait, Owner, Wait
from futextrace.waits.kernel.streams import socket_of
from futextrace.waits.libc import pools
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import SampledThread

_LIBRARY = re.compile(r"libzmq\b")
_TERMINATING = ("zmq_ctx_term", "zmq_ctx_destroy", "zmq_term", "zmq::ctx_t::terminate")


def decode(thread: SampledThread) -> Wait | None:
    if thread.wait is None or thread.wait.kind != "poll":
        return None
    if not any(frame.frame.function in _TERMINATING for frame in thread.native[:10]):
        return None
    sample = thread.sample
    background = [other for other in sample.threads if pools.started_by(other, _LIBRARY)]
    others = [t for t in sample.threads if t is not thread and t not in background]
    watched = {file.fd for other in background if other.wait for file in other.wait.files}
    connected = [
        end_fd
        for end_fd in sorted(watched)
        if (end := socket_of(sample, end_fd))
        and end.state == "established"
        and (end.local or end.remote)
    ]
    key, name = f"zmq:{sample.process.pid}:{thread.tid}", "the end of its ZeroMQ context"
    if not background or not all(other.wait for other in background):
        return Wait("zmq-linger", "result", key, name, evidence="stack")
    # With a message to deliver and no peer, the I/O thread keeps a timer to connect again.
    reconnecting = any(other.wait and other.wait.timeout is not None for other in background)
    if connected and (full := [fd for fd in connected if _is_backed_up(thread, fd)]):
        files = tuple(FileWait(fd, "write") for fd in full)
        return Wait("zmq-linger", "result", key, name, evidence="kernel", files=files)
    if reconnecting and not connected:
        facts: dict[str, int | str] = {
            "gone": "no peer is connected to take the unsent messages",
            "detail": "It ends only if a peer appears, or if the socket has a finite ZMQ_LINGER.",
        }
        return Wait("zmq-linger", "result", key, name, (Owner(),), evidence="stack", facts=facts)
    if reconnecting:
        return Wait("zmq-linger", "result", key, name, evidence="stack")
    owners = tuple(Owner(sample.process.pid, other.tid) for other in others) or (Owner(),)
    facts = {"detail": "A socket of the context has not been closed."}
    if not others:
        facts["gone"] = "no other thread is left to close the context's open socket"
    return Wait("zmq-linger", "result", key, name, owners, False, "elimination", facts=facts)


def _is_backed_up(thread: SampledThread, fd: int) -> bool:
    wanted = FileWait(fd, "write")
    return any(other.wait and wanted in other.wait.files for other in thread.sample.threads)


# libzmq is often linked statically, and then only its functions' names show it.
RUNTIME = Runtime("ZeroMQ", Level.NATIVE, (decode,))
