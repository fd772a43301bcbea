"""Waits for a signal. With SIGCHLD, this is how shells and `timeout` wait for their children."""

import signal

from futextrace.model.state import Owner, Wait
from futextrace.waits.kernel import children, timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.subject import Subject

_CHILD = 1 << signal.SIGCHLD - 1


def decode(subject: Subject) -> Wait | None:
    memory = subject.scene.process.memory
    if blocked_in(subject, "pause"):
        return pause(subject)
    if call := blocked_in(subject, "rt_sigsuspend"):
        return pause(subject, blocked=memory.u64(call.args[0]))
    if call := blocked_in(subject, "rt_sigtimedwait"):
        return _awaiting(
            subject, memory.u64(call.args[0]), timeouts.relative(subject, call.args[2])
        )
    return None


def pause(subject: Subject, blocked: int = 0) -> Wait:
    """Until any handler has run."""
    caught = subject.scene.target.status(subject.scene.process.pid, subject.tid).caught_signals
    return _awaiting(subject, caught & ~blocked)


def signal_file_wait(subject: Subject, fd: int, label: str) -> Wait:
    info = dict(subject.scene.target.file_info(subject.scene.process.live_tid, fd))
    return _awaiting(subject, int(info.get("sigmask", "0"), 16), label=f"a signal on {label}")


def _awaiting(
    subject: Subject, signals: int, timeout: float | None = None, label: str = "a signal"
) -> Wait:
    pids = subject.scene.once(children.list_children) if signals & _CHILD else ()
    return Wait(
        "child" if pids else "pause",
        "signal" if pids else "sleep",  # a supervisor waits like this for its whole life
        f"pause:{subject.scene.process.pid}:{subject.tid}",
        f"{label}, or the end of a child" if pids else label,
        owners=tuple(Owner(pid) for pid in pids),
        needs_all=False,
        evidence="kernel",
        timeout=timeout,
    )
