"""Puts Python frames into native stacks, and gives decoders the interpreter."""

import re
from collections.abc import Sequence
from functools import lru_cache

from futextrace.model.state import Frame, Stack
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.runtime import RuntimeFinder
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.waits.python.cython import source_name
from futextrace.waits.sample import Sample

_EVALUATION_LOOP = "_PyEval_EvalFrameDefault"
# The interpreter's own functions are noise, except for those that tell why a thread waits.
_TELLING = re.compile(
    r"_?Py_(Finalize|FinalizeEx|Exit|EndInterpreter)|wait_for_thread_shutdown|atexit_callfuncs"
    r"|finalize_modules|PyImport_Cleanup|PyThread_(exit|hang)_thread|take_gil|PyGILState_Ensure"
    r"|_?PyGC_Collect\w*|gc_collect_main|PyObject_CallFinalizer|PyObject_ClearWeakRefs"
    r"|_?PyErr_CheckSignals\w*|_PyImport_AcquireLock|PyOS_(Before|After)Fork\w*"
)


def _read_interpreter(sample: Sample) -> Interpreter | None:
    finder = sample.process.part(RuntimeFinder)
    try:
        runtime = finder.find()
    except (OSError, UnreadableMemory):
        return None
    if runtime is None:
        if finder.unsupported:
            sample.blind_spots.append(
                f"process {sample.process.pid} runs Python {finder.unsupported}, whose frames and "
                "locks futextrace cannot read (it reads 3.8 to 3.15, and free-threaded 3.13 and "
                "3.14), so its stacks are native only"
            )
        return None
    return Interpreter(sample.process, runtime)


def interpreter_of(sample: Sample) -> Interpreter | None:
    return sample.once(_read_interpreter)


def python_version(process: Process) -> str | None:
    finder = process.part(RuntimeFinder)
    try:
        runtime = finder.find()
    except (OSError, UnreadableMemory):
        return None
    return runtime.version if runtime else finder.unsupported


def merge_python_stacks(sample: Sample) -> dict[int, str]:
    """Set each thread's stack to its merged one, and return Python's thread names by tid."""
    interpreter = interpreter_of(sample)
    if interpreter is None:
        return {}
    for os_thread in sample.threads:
        thread = interpreter.threads.get(os_thread.tid)
        frames = thread.frames if thread else []
        os_thread.stack = (
            merge(os_thread.native, frames, interpreter.runtime.module) or os_thread.stack
        )
    return _thread_names(interpreter)


def _thread_names(interpreter: Interpreter) -> dict[int, str]:
    names = {}
    tids = {thread.ident: tid for tid, thread in interpreter.threads.items()}
    if interpreter.process.pid in interpreter.threads:
        names[interpreter.process.pid] = "MainThread"  # even if `threading` is not imported
    for ident, thread in interpreter.module("threading").attr("_active").entries():
        tid, name = tids.get(ident.as_int() or 0), thread.attr("_name").as_str()
        if tid and name and not thread.is_a("_DummyThread"):
            names[tid] = name
    return names


def merge(native: Sequence[NativeFrame], python: Sequence[PythonFrame], binary: str) -> Stack:
    """`binary` is the module that holds the interpreter."""
    own = [index for index, each in enumerate(native) if each.frame.module == binary]
    placed: dict[int, list[Frame]] = {}
    place, group = -1, []
    for frame in python:
        group.append(frame.frame)
        if frame.entry or frame is python[-1]:
            place = _place(native, own, place, frame.anchor)
            placed.setdefault(place, []).extend(group)
            group = []
    merged: list[Frame] = []
    for index, each in enumerate(native):
        merged += placed.pop(index, ())
        shown = _shown(each.frame, binary)
        if each.inlined and shown == each.frame:
            merged += (frame for frame in each.inlined if _shown(frame, binary) == frame)
        # Cython wraps each function in another of the same name.
        if shown and not (shown is not each.frame and merged and merged[-1] == shown):
            merged.append(shown)
    merged += placed.get(len(native), ())
    return tuple(merged)


def _place(native: Sequence[NativeFrame], own: list[int], after: int, anchor: int | None) -> int:
    """The index of the native frame that runs the next group of Python frames."""
    later = [index for index in own if index > after]
    if anchor is not None:
        for index in later:
            low = native[index].sp
            high = native[index + 1].sp if index + 1 < len(native) else None
            if low is not None and high is not None and low <= anchor < high:
                return index
    for index in later:
        if native[index].frame.function.startswith(_EVALUATION_LOOP):
            return index
    # The native stack is cut short, or was taken at another moment.
    complete = own and own[-1] + 1 < len(native) and native[-1].frame.function in _ROOTS
    return max(after, own[0]) if complete else len(native)


_ROOTS = ("_start", "clone", "__clone", "clone3", "__clone3", "thread_start", "start_thread")


@lru_cache(maxsize=8192)
def _shown(frame: Frame, binary: str) -> Frame | None:
    function = frame.function
    if function.startswith("__Pyx_"):
        return None
    if function.startswith("__pyx_"):
        name = source_name(function, frame.module or "")
        return Frame(name, frame.module) if name else frame
    if frame.module != binary or _TELLING.fullmatch(function.partition(".")[0]):
        return frame
    # A program that links the interpreter statically has functions of its own beside it.
    return None if "python" in binary or function.startswith(("Py", "_Py")) else frame
