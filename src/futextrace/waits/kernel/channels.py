"""What the wait channel alone says, when the system call and its arguments cannot be read."""

from futextrace.model.state import Nature, Wait
from futextrace.waits.kernel import children
from futextrace.waits.kernel.calls import wait_channel
from futextrace.waits.sample import SampledThread

# By a part of the kernel function's name, since compilers and releases vary the rest.
_CHANNELS: tuple[tuple[tuple[str, ...], str, Nature, str], ...] = (
    (("futex",), "futex", "signal", "a futex"),
    (("pipe_read",), "pipe-read", "signal", "a pipe"),
    (("pipe_write",), "pipe-write", "result", "room in a pipe"),
    (("wait_for_partner", "fifo_open"), "pipe-read", "signal", "the other end of a FIFO"),
    (("accept",), "accept", "work", "a connection"),
    (("poll", "do_select"), "poll", "signal", "a set of descriptors"),
    (
        ("sk_wait_data", "unix_stream_", "wait_for_more_packets"),
        "socket-read",
        "signal",
        "a socket",
    ),
    (
        ("wait_memory", "sock_alloc_send", "unix_wait_for_peer"),
        "socket-write",
        "result",
        "room in a socket",
    ),
    (("eventfd",), "eventfd", "signal", "an eventfd"),
    (("nanosleep",), "sleep", "sleep", "a timer"),
    (("pause", "sigsuspend", "sigtimedwait"), "pause", "sleep", "a signal"),
    (("locks_lock_inode", "setlk", "flock"), "file-lock", "signal", "a file lock"),
    (("semtimedop",), "semaphore", "signal", "a System V semaphore"),
)


def decode(thread: SampledThread) -> Wait | None:
    if thread.state != "S" or not (channel := wait_channel(thread)):
        return None
    sample = thread.sample
    if channel == "do_wait":
        return children.wait_for_any(sample, sample.once(children.list_children))
    unknown: tuple[str, Nature, str] = ("kernel", "signal", f"the kernel, in {channel}")
    known = (row[1:] for row in _CHANNELS if any(part in channel for part in row[0]))
    kind, nature, label = next(known, unknown)
    # The key is nobody's memory, so that no owner is sought for it.
    key = f"unknown:{sample.process.pid}:{thread.tid}"
    return Wait(kind, nature, key, label, evidence="kernel", facts={"wait_channel": channel})
