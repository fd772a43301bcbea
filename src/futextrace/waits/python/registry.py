"""Runs the decoders that look at Python frames."""

from collections.abc import Callable

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.waits.python import (
    conditions,
    event_loops,
    futures,
    imports,
    joins,
    locks,
    pools,
    processes,
    queues,
    rpc,
    semlocks,
)
from futextrace.waits.python.exits import is_exiting
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.strangers import files_in_reach
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.subject import Subject

# Whatever is built on something else comes before it: a future, then its condition, then the lock.
_DECODERS: tuple[Callable[[Waiter], Wait | None], ...] = (
    rpc.decode,
    futures.decode,
    pools.decode_result,
    pools.decode_helper,
    queues.decode,
    conditions.decode,
    joins.decode,
    imports.decode,
    semlocks.decode,
    locks.decode,
    locks.decode_buffered_file,
    pools.decode_pipe,
    processes.decode_sentinels,
    processes.decode_subprocess,
    event_loops.decode_idle,
)


def decode(subject: Subject) -> Wait | None:
    interpreter = interpreter_of(subject.scene)
    if interpreter is None:
        return None
    wait, facts = subject.wait, {}
    if thread := interpreter.threads.get(subject.tid):
        waiter = Waiter(subject, interpreter, thread)
        wait = next(filter(None, (each(waiter) for each in _DECODERS)), wait)
        if wait and (fds := files_in_reach(waiter, wait)) is not None:
            wait = replace(wait, files_in_reach=fds)
        if wait and event_loops.own_loop(waiter):
            facts["detail"] = "this call blocks the thread's event loop, and so all of its tasks"
    if wait and is_exiting(subject, interpreter):
        return replace(wait, facts=facts | wait.facts | {"at_exit": 1})
    return wait and replace(wait, facts=facts | wait.facts)
