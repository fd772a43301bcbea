"""gRPC's blocking calls and idle threads. All of them wake several times a second by design.

Checked against grpcio 1.86. When a connection breaks, gRPC fails the calls that it carried.
"""

import zlib

from futextrace.model.state import FileWait, Nature, Owner, Socket, Wait
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import simple_queue_items
from futextrace.tracee.target import CLOCK_REALTIME
from futextrace.waits.python.waiter import Waiter

_CHANNEL, _SERVER = "grpc/_channel", "grpc/_server"
_UNARY = ("_blocking", "result", "exception")
_UNCONNECTED = FileWait(-1, "read")
_IDLE: dict[str, tuple[str, Nature, str]] = {
    "_serve": (_SERVER, "work", "a request to its gRPC server"),
    "wait_for_termination": (_SERVER, "sleep", "the end of its gRPC server"),
    "channel_spin": (_CHANNEL, "work", "an event on its gRPC channel"),
    "_poll_connectivity": (_CHANNEL, "work", "a change in its gRPC channel"),
}


def _polling_frame(thread: PythonThread) -> PythonFrame | None:
    """The frame of gRPC's that the thread is in, directly or through gRPC's own timed waits."""
    for frame in thread.frames[:6]:
        if frame.is_in(_CHANNEL, *_UNARY, "_next") or _idleness(frame):
            return frame
        if not (frame.is_in("threading", "wait") or frame.is_in("grpc/_common")):
            break
    return None


def _idleness(frame: PythonFrame) -> tuple[Nature, str] | None:
    found = _IDLE.get(frame.code.function)
    return found[1:] if found and frame.is_in(found[0]) else None


def is_polling(thread: PythonThread | None) -> bool:
    return thread is not None and _polling_frame(thread) is not None


def decode(waiter: Waiter) -> Wait | None:
    frame = _polling_frame(waiter.thread)
    if frame is None or (waiter.primitive and not waiter.condition):
        return None
    if idle := _idleness(frame):
        place = Object(frame.heap, frame.address)
        nature, label = idle
        rest = {"timeout": None, "restless": True, "version": 0}
        return waiter.wait("executor-idle", nature, place, label, **rest)
    return _call(waiter, frame)


def _call(waiter: Waiter, frame: PythonFrame) -> Wait | None:
    caller = frame.local("self")
    state = frame.local("state") or caller.attr("_state")
    if not state:
        return None
    method = state.attr("method").as_str() or _text(caller.attr("_method"))
    target = (state.attr("target").as_str() or "").removeprefix("dns:///")
    port = _port(target)
    # Successive calls are often given the same address.
    started = state.attr("rpc_start_time").as_number()
    is_unary = frame.code.function in _UNARY
    version = zlib.crc32(repr(started).encode()) if started is not None and is_unary else None
    timeout = frame.local("timeout").as_number()
    if timeout is None and (deadline := caller.attr("_deadline").as_number()) is not None:
        timeout = max(deadline - waiter.sample.target.time(CLOCK_REALTIME), 0.0)
    label = f"the reply to gRPC call {method}" if method else "the reply to a gRPC call"
    label += f" from {target}" if target else ""
    rest = {"version": version, "timeout": timeout, "restless": True, "needs_all": False}
    if workers := _exhausted_pool(waiter, port):
        detail = (
            f"the call is to this process, whose server has {len(workers)} threads, all of them "
            "in such calls, and more requests queued"
        )
        facts = {"detail": detail}
        return waiter.wait(
            "rpc", "result", state, label, owners=workers, evidence="stack", facts=facts, **rest
        )
    connected = any(_port(each.remote) == port for each in _outgoing(waiter, port))
    if port.isdigit() and frame.local("wait_for_ready").as_int() and not connected:
        facts = {"gone": "it has no connection: the server is down, or is yet to start"}
        unconnected = {"files": (_UNCONNECTED,), "facts": facts | {"server": target}}
        return waiter.wait("rpc", "result", state, label, **rest | unconnected)
    nature: Nature = "result" if is_unary else "signal"
    return waiter.wait("rpc", nature, state, label, files=_connections(waiter, port), **rest)


def _text(found: Object) -> str:
    return (
        found.heap.blob(found.address)[:200].decode(errors="replace") if found.is_a("bytes") else ""
    )


def _port(address: str) -> str:
    return address.rpartition(":")[2]


def _outgoing(waiter: Waiter, port: str) -> list[Socket]:
    """The connections that may carry the call: gRPC's core does not say which one does."""
    sockets = waiter.sample.sockets
    listening = {_port(each.local) for each in sockets if each.state == "listen"}
    made = [s for s in sockets if s.state != "listen" and _port(s.local) not in listening]
    return [each for each in made if _port(each.remote) == port] or made


def _connections(waiter: Waiter, port: str) -> tuple[FileWait, ...]:
    keys = {f"socket:{each.inode}" for each in _outgoing(waiter, port)}
    fds = [fd for fd, file in sorted(waiter.sample.files.items()) if file.key in keys]
    return tuple(FileWait(fd, "read") for fd in fds) or (_UNCONNECTED,)


def _exhausted_pool(waiter: Waiter, port: str) -> tuple[Owner, ...]:
    """The threads of this process's own server, if none of them can ever take the call."""
    listening = {_port(each.local) for each in waiter.sample.sockets if each.state == "listen"}
    outgoing = _outgoing(waiter, port)
    if not outgoing or not all(_port(each.remote) in listening for each in outgoing):
        return ()
    threads = waiter.interpreter.threads
    for serving in filter(None, (each.find(_SERVER, "_serve") for each in threads.values())):
        pool = serving.local("state").attr("thread_pool")
        workers = [waiter.owner_of_thread(each) for each in pool.attr("_threads").items()]
        full = len(workers) == pool.attr("_max_workers").as_int()
        calling = all(_is_calling(threads.get(each.tid or 0)) for each in workers)
        if full and calling and simple_queue_items(pool.attr("_work_queue")):
            return tuple(sorted(workers, key=lambda each: each.tid or 0))
    return ()


def _is_calling(thread: PythonThread | None) -> bool:
    return thread is not None and thread.find(_CHANNEL, *_UNARY, "_next") is not None
