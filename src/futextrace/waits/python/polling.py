"""Loops such as `while not future.done(): sleep(0.1)`, which are waits written by hand."""

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.flow import Loop, flow_of
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python import futures, joins, pools, processes
from futextrace.waits.python.waiter import Waiter

# The method that is polled -> the types that have it, each with its kind of wait.
_POLLED = {
    "done": (("Future", futures.wait_for),),
    "ready": (("ApplyResult", pools.wait_for),),
    "is_alive": (("Thread", joins.wait_for), ("BaseProcess", processes.wait_for)),
    "poll": (("Popen", processes.wait_for),),
}
_PATH_TESTS = frozenset(("exists", "lexists", "isfile", "isdir", "is_file", "is_dir"))
_TESTS = _PATH_TESTS.union(_POLLED)
_IDLING = frozenset(("time", "monotonic", "sleep", "print", "warnings", "warn"))


def decode(waiter: Waiter) -> Wait | None:
    below, frames = waiter.os_thread.wait, waiter.thread.frames
    if not (below and below.kind == "sleep" and frames):
        return None
    frame = frames[0]
    flow = None if names_used(frame.heap, frame.code).isdisjoint(_TESTS) else flow_of(frame)
    loop = flow.loop_around(frame.offset) if flow else None
    # A loop that does anything else may be doing the very thing that is needed.
    if loop is None or not all(_is_inert(frame, name) for name in loop.body - _IDLING):
        return None
    if path := _tested_path(frame, loop):
        return wait_for_path(waiter, path)
    if len(loop.test) < 2:
        return None
    polled = frame.resolve(loop.test[:-1])
    for type_name, wait_for in _POLLED.get(loop.test[-1], ()):
        wait = wait_for(waiter, polled) if polled.is_a(type_name) else None
        # With no live owner, the thing has probably just happened, and the next look will see it.
        if wait and wait.owners and wait.owners[0].pid and not _is_finished(polled):
            return replace(wait, timeout=None, restless=True)
    return None


def _is_finished(polled: Object) -> bool:
    return bool(polled.attr("_event", "_flag").as_int())


def _is_inert(frame: PythonFrame, name: str) -> bool:
    """Whether it names a number, a string or None, as a variable or an attribute of `self`."""
    variables = frame.locals()
    attribute = Object(frame.heap, frame.local("self").attributes().get(name, 0))
    values = (variables.get(name), frame.globals.get(name), attribute)
    found = [each for each in values if each is not None and each.address]
    plain = all(each.is_a("int", "float", "str", "NoneType") for each in found)
    return name == "self" or (bool(found) and plain)


def _tested_path(frame: PythonFrame, loop: Loop) -> str | None:
    """The path in `os.path.exists(path)`, `os.path.exists("path")` or `path.exists()`."""
    places = [place for place, name in enumerate(loop.test) if name in _PATH_TESTS]
    if len(places) != 1:
        return None
    before, after = loop.test[: places[0]], loop.test[places[0] + 1 :]
    is_function = before in ((), ("path",), ("osp",), ("os", "path"))
    if not loop.constants:
        names = before if not after else after if is_function else ()
        path = frame.resolve(names) if names else Object(frame.heap, 0)
        return path.as_str() or path.attr("_str").as_str()  # a Path keeps its text once used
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
