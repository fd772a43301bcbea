"""Whether a thread is ending its process."""

from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.waits.subject import Subject

_EXIT_FUNCTIONS = {"_shutdown": "threading", "_exit_function": "multiprocessing/util"}


def is_exiting(subject: Subject, interpreter: Interpreter) -> bool:
    """This covers `atexit` callbacks and the finalisers that run as modules are torn down."""
    if interpreter.finalizer and interpreter.tid_of_state(interpreter.finalizer) == subject.tid:
        return True
    if any(each.frame.function.lstrip("_").startswith("Py_Finalize") for each in subject.native):
        return True
    thread = interpreter.threads.get(subject.tid)
    return thread is not None and any(
        frame.is_in(_EXIT_FUNCTIONS[frame.code.function])
        for frame in thread.frames
        if frame.code.function in _EXIT_FUNCTIONS
    )
