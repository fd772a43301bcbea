"""Marks the wait of a thread that is ending its process, whatever it waits on."""

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.waits.subject import Scene, Subject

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


def is_exiting(subject: Subject) -> bool:
    return any(frame.frame.function in _ENDING for frame in subject.native)


def marked(wait: Wait) -> Wait:
    return replace(wait, facts={**wait.facts, "at_exit": 1})


def mark_threads(scene: Scene) -> None:
    for subject in scene.threads:
        if subject.wait and is_exiting(subject):
            subject.wait = marked(subject.wait)
