"""Waits for Dask's futures, and what its workers run. Checked against distributed 2026.11."""

import hashlib
import re
import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from futextrace.model.state import Claim, ClusterTasks, Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import Sample, SampledThread

# The blocking calls, each with its variable that holds the futures.
_CALLS = {"result": "self", "exception": "self", "gather": "futures", "wait": "fs"}
_VERSION = re.compile(r"20\d\d\.")
_NAMED_AFTER_FUNCTION = re.compile(r"(\w+)-[0-9a-f-]{32,36}")  # other keys may be the user's data
_MAX_KEYS = 64
_MAX_OBJECTS = 2048


def _is_present(sample: Sample) -> bool:
    interpreter = interpreter_of(sample)
    package = interpreter.module("distributed") if interpreter else None
    return package is not None and bool(_VERSION.match(package.attr("__version__").as_str() or ""))


def _cluster(address: str) -> str:
    """A client and a worker may know the scheduler's host by different names."""
    return f"dask:{address.rpartition(':')[2]}"


def _key(cluster: str, key: Object) -> str:
    parts = [each.as_str() or each.as_number() for each in key.items() or [key]]
    return f"{cluster}:{hashlib.blake2s(ascii(parts).encode(), digest_size=8).hexdigest()}"


def _futures(collection: Object) -> tuple[list[Object], bool]:
    """Those in nested lists, tuples, sets and dicts, and whether that is all of them."""
    futures, pending, complete = [], [collection], True
    for each in pending:
        if each.is_a("Future"):
            futures.append(each)
        elif each.length() is not None:
            members = [*each.items(), *(value for _, value in each.entries())]
            complete = complete and len(pending) + len(members) <= _MAX_OBJECTS
            pending += members[: _MAX_OBJECTS - len(pending)]
        elif each.type.is_python:  # such as a persisted array
            complete = False
    return futures, complete


def decode(os_thread: SampledThread) -> Wait | None:
    interpreter = interpreter_of(os_thread.sample)
    thread = interpreter.threads.get(os_thread.tid) if interpreter else None
    if interpreter is None or thread is None or os_thread.wait is None:
        return None
    waiter = Waiter(os_thread, interpreter, thread)
    caller = next(iter(thread.frames[len(waiter.library_frames) :]), None)
    if caller is None or not caller.code.module.endswith(("/utils", "/threadpoolexecutor")):
        return None
    if caller.is_in("distributed/threadpoolexecutor", "_worker") and waiter.condition:
        return replace(os_thread.wait, kind="executor-idle", nature="work", label="a Dask task")
    if caller.is_in("distributed/utils", "wait", "sync") and waiter.condition:
        return _result(waiter)
    return None


def _result(waiter: Waiter) -> Wait | None:
    sync = waiter.thread.find("distributed/utils", "sync")
    call = waiter.thread.find("distributed/client", *_CALLS)
    if sync is None or call is None:
        return None
    futures, complete = _futures(call.local(_CALLS[call.code.function]))
    unfinished = [f for f in futures if f.attr("_state", "status").as_str() in ("pending", "lost")]
    client = unfinished[0].attr("_client") if unfinished else waiter.nothing
    address = client.attr("scheduler", "addr").as_str()
    if not address:  # with none unfinished, it is fetching the results
        return None
    cluster = _cluster(address)
    keys = sorted({_key(cluster, future.attr("key")) for future in unfinished})
    label = f"results of {len(keys)}{'' if complete else ' or more'} Dask tasks"
    if len(keys) == 1 and complete:
        name = _NAMED_AFTER_FUNCTION.fullmatch(unfinished[0].attr("key").as_str() or "")
        label = f"the result of Dask task {name[1]}" if name else "the result of a Dask task"
    known = tuple(keys) if complete and len(keys) <= _MAX_KEYS else ()
    return waiter.wait(
        "dask-result",
        "result",
        sync.local("e"),
        label,
        needs_all=False,
        timeout=sync.local("timeout").as_number(),
        version=zlib.crc32("".join(keys).encode()),
        restless=True,  # it wakes every ten seconds, for Ctrl-C
        cluster_tasks=ClusterTasks(cluster, known),
    )


def _instances(kind: Object) -> list[Object]:
    found = (reference.unwrap() for reference in kind.attr("_instances", "data").items())
    return [each for each in found if each.attr("_status", "_name_").as_str() != "closed"]


def read_claims(sample: Sample) -> Iterator[Claim]:
    interpreter = interpreter_of(sample)
    if interpreter is None:
        return
    for scheduler in _instances(interpreter.module("distributed.scheduler").attr("Scheduler")):
        roster = ClusterTasks(_cluster(scheduler.attr("_address").as_str() or "")).roster
        yield from (Claim(roster, False) for _ in scheduler.attr("workers").entries())
    for worker in _instances(interpreter.module("distributed.worker").attr("Worker")):
        address = worker.attr("scheduler", "addr").as_str()
        state = worker.attr("state")
        slots, executing = state.attr("nthreads").as_int(), state.attr("executing").items()
        if not address or slots is None:
            continue
        cluster, running = _cluster(address), set()
        yield Claim(ClusterTasks(cluster).roster, True)
        for ident, key in worker.attr("active_threads").entries():
            if tid := interpreter.tid_of_ident(ident.as_int() or 0):
                running.add(_key(cluster, key))
                yield Claim(_key(cluster, key), True, tid)
                yield Claim(cluster, True, tid)
        # A task that has seceded is not counted as executing. A coroutine is, and has no thread.
        in_threads = sum(_key(cluster, task.attr("key")) in running for task in executing)
        if in_threads < slots:
            yield Claim(cluster, False)


RUNTIME = Runtime("Dask", Level.INTERPRETER, (decode,), _is_present, read_claims)
