"""Ray's `get` and `wait`, and what its workers are running. Checked against Ray 2.61.

An object's id starts with that of the task that makes it, which ends with that of the task's actor.
"""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from futextrace.model.state import Claim, ClusterTasks, Wait
from futextrace.tracee.cpython.interpreter import Interpreter, PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.libc.callers import beyond_glibc
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.runtime import Level, Runtime, has_library
from futextrace.waits.sample import Sample, SampledThread

_CLUSTER = "ray"
_LIBRARY = re.compile(r"_raylet\.")
_WORKER = "_private/worker"
_DAEMON = re.compile(
    r".*/ray/(dashboard/(dashboard|agent)|autoscaler/(_private|v2)/monitor"
    r"|_private/(log_monitor|runtime_env/agent/main))\.py"
)
# Only this store's wait shows that a task has not finished. Plasma's may be a transfer.
_UNFINISHED = "ray::core::GetRequest::Wait"
_RUNS_TASK = re.compile(r"__pyx_f_3ray_7_raylet_(execute_task|task_execution_handler)")
_OBJECT_ID, _TASK_ID, _ACTOR_ID = 28, 24, 16  # in bytes
_NO_ACTOR = b"\xff" * 12  # the rest is the job's id
_ID_WORD = 2  # after Cython's table of methods, and the id's hash
_LOOP_THREAD = "AsyncIO Thread: "
_NEVER = 10**6  # what `wait` turns no timeout into
_MAX_KEYS = 64
_MAX_FRAME_WORDS = 2048
_MAX_REFERENCES = 1000


def _is_present(sample: Sample) -> bool:
    interpreter = interpreter_of(sample) if has_library(sample, _LIBRARY) else None
    version = interpreter and interpreter.module("ray").attr("__version__").as_str()
    return bool(version and version.startswith("2."))


def _id(found: Object, type_name: str, size: int) -> bytes | None:
    """None unless the object is just as large as this id makes it."""
    start = found.heap.layout.head + 8 * _ID_WORD
    if not found.is_a(f"ray._raylet.{type_name}", f"ray.{type_name}"):
        return None
    if type_name != "ObjectRef" and found.type.size != start + size:
        return None
    return found.heap.read(found.address + start, size)


def _key(reference: Object) -> str | None:
    # A generator's next item comes from the task that its own reference names.
    object_id = _id(reference.attr("_generator_ref") or reference, "ObjectRef", _OBJECT_ID)
    if object_id is None or not int.from_bytes(object_id[_TASK_ID:], "little"):  # counts from 1
        return None
    task = object_id[:_TASK_ID]
    actor = task[-_ACTOR_ID:]
    return f"ray:task:{task.hex()}" if actor.startswith(_NO_ACTOR) else f"ray:actor:{actor.hex()}"


def decode(os_thread: SampledThread) -> Wait | None:
    interpreter, below = interpreter_of(os_thread.sample), os_thread.wait
    thread = interpreter.threads.get(os_thread.tid) if interpreter else None
    if below is None or thread is None or not thread.frames:
        return None
    innermost = thread.frames[0]
    if below.kind == "poll" and innermost.is_in(_WORKER, "main_loop"):
        return replace(below, nature="work", label="a task from Ray")
    if below.kind in ("poll", "sleep") and _DAEMON.fullmatch(thread.frames[-1].code.file):
        return replace(below, nature="work", label="work for Ray's own services")
    if not any(each.frame.function == _UNFINISHED for each in beyond_glibc(os_thread)[:7]):
        return None
    if not innermost.is_in(_WORKER, "get_objects", "wait"):
        return None
    references = (innermost.local("object_refs") or innermost.local("ray_waitables")).items()
    found = [key for key in map(_key, references[: _MAX_KEYS + 1]) if key]
    if not found or len(found) < len(references[: _MAX_KEYS + 1]):
        return None
    keys = tuple(dict.fromkeys(found)) if len(references) <= _MAX_KEYS else ()
    ids = (_id(each, "ObjectRef", _OBJECT_ID) or b"" for each in references[:_MAX_KEYS])
    version = zlib.crc32(b"".join(ids))
    timeout = innermost.local("timeout").as_number()
    noun = "actor call" if all(key.startswith("ray:actor:") for key in found) else "task"
    count = len(references)
    return Wait(
        "ray-result",
        "result",
        f"ray:{os_thread.sample.process.pid}:{version:x}",
        f"the result of a Ray {noun}" if count == 1 else f"results of {count} Ray {noun}s",
        needs_all=False,
        timeout=timeout if timeout is not None and 0 <= timeout < _NEVER else None,
        version=version,
        restless=True,  # it wakes each second to look for signals
        cluster_tasks=ClusterTasks(_CLUSTER, keys),
    )


def read_claims(sample: Sample) -> Iterator[Claim]:
    interpreter = interpreter_of(sample)
    main = interpreter.threads.get(sample.process.pid) if interpreter else None
    loop = main.find(_WORKER, "main_loop") if main else None
    if interpreter is None or main is None or loop is None:
        return
    if main.frames[0] is loop:  # an actor with threads or coroutines runs its calls elsewhere
        for tid, thread in interpreter.threads.items():
            if _may_run_calls(thread):
                yield Claim(_CLUSTER, True, tid)
        return
    yield Claim(_CLUSTER, True, main.tid)
    for actor, _ in loop.local("self").attr("actors").entries():
        if actor_id := _id(actor, "ActorID", _ACTOR_ID):
            yield Claim(f"ray:actor:{actor_id.hex()}", True, main.tid)
    if task_id := _running_task(sample, interpreter):
        yield Claim(f"ray:task:{task_id.hex()}", True, main.tid)


def _may_run_calls(thread: PythonThread) -> bool:
    """An async actor's loop may have calls in hand while it sleeps."""
    started = thread.find("threading", "_bootstrap_inner")
    name = started.local("self").attr("_name").as_str() if started else None
    in_call = thread.find("_private/function_manager", "actor_method_executor")
    return in_call is not None or (name or "").startswith(_LOOP_THREAD)


def _running_task(sample: Sample, interpreter: Interpreter) -> bytes | None:
    """Its id is a variable of a Cython function, and so lies in that function's native frame."""
    main = next((each for each in sample.threads if each.tid == sample.process.pid), None)
    heap, words = interpreter.heap, set[int]()
    for frame, caller in pairwise(main.native if main else ()):
        if frame.sp and caller.sp and _RUNS_TASK.match(frame.frame.function):
            words.update(heap.words(frame.sp, min((caller.sp - frame.sp) // 8, _MAX_FRAME_WORDS)))
    found = (Object(heap, word) for word in words if sample.process.mapping_at(word))
    # A stale slot may point to the freed id of an earlier task.
    alive = (each for each in found if 0 < each.references < _MAX_REFERENCES)
    ids = set(filter(None, (_id(each, "TaskID", _TASK_ID) for each in alive)))
    return ids.pop() if len(ids) == 1 else None


RUNTIME = Runtime("Ray", Level.INTERPRETER, (decode,), _is_present, read_claims)
