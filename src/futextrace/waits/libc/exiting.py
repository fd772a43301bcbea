"""Marks the wait of a thread that is ending its process, whatever it waits on."""

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.waits.sample import Sample, SampledThread

_ENDING = frozenset(
    (
        "exit",
        "quick_exit",
        "__run_exit_handlers",
        "_dl_fini",
        "Py_Exit",
        "Py_Finalize",
        "Py_FinalizeEx",
    )
)


def is_exiting(thread: SampledThread) -> bool:
    return any(frame.frame.function in _ENDING for frame in thread.native)


def marked(wait: Wait) -> Wait:
    return replace(wait, facts={**wait.facts, "at_exit": 1})


def mark_threads(sample: Sample) -> None:
    for thread in sample.threads:
        if thread.wait and is_exiting(thread):
            thread.wait = marked(thread.wait)
