"""Waits for a signal. With SIGCHLD, this is how shells and `timeout` wait for their children."""

import signal

from futextrace.model.state import Owner, Wait
from futextrace.waits.kernel import children, timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.sample import SampledThread

_CHILD = 1 << signal.SIGCHLD - 1


def decode(thread: SampledThread) -> Wait | None:
    memory = thread.sample.process.memory
    if blocked_in(thread, "pause"):
        return pause(thread)
    if call := blocked_in(thread, "rt_sigsuspend"):
        return pause(thread, blocked=memory.u64(call.args[0]))
    if call := blocked_in(thread, "rt_sigtimedwait"):
        return _awaiting(thread, memory.u64(call.args[0]), timeouts.relative(thread, call.args[2]))
    return None


def pause(thread: SampledThread, blocked: int = 0) -> Wait:
    """Until any handler has run."""
    caught = thread.sample.target.status(thread.sample.process.pid, thread.tid).caught_signals
    return _awaiting(thread, caught & ~blocked)


def signal_file_wait(thread: SampledThread, fd: int, label: str) -> Wait:
    info = dict(thread.sample.target.file_info(thread.sample.process.live_tid, fd))
    return _awaiting(thread, int(info.get("sigmask", "0"), 16), label=f"a signal on {label}")


def _awaiting(
    thread: SampledThread, signals: int, timeout: float | None = None, label: str = "a signal"
) -> Wait:
    pids = thread.sample.once(children.list_children) if signals & _CHILD else ()
    return Wait(
        "child" if pids else "pause",
        "signal" if pids else "sleep",  # a supervisor waits like this for its whole life
        f"pause:{thread.sample.process.pid}:{thread.tid}",
        f"{label}, or the end of a child" if pids else label,
        owners=tuple(Owner(pid) for pid in pids),
        needs_all=False,
        evidence="kernel",
        timeout=timeout,
    )
