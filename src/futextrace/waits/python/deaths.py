"""What an interpreter remembers of failures: its own uncaught exception, and its children's."""

import itertools
from collections import deque
from collections.abc import Iterator

from futextrace.model.state import Stack
from futextrace.tracee.cpython import exceptions
from futextrace.tracee.cpython.interpreter import Interpreter, PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python.exits import is_exiting
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.sample import Sample

_ENTRY_POINTS = ("<module>", "_run_module_as_main")
_MAX_VISITED = 3000
_MAX_MEMBERS = 256  # of one container
_MAX_DEPTH = 3  # a variable, its attribute, and a list in that
_MAX_CHILDREN = 64


def uncaught_exception(sample: Sample) -> tuple[str, Stack] | None:
    """The type and traceback of the exception that is ending a process that lingers."""
    interpreter, pid = interpreter_of(sample), sample.process.pid
    main = next((thread for thread in sample.threads if thread.tid == pid), None)
    if interpreter is None or main is None or not is_exiting(main, interpreter):
        return None
    thread = interpreter.threads.get(pid)
    exception = (thread and _in_flight(thread)) or _printed(interpreter)
    if not exception:
        return None
    return exception.type.name, exceptions.read_traceback(exceptions.traceback_of(exception))


def _printed(interpreter: Interpreter) -> Object | None:
    """A prompt, a test runner and a C callback set sys.last_value too, and then go on."""
    module = interpreter.module("sys")
    exception = module.attr("last_value")
    if not exception.is_a("BaseException") or module.attr("ps1"):
        return None
    outermost = exceptions.traceback_of(exception)
    frame = exceptions.frame_of(outermost)
    if frame is None or frame.code.function not in _ENTRY_POINTS:
        return None
    return None if exceptions.had_caller(outermost) else exception


def _in_flight(thread: PythonThread) -> Object | None:
    """Up to early 3.12, a multiprocessing child joins its children and queues in a `finally`."""
    for callee, frame in itertools.pairwise(thread.frames):
        if callee.is_in("multiprocessing/util", "_exit_function") and frame.is_in(
            "multiprocessing/process", "_bootstrap"
        ):
            # Above the previous exception, which is one slot from 3.11 and three before.
            exception = frame.value_stack(2 if frame.heap.layout.minor >= 11 else 5)[-1]
            if not exception.is_a("BaseException"):
                return None
            # After a normal return the slot may be stale, but then it does not lead back here.
            caught_in = exceptions.frame_of(exceptions.traceback_of(exception))
            if caught_in is None or caught_in.address != frame.address:
                return None
            if not exception.is_a("SystemExit"):
                return exception
            # torch's wrapper, for one, turns what the target raised into sys.exit(1).
            return exceptions.context_of(exception) if exception.attr("code").as_int() else None
    return None


def failed_children(sample: Sample) -> dict[int, int]:
    """Pid -> return code, of reaped children that failed and whose objects are still in use."""
    interpreter = interpreter_of(sample)
    same_pids = all(inner == outer for inner, outer in sample.process.outer_tids.items())
    if interpreter is None or not same_pids:
        return {}
    if not (interpreter.module("subprocess") or interpreter.module("multiprocessing.process")):
        return {}
    failed = {}
    for child in itertools.islice(_failed_popens(interpreter), _MAX_CHILDREN):
        pid, code = child.attr("pid").as_int() or 0, child.attr("returncode").as_int() or 0
        if 0 < pid < 1 << 22 and -64 <= code < 256 and sample.target.has_ended(pid):
            failed[pid] = code
    return failed


def _failed_popens(interpreter: Interpreter) -> Iterator[Object]:
    """subprocess and multiprocessing both call the class Popen. The nearest come first."""
    roots = [interpreter.module("multiprocessing.process").attr("_children")]
    roots += _members(interpreter.module("__main__"))
    frames = (frame for thread in reversed(interpreter.states) for frame in thread.frames)
    for frame in itertools.islice(frames, _MAX_MEMBERS):
        roots += frame.locals().values()
    pending = deque((root, 1) for root in roots)
    seen: set[int] = set()
    while pending and len(seen) < _MAX_VISITED:
        each, depth = pending.popleft()
        if each.address in seen:
            continue
        seen.add(each.address)
        popen = each.attr("_popen") if each.is_a("BaseProcess") else each
        if popen.is_a("Popen"):
            if popen.attr("returncode").as_int():
                yield popen
        elif depth < _MAX_DEPTH and len(pending) < _MAX_VISITED and not each.is_a("module", "type"):
            pending.extend((member, depth + 1) for member in _members(each))


def _members(holder: Object) -> list[Object]:
    if (holder.length() or 0) > _MAX_MEMBERS:
        return []
    if holder.is_a("dict"):
        return [value for _, value in holder.entries()]
    if holder.type.is_python or holder.is_a("module"):
        addresses = itertools.islice(holder.attributes().values(), _MAX_MEMBERS)
        return [Object(holder.heap, address) for address in addresses]
    return holder.items()
