"""ZeroMQ: a receive, a send or a poll, and the end of a context. Checked against libzmq 4.3.5.

The kernel sees only a wait for a mailbox, through which the I/O thread wakes the caller.
"""

import re

from msgspec.structs import replace

from futextrace.model.state import FileWait, Owner, Wait
from futextrace.tracee import libzmq
from futextrace.waits.kernel.streams import socket_of
from futextrace.waits.libc import pools
from futextrace.waits.libc.callers import beyond_glibc
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import SampledThread

_LIBRARY = re.compile(r"libzmq\b")
_TERMINATING = ("zmq_ctx_term", "zmq_ctx_destroy", "zmq_term", "zmq::ctx_t::terminate")
_CALLS = {
    **dict.fromkeys(("zmq_recv", "zmq_msg_recv", "zmq_recvmsg"), "receive"),
    **dict.fromkeys(("zmq_send", "zmq_send_const", "zmq_msg_send", "zmq_sendmsg"), "send"),
    **dict.fromkeys(("zmq_poll", "zmq_ppoll", "zmq_poller_wait", "zmq_poller_wait_all"), "poll"),
}
_OTHER_SERIES = re.compile(r"libzmq.*\.so\.(?!5\.2\.)\d+\.")  # 5.2 is the file name of 4.3
_MAX_NAMED = 3


def decode_call(thread: SampledThread) -> Wait | None:
    below = thread.wait
    if below is None or below.kind != "poll":
        return None
    frame = next((f.frame for f in beyond_glibc(thread)[:9] if f.frame.function in _CALLS), None)
    if frame is None:
        return None
    call = _CALLS[frame.function]
    sockets = [] if _OTHER_SERIES.match(frame.module or "") else _sockets(thread, below)
    label = f"a ZeroMQ {call}"
    if sockets:
        label += f" ({'; '.join(map(_describe, sockets))})"
    elif len(below.files) > 1:
        label += f" of {len(below.files)} sockets"
    wait = replace(below, kind=f"zmq-{call}", label=label)
    if call != "send" and len(_mailboxes(thread, below)) == len(below.files):
        wait = replace(wait, nature="work")  # unless it is known to have asked for something
    if len(sockets) != 1 or len(below.files) != 1 or sockets[0].pipes is None:
        return wait
    return _with_peers(thread, wait, sockets[0], sockets[0].pipes)


def _sockets(thread: SampledThread, wait: Wait) -> list[libzmq.Socket]:
    if thread.call is None or len(wait.files) > _MAX_NAMED:
        return []
    reader = thread.sample.process.part(libzmq.Reader)
    found = (reader.socket(fd, thread.call.sp) for fd in _mailboxes(thread, wait))
    return list(filter(None, found))


def _mailboxes(thread: SampledThread, wait: Wait) -> list[int]:
    files = (thread.sample.files.get(each.fd) for each in wait.files)
    return [file.fd for file in files if file and file.kind == "eventfd"]


def _describe(socket: libzmq.Socket) -> str:
    pipes = socket.pipes or ()
    if len(pipes) == 1 and pipes[0].endpoint:
        return f"{socket.type}, peer {pipes[0].endpoint}"
    place = f" on {socket.endpoint}" if socket.endpoint else ""
    if socket.pipes is None or len(pipes) == 1:
        return f"{socket.type}{place}"
    return f"{socket.type}{place}, {len(pipes) or 'no'} peers"


def _with_peers(
    thread: SampledThread, wait: Wait, socket: libzmq.Socket, pipes: tuple[libzmq.Pipe, ...]
) -> Wait:
    read, written = sum(pipe.read for pipe in pipes), sum(pipe.written for pipe in pipes)
    wait = replace(wait, version=read + written)
    sends = wait.kind == "zmq-send"
    # A REQ socket refuses to receive unless it has asked.
    asked = socket.type == "REQ" and (wait.kind == "zmq-receive" or written > read)
    if not (sends or asked or (socket.type == "DEALER" and written > read)):
        return wait
    reader = thread.sample.process.part(libzmq.Reader)
    connections = [reader.connections(pipe) for pipe in pipes]
    if None in connections:  # within the process, or not recognised
        return wait
    current = [each for found in connections for each in found or ()]
    all_left = all(pipe.taken == pipe.written for pipe in pipes)
    if not sends and all_left and all(each.unused for each in current):
        fate = "has been restarted or has reconnected" if current else "has gone"
        facts = {"gone": f"the peer that was sent the request {fate}, and nothing will resend it"}
        return replace(wait, nature="result", owners=(Owner(),), files=(), facts={**facts})
    if not (sends or asked):  # a DEALER's messages need not be requests
        return wait
    fds = [each.fd for each in current] or [-1]  # -1: it is still to connect
    files = tuple(FileWait(fd, "write" if sends else "read") for fd in fds)
    return replace(wait, nature="result", files=files)


def decode_background(thread: SampledThread) -> Wait | None:
    """The I/O threads and the reaper only pass on what the program or a peer sends."""
    below = thread.wait
    if below is None or below.kind != "poll" or not pools.never_left(thread, _LIBRARY):
        return None
    only_reads = all(each.direction == "read" for each in below.files)
    return replace(below, nature="work") if only_reads else None


def decode_termination(thread: SampledThread) -> Wait | None:
    """It waits for every socket to close and every message to leave."""
    if thread.wait is None or thread.wait.kind != "poll":
        return None
    if not any(frame.frame.function in _TERMINATING for frame in beyond_glibc(thread)[:9]):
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
RUNTIME = Runtime("ZeroMQ", Level.NATIVE, (decode_call, decode_background, decode_termination))
