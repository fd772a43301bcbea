"""asyncio's tasks. Their loop has no list of them: it knows only those that it is about to wake."""

from collections.abc import Iterator

from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.objects import Object

MAX_TASKS = 1000
_MAX_TASK_SIZE = 256
_THREAD_STATE_WORDS = 160


def all_tasks(interpreter: Interpreter) -> list[Object]:
    """Those of every loop, up to MAX_TASKS."""
    module = interpreter.module("asyncio.tasks")
    registry = module.attr("_scheduled_tasks") or module.attr("_all_tasks")
    tasks = [each.unwrap() for each in registry.attr("data").items()[:MAX_TASKS]]
    if interpreter.layout.minor >= 14:
        for thread in interpreter.states:
            if len(tasks) < MAX_TASKS:
                tasks += _created_by(interpreter, thread.state)
    return tasks[:MAX_TASKS]


def _created_by(interpreter: Interpreter, state: int) -> Iterator[Object]:
    """From 3.14 tasks written in C are in a doubly linked ring, whose head is in a thread state."""
    heap = interpreter.heap
    for index, node in enumerate(heap.words(state, _THREAD_STATE_WORDS)):
        head = state + 8 * index
        if node in (0, head) or heap.word(node + 8) != head:
            continue
        offsets = range(0, _MAX_TASK_SIZE, 8)
        offset = next((n for n in offsets if Object(heap, node - n).is_a("_asyncio.Task")), None)
        if offset is None:
            continue
        for _ in range(MAX_TASKS):
            yield Object(heap, node - offset)
            node = heap.word(node)
            if node in (0, head):
                break
        return


def task_fields(task: Object) -> list[Object]:
    """A task is a private C struct, so take every word that is an object."""
    words = min((task.type.size - task.heap.layout.head) // 8, 24)
    return list(filter(None, map(task.field, range(words))))
