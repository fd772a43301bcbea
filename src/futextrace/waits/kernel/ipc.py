"""Objects that any process may come to by name, so that nobody can be named as their owner."""

import os

from futextrace.model.state import FileWait, Wait
from futextrace.tracee.target import (
    CLOCK_REALTIME,
)
from futextrace.waits.kernel import timeouts
from futextrace.waits.kernel.calls import blocked_in, wait_channel
from futextrace.waits.kernel.streams import describe
from futextrace.waits.sample import SampledThread

_PATH_LIMIT = 4096


def decode_fifo_open(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, "open", "openat")
    if call is None or wait_channel(thread) not in ("wait_for_partner", "fifo_open", "pipe_wait"):
        return None
    address, flags = call.args[:2] if call.name == "open" else call.args[1:3]
    path = thread.sample.process.memory.c_string(address, _PATH_LIMIT)
    if flags & os.O_WRONLY:
        label = f"a reader to open the FIFO {path}"
        return Wait("fifo-open", "result", f"fifo:{path}:write", label, evidence="kernel")
    label = f"a writer to open the FIFO {path}"
    return Wait("fifo-open", "result", f"fifo:{path}:read", label, evidence="kernel")


def decode_system_v(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, "semop", "semtimedop", "msgrcv", "msgsnd")
    if call is None:
        return None
    number = timeouts.as_int(call.args[0])
    if call.name in ("semop", "semtimedop"):
        timeout = timeouts.relative(thread, call.args[3] if call.name == "semtimedop" else 0)
        label = f"System V semaphore set {number}"
        return Wait(
            "semaphore", "signal", f"sysv-sem:{number}", label, evidence="kernel", timeout=timeout
        )
    return _message_queue(
        f"sysv-msg:{number}", f"System V message queue {number}", call.name == "msgsnd"
    )


def decode_posix_queue(thread: SampledThread) -> Wait | None:
    call = blocked_in(thread, "mq_timedsend", "mq_timedreceive")
    if call is None:
        return None
    name = thread.sample.target.file_path(thread.tid, timeouts.as_int(call.args[0]))
    timeout = timeouts.absolute(thread, call.args[4], CLOCK_REALTIME)
    return _message_queue(
        f"mqueue:{name}", f"message queue {name}", call.name == "mq_timedsend", timeout
    )


def _message_queue(key: str, label: str, sending: bool, timeout: float | None = None) -> Wait:
    if sending:
        return Wait("write", "result", f"{key}:write", label, evidence="kernel", timeout=timeout)
    return Wait("read", "signal", f"{key}:read", label, evidence="kernel", timeout=timeout)


def decode_completions(thread: SampledThread) -> Wait | None:
    pid = thread.sample.process.pid
    if call := blocked_in(thread, "io_uring_enter"):
        fd = timeouts.as_int(call.args[0])
        label, files = describe(thread.sample, fd), (FileWait(fd, "read"),)
        return Wait("poll", "signal", f"io_uring:{pid}.{fd}", label, evidence="kernel", files=files)
    if call := blocked_in(thread, "io_getevents"):
        key, timeout = f"aio:{pid}:{call.args[0]:#x}", timeouts.relative(thread, call.args[4])
        return Wait("poll", "signal", key, "asynchronous I/O", evidence="kernel", timeout=timeout)
    return None
