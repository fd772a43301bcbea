"""Runs the decoders that look at Python frames."""

from collections.abc import Callable

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.waits.asyncio import loops
from futextrace.waits.python import (
    conditions,
    futures,
    gil,
    imports,
    joins,
    locks,
    long_polls,
    polled_files,
    polling,
    pools,
    processes,
    queues,
    rpc,
    semlocks,
    steps,
)
from futextrace.waits.python.exits import is_exiting
from futextrace.waits.python.libraries import connection_pools, dataloader, filelock, joblib, xdist
from futextrace.waits.python.reach import files_in_reach, files_unchanged_since
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.sample import SampledThread

# Whatever is built on something else comes before it: a future, then its condition, then the lock.
_DECODERS: tuple[Callable[[Waiter], Wait | None], ...] = (
    rpc.decode,
    dataloader.decode,
    joblib.decode,
    xdist.decode,
    filelock.decode,
    connection_pools.decode,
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
    loops.decode_idle,
    long_polls.decode,
    polling.decode,
    polled_files.decode,
    polling.decode_bare_loop,
)


def decode(os_thread: SampledThread) -> Wait | None:
    interpreter = interpreter_of(os_thread.sample)
    if interpreter is None:
        return None
    os_thread.sample.once(files_unchanged_since)  # it counts rounds, so it must see each one
    wait = gil.decode(os_thread, interpreter)
    if thread := interpreter.threads.get(os_thread.tid):
        waiter = Waiter(os_thread, interpreter, thread)
        wait = wait or next(filter(None, (each(waiter) for each in _DECODERS)), os_thread.wait)
        wait = wait and _with_context(waiter, wait)
        on_timer = bool(wait and wait.timeout is not None and not (wait.files or wait.restless))
        os_thread.steps = steps.count(waiter, on_timer=on_timer)
    wait = wait or os_thread.wait
    if wait and is_exiting(os_thread, interpreter):
        return replace(wait, facts=wait.facts | {"at_exit": 1})
    return wait


def _with_context(waiter: Waiter, wait: Wait) -> Wait:
    if wait.kind != "gil" and loops.own_loop(waiter):
        detail = "this call blocks the thread's event loop, and so all of its tasks"
        wait = replace(wait, facts={"detail": detail, **wait.facts})
    if wait.kind == "gil" and not gil.is_stuck(waiter.os_thread):
        return wait  # it is computing, between two turns
    return replace(wait, files_in_reach=files_in_reach(waiter, wait))
