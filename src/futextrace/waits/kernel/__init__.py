"""Waits on the kernel's own objects."""

from futextrace.waits.kernel import (
    channels,
    children,
    disk,
    file_locks,
    futex,
    ipc,
    polls,
    signals,
    sleeps,
    streams,
    terminals,
)
from futextrace.waits.runtime import Level, Runtime

RUNTIME = Runtime(
    "kernel",
    Level.KERNEL,
    (
        children.decode_vfork,
        disk.decode,
        futex.decode,
        futex.decode_several,
        polls.decode,
        sleeps.decode,
        terminals.decode,  # and every other stream
        streams.decode_connection,
        children.decode,
        signals.decode,
        file_locks.decode,
        ipc.decode_fifo_open,
        ipc.decode_system_v,
        ipc.decode_posix_queue,
        ipc.decode_completions,
        channels.decode,
    ),
)
