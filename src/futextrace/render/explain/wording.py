"""The phrases that findings are made of."""

import signal
from collections.abc import Sequence

from futextrace.analysis.actors import Process, Task, Thread
from futextrace.model.events import Exited, Raised
from futextrace.model.plumbing import is_plumbing, own_frame
from futextrace.model.state import Frame


def place(frame: Frame) -> str:
    name = frame.function.rpartition("<locals>.")[2]
    if frame.file and frame.line:
        return f"{name} ({frame.file.rpartition('/')[2]}:{frame.line})"
    return f"{name} ({frame.module})" if frame.module else name


def where(thread: Thread, with_caller: bool = False) -> str:
    """ " in recv_msg (rpc.so)", or nothing if the stack is unknown."""
    frame = own_frame(thread.stack)
    if frame is None or is_plumbing(frame):
        return ""
    if with_caller and not frame.python:
        for caller in thread.stack:
            if caller.python and caller.user:
                return f" in {place(frame)}, called from {place(caller)}"
    return f" in {place(frame)}"


def process_name(process: Process) -> str:
    if process.dumps:
        return process.info.name
    if process.rank is not None:
        return f"rank {process.rank} (pid {process.pid})"
    return f"{process.info.name} {process.pid}"


def who(thread: Thread, beside: Thread | None = None) -> str:
    """A thread's name, with its process unless it is in that of `beside`."""
    process = thread.process
    if isinstance(thread, Task):
        near = beside and beside.process is process
        return f"task '{thread.name}'" + ("" if near else f" of {process_name(process)}")
    if len(process.threads) == 1 and not process.record.left_out:
        return process_name(process)
    name = f"'{thread.name}'"
    if thread.is_main and thread.name != "MainThread":
        name = "the main thread"
    elif sum(other.name == thread.name for other in process.threads) > 1 or _is_unnamed(thread):
        name = f"thread {thread.tid}"
    return name if beside and beside.process is process else f"{name} of {process_name(process)}"


def _is_unnamed(thread: Thread) -> bool:
    """A native thread of a Python process inherits the interpreter's name."""
    return not (thread.is_main or thread.runs_python) and thread.name.startswith("python")


def several(threads: Sequence[Thread], beside: Thread | None = None) -> str:
    first = who(threads[0], beside)
    if len(threads) == 2:
        return f"{first} and {who(threads[1], beside or threads[0])}"
    noun = "tasks" if all(isinstance(each, Task) for each in threads) else "threads"
    return first if len(threads) == 1 else f"{first} and {len(threads) - 1} other {noun}"


def waits_for(thread: Thread, beside: Thread | None = None) -> str:
    wait = thread.wait or thread.sample.wait
    return f"{who(thread, beside)} waits{where(thread)}{f' for {wait.label}' if wait else ''}"


def doing(thread: Thread) -> str:
    """What a thread at the end of a chain does instead of ending it."""
    wait = thread.wait or thread.sample.wait
    if thread.motion == "stopped":
        return "is stopped"
    if thread.motion == "busy":
        return "is computing or spinning"
    if wait is None or thread.motion == "moving":
        return "is blocked" if thread.motion == "blocked" else "is running"
    if wait.nature == "sleep":
        return "sleeps in a loop" if thread.motion == "ticking" else "sleeps"
    if wait.nature == "disk":
        if "path" in wait.facts:
            return f"is held in {wait.facts.get('call')} of {wait.label},"
        channel = wait.facts.get("wait_channel")
        return f"is in uninterruptible I/O{f' ({channel})' if channel else ''}"
    return f"{'polls' if thread.motion == 'ticking' else 'waits'} for {wait.label}"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def ending(exit: Exited) -> str:
    if exit.signal:
        return f"was killed by {signal_name(exit.signal)}"
    if exit.tid is None and exit.status is not None:
        return f"exited with status {exit.status}"
    return "exited" if exit.tid is not None else "ended"


def fate(process: Process) -> str:
    """As in "raised KeyError in load (data.py:8) and exited with status 1"."""
    exit, raised = process.record.exit, process.raised
    if raised is None:
        return ending(exit) if exit else "ended"
    return f"{raising(process, raised)} and {ending(exit) if exit else 'has not exited'}"


def raising(process: Process, raised: Raised) -> str:
    frame = own_frame(process.code.mark(raised.stack))
    return f"raised {raised.exception}{f' in {place(frame)}' if frame else ''}"


def sentence(text: str) -> str:
    """Only our own opening words are capitalised: a program's name stays as it is."""
    opens_with_word = text.startswith(
        (
            "the ",
            "thread ",
            "task ",
            "rank ",
            "ranks ",
            "all ",
            "node ",
            "nothing ",
            "a ",
            "an ",
            "no ",
            "it ",
        )
    )
    return text[0].upper() + text[1:] if opens_with_word else text
