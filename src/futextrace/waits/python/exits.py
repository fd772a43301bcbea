"""Whether a thread is ending its process."""

from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.waits.sample import SampledThread

_EXIT_FUNCTIONS = {"_shutdown": "threading", "_exit_function": "multiprocessing/util"}


def is_exiting(os_thread: SampledThread, interpreter: Interpreter) -> bool:
    """This covers `atexit` callbacks and the finalisers that run as modules are torn down."""
    if interpreter.finalizer and interpreter.tid_of_state(interpreter.finalizer) == os_thread.tid:
        return True
    if any(each.frame.function.lstrip("_").startswith("Py_Finalize") for each in os_thread.native):
        return True
    thread = interpreter.threads.get(os_thread.tid)
    return thread is not None and any(
        frame.is_in(_EXIT_FUNCTIONS[frame.code.function])
        for frame in thread.frames
        if frame.code.function in _EXIT_FUNCTIONS
    )
