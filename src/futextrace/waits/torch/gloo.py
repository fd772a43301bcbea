"""Threads that wait in torch.distributed on gloo, or for its ranks to find each other.

The caller sleeps on a condition variable while a worker runs the collective, so the wait is
the caller's and the operation is the worker's.
"""

from collections.abc import Callable

from futextrace.model.ranks import DEFAULT_GROUP, RankCall
from futextrace.model.state import Wait
from futextrace.waits.parallel import calls
from futextrace.waits.sample import Sample, SampledThread
from futextrace.waits.torch import rendezvous
from futextrace.waits.torch.gloo_groups import (
    RUN_LOOP,
    GlooGroup,
    operation_in,
    read_groups,
)

_IO_LOOP = ("gloo::transport::tcp::Loop::run", "gloo::transport::uv::Device::loop")
_BUFFER_WAITS = ("::UnboundBuffer::waitRecv", "::UnboundBuffer::waitSend")
_COLLECTIVE_WAITS = (
    "c10d::Work::wait",
    "c10d::Reducer::",
    "c10::ivalue::Future::wait",
    "c10d::ProcessGroupGloo::~ProcessGroupGloo",
)
_MONITORED_BARRIER = "c10d::ProcessGroupGloo::monitoredBarrier"
_STORE_CALLS = ("c10d::TCPStore::", "c10d::FileStore::", "c10d::detail::TCPClient::")
_CONNECT = "gloo::rendezvous::Context::connectFullMesh"
_SYNCHRONISING = ("all_reduce", "all_gather", "barrier")
_WORK_BYTES = 160  # a work's condition variable lies within its first so many


def decode(thread: SampledThread) -> Wait | None:
    if not any("torch" in (native.frame.module or "") for native in thread.native):
        return None
    names = calls.function_names(thread)
    if _is_service(names):
        if thread.call is None and RUN_LOOP in names and not _in_buffer_wait(names):
            return None  # it is doing the arithmetic
        if calls.waits_for_something_else(thread, len(names)):
            return None
        return calls.service_thread(thread, "gloo")
    reader: Callable[[SampledThread, list[str]], Wait | None]
    for depth, name in enumerate(names):
        if name.endswith(_BUFFER_WAITS):
            reader = _message
        elif name.startswith(_COLLECTIVE_WAITS):
            reader = _collective
        elif name.startswith((*_STORE_CALLS, _CONNECT)):
            reader = _setup
        else:
            continue
        return None if calls.waits_for_something_else(thread, depth) else reader(thread, names)
    return None


def _is_service(names: list[str]) -> bool:
    return RUN_LOOP in names or any(name in names for name in _IO_LOOP)


def _in_buffer_wait(names: list[str]) -> bool:
    return any(name.endswith(_BUFFER_WAITS) for name in names)


def _version(sample: Sample) -> int:
    """Moves with every call, and with every byte that gloo's threads write."""
    written = sum(
        sample.target.io_bytes(sample.process.pid, thread.tid) or 0
        for thread in sample.threads
        if _is_service(calls.function_names(thread))
    )
    return written + sum(group.facts.entered + group.calls for group in sample.once(read_groups))


def _running_operations(sample: Sample) -> list[tuple[str, bool]]:
    """What each busy worker runs, and whether it is waiting for another rank."""
    running = []
    for thread in sample.threads:
        names = calls.function_names(thread)
        if RUN_LOOP in names:
            inner = reversed(names[: names.index(RUN_LOOP)])
            if operation := next(filter(None, map(operation_in, inner)), None):
                running.append((operation, _in_buffer_wait(names)))
    return running


def _wait(thread: SampledThread, kind: str, call: RankCall, label: str) -> Wait:
    return Wait(
        kind=kind,
        nature="ranks",
        key=f"ranks:{thread.sample.process.pid}:{call.operation}",
        label=label,
        evidence="memory" if call.group else "stack",
        version=thread.sample.once(_version),
        call=call,
    )


def _collective(thread: SampledThread, names: list[str]) -> Wait | None:
    sample = thread.sample
    running = sample.once(_running_operations)
    if not running or thread.call is None or thread.call.name not in ("futex", "restart_syscall"):
        return None
    group, index = _awaited(sample.once(read_groups), thread.call.args[0])
    operation = label = group.facts.outstanding[index] if group else running[0][0]
    if group:
        number = group.facts.entered - len(group.works) + 1 + index
        name = group.facts.name
        where = "the default group" if name == DEFAULT_GROUP else f"group {name}"
        label = f"{operation} #{number} of {where}"
        if index:
            label += f", behind {group.facts.outstanding[0]} #{number - index}"
    call = RankCall(
        "gloo",
        operation,
        "everyone" if operation in _SYNCHRONISING else "rooted",
        group=group.facts.name if group else None,
        counted=all(waiting for _, waiting in running),
        in_flight=sample.once(calls.bytes_in_flight),
    )
    return _wait(thread, "collective", call, label)


def _awaited(groups: list[GlooGroup], futex: int) -> tuple[GlooGroup | None, int]:
    busy = [group for group in groups if group.works]
    for group in busy:
        for index, work in enumerate(group.works):
            if 0 <= futex - work < _WORK_BYTES:
                return group, index
    # DDP waits on a future, which does not say whose it is.
    return busy[0] if len(busy) == 1 else None, 0


def _message(thread: SampledThread, names: list[str]) -> Wait:
    sending = any(name.endswith("waitSend") for name in names)
    operation = "send" if sending else "recv"
    if _MONITORED_BARRIER in names:
        operation = "monitored_barrier"
    sample = thread.sample
    call = RankCall(
        "gloo",
        operation,
        "messages",
        counted=bool(sample.once(read_groups)),
        in_flight=sample.once(calls.bytes_in_flight),
    )
    kind = "mpi-send" if sending else "mpi-recv"
    return _wait(thread, kind, call, f"torch.distributed.{operation}")


def _setup(thread: SampledThread, names: list[str]) -> Wait | None:
    """Other uses of the store are ordinary requests over a socket."""
    callers = {frame.function for frame in thread.stack if frame.python}
    if "init_process_group" in callers:
        return rendezvous.of_rank(thread)
    if "new_group" not in callers:
        return None
    return Wait(
        kind="collective",
        nature="ranks",
        key=f"ranks:{thread.sample.process.pid}:new_group",
        label="new_group",
        evidence="stack",
        restless=True,  # the store is polled
        call=RankCall("torch", "new_group", "rooted"),
    )
