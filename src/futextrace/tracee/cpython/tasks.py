"""asyncio's tasks. Their loop has no list of them: it knows only those that it is about to wake."""

from collections.abc import Iterator
from itertools import chain, islice

from futextrace.tracee.cpython import exceptions
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.objects import Object

TASK, FUTURE = "_asyncio.Task", "_asyncio.Future"
MAX_TASKS = 1000
_MAX_TASK_SIZE = 256
_THREAD_STATE_WORDS = 160
_SET_CHUNK, _MAX_SET = 4096, 1 << 18  # entries
# The fields of a future that Modules/_asynciomodule.c has never moved. A task starts with one.
_LOOP, _FIRST_CALLBACK, _CALLBACKS, _EXCEPTION = 0, 1, 3, 4
_FINISHED = 2


def all_tasks(interpreter: Interpreter) -> list[Object]:
    """Those of every loop, up to MAX_TASKS."""
    addresses = islice(task_addresses(interpreter), MAX_TASKS)
    return [Object(interpreter.heap, each) for each in addresses]


def task_addresses(interpreter: Interpreter) -> Iterator[int]:
    """Before 3.14 finished tasks are among them. A corrupt ring may never end."""
    module = interpreter.module("asyncio.tasks")
    registry = module.attr("_scheduled_tasks") or module.attr("_all_tasks")
    threads = interpreter.states if module and interpreter.layout.minor >= 14 else ()
    rings = (_created_by(interpreter, thread.state) for thread in threads)
    return chain(_referents(registry.attr("data")), chain.from_iterable(rings))


def _referents(references: Object) -> Iterator[int]:
    """Of a set of weak references, which may be too long for `Object.items`."""
    if not references.is_a("set"):
        return
    heap, head = references.heap, references.heap.layout.head
    size, table = min(references.word(2) + 1, _MAX_SET), references.word(3)
    for start in range(0, size, _SET_CHUNK):
        entries = heap.words(table + 16 * start, 2 * min(_SET_CHUNK, size - start))
        for key, key_hash in zip(entries[::2], entries[1::2], strict=True):
            if key and key_hash != (1 << 64) - 1:
                yield heap.word(key + head)


def _created_by(interpreter: Interpreter, state: int) -> Iterator[int]:
    """From 3.14 tasks written in C are in a doubly linked ring, whose head is in a thread state."""
    heap = interpreter.heap
    for index, node in enumerate(heap.words(state, _THREAD_STATE_WORDS)):
        head = state + 8 * index
        if node in (0, head) or heap.word(node + 8) != head:
            continue
        offsets = range(0, _MAX_TASK_SIZE, 8)
        offset = next((n for n in offsets if Object(heap, node - n).is_a(TASK)), None)
        if offset is None:
            continue
        while node not in (0, head):
            yield node - offset
            node = heap.word(node)
        return


def task_fields(task: Object) -> list[Object]:
    """A task is a private C struct, so take every word that is an object."""
    words = min((task.type.size - task.heap.layout.head) // 8, 24)
    return list(filter(None, map(task.field, range(words))))


def coroutine_field(task: Object) -> int | None:
    """It moves from version to version, but stays between the awaited future and the name."""
    for index in range(8, 22) if task.is_a(TASK) else ():
        if task.field(index + 2).is_a("Context", "_contextvars.Context") and task.field(
            index + 1
        ).is_a("str", "int"):
            return index
    return None


def task_name(task: Object, coroutine_at: int) -> str:
    """From 3.12 a default name is only a number until somebody asks for it."""
    name = task.field(coroutine_at + 1)
    return name.as_str() or f"Task-{name.as_int() or 0}"


def loop_of(future: Object) -> Object:
    return future.field(_LOOP)


def callbacks_of(future: Object) -> list[Object]:
    """Empty once the future is done. While a task awaits it, one of them wakes that task."""
    if not future.is_a(FUTURE):
        return []
    pairs = (each.items()[:1] for each in future.field(_CALLBACKS).items()[:8])
    return list(filter(None, (future.field(_FIRST_CALLBACK), *chain.from_iterable(pairs))))


def failure_of(task: Object) -> tuple[Object, Object] | None:
    """The exception that ended a task, and its traceback."""
    exception = task.field(_EXCEPTION)
    if not exception.is_a("BaseException"):
        return None
    kept = task.field(_EXCEPTION + 1)
    return exception, kept if kept.is_a("traceback") else exceptions.traceback_of(exception)


def is_unnoticed(task: Object) -> bool:
    """Whether nobody has asked a failed task for its exception: the flag that follows its state."""
    state = next((n for n in range(7, 14) if task.word(n) & 0xFFFFFFFF == _FINISHED), None)
    bit = 48 if task.heap.layout.minor >= 14 else 32
    return state is not None and bool(task.word(state) >> bit & 1)
