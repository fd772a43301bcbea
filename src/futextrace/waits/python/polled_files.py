"""Loops that sleep until a file comes or goes, or until a lock on it can be had."""

import contextlib

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.flow import Loop, flow_of
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.waits import sqlite
from futextrace.waits.kernel import file_locks
from futextrace.waits.python.polling import is_inert, value_of
from futextrace.waits.python.waiter import Waiter

_PATH_TESTS = frozenset(("exists", "lexists", "isfile", "isdir", "is_file", "is_dir"))
_CREATES = frozenset(("O_EXCL", "mkdir"))
_REFUSALS = frozenset(("OperationalError", "BusyError"))  # of sqlite3 and what wraps it, and APSW
_SIGNS = _PATH_TESTS | _CREATES | _REFUSALS | {"LOCK_NB"}
# What else a loop may name, and still do nothing but try for the lock.
_TRYING = _CREATES | {"os", "open", "fcntl", "flock", "lockf", "fileno", "errno"}
_TRYING_PREFIXES = ("LOCK_", "O_", "EAGAIN", "EACCES", "EEXIST", "EWOULDBLOCK")


def decode(waiter: Waiter) -> Wait | None:
    below, frames = waiter.os_thread.wait, waiter.thread.frames
    if not (below and below.kind == "sleep" and frames):
        return None
    frame = frames[0]
    flow = None if names_used(frame.heap, frame.code).isdisjoint(_SIGNS) else flow_of(frame)
    if flow is None:
        return None
    loop = flow.loop_around(frame.offset)
    path = loop and all(is_inert(frame, name) for name in loop.body) and _tested_path(frame, loop)
    if path:
        return wait_for_path(waiter, path)
    names = flow.retried_around(frame.offset)
    if names & _REFUSALS and flow.is_in_handler(frame.offset):
        wait = sqlite.locked_database(waiter.sample)
        return wait and replace(wait, evidence="stack")  # the error may have been another
    return _retried(waiter, frame, names)


def _retried(waiter: Waiter, frame: PythonFrame, names: frozenset[str]) -> Wait | None:
    """`try: flock(file, LOCK_EX | LOCK_NB)` or `try: os.mkdir(path)`, and a sleep if it fails."""
    values = {name: value_of(frame, name) for name in sorted(names - _TRYING)}
    values = {name: each for name, each in values.items() if not name.startswith(_TRYING_PREFIXES)}
    for name, value in values.items():
        operand = _descriptor(value) is not None or _text(value)
        failure = name.endswith("Error") or value.is_a("OSError")
        if not (operand or failure or is_inert(frame, name)):
            return None
    if "LOCK_NB" in names:
        style = "FLOCK" if "flock" in names else "POSIX"
        wanted = file_locks.FileLock(style, exclusive="LOCK_SH" not in names)
        fds = (fd for each in values.values() if (fd := _descriptor(each)) is not None)
        return next(filter(None, (_locked(waiter, fd, wanted) for fd in fds)), None)
    paths = [path for each in values.values() if (path := _text(each))]
    wait = wait_for_path(waiter, paths[0]) if names & _CREATES and len(paths) == 1 else None
    return wait if wait and wait.nature == "lock" else None


def _locked(waiter: Waiter, fd: int, wanted: file_locks.FileLock) -> Wait | None:
    """A number in the loop may be no descriptor, so it counts only if its file is locked."""
    sample, tid = waiter.sample, waiter.os_thread.tid
    with contextlib.suppress(OSError):
        inode = sample.target.file_inode(tid, fd)
        if any(pid != sample.process.pid for pid, _ in file_locks.holders(sample, inode, wanted)):
            return file_locks.polled(sample, sample.target.file_path(tid, fd), inode, wanted)
    return None


def _descriptor(value: Object) -> int | None:
    layers = (value, value.attr("raw"), value.attr("buffer", "raw"))
    if raw := next((each for each in layers if each.is_a("_io.FileIO")), None):
        return raw.heap.integer(raw.address + raw.heap.layout.head)
    return value.as_int()


def _text(path: Object) -> str | None:
    return path.as_str() or path.attr("_str").as_str()  # a Path keeps its text once it is used


def _tested_path(frame: PythonFrame, loop: Loop) -> str | None:
    """The path in `os.path.exists(path)`, `os.path.exists("path")` or `path.exists()`."""
    places = [place for place, name in enumerate(loop.test) if name in _PATH_TESTS]
    if len(places) != 1:
        return None
    before, after = loop.test[: places[0]], loop.test[places[0] + 1 :]
    is_function = before in ((), ("path",), ("osp",), ("os", "path"))
    if not loop.constants:
        names = before if not after else after if is_function else ()
        return _text(frame.resolve(names)) if names else None
    if after or not is_function or len(loop.constants) != 1:
        return None
    code = Object(frame.heap, frame.code.address)
    constants = code.pointer(frame.heap.layout.code_constants).items()[loop.constants[0] :]
    return constants[0].as_str() if constants else None


def wait_for_path(waiter: Waiter, path: str) -> Wait:
    """The loop goes on while the file is as it is now. One that must go is somebody's lock."""
    key = f"path:{waiter.sample.process.pid}:{path}"
    try:
        waiter.sample.target.path_inode(waiter.os_thread.tid, path)
    except FileNotFoundError:
        return Wait("path", "signal", key, f"{path} to appear", evidence="stack", restless=True)
    return Wait("lock-file", "lock", key, f"{path} to be removed", evidence="stack", restless=True)
