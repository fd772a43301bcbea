"""rayon's pool and tokio's runtime, whose threads do the work of polars and its like."""

import re

from futextrace.model.state import Owner, Wait
from futextrace.waits.gone import is_forked, lost_in_fork
from futextrace.waits.libc.pools import has_whole_stack
from futextrace.waits.rust.std import functions, rust_call
from futextrace.waits.sample import Sample, SampledThread

_SUBMITS = re.compile(r"rayon_core::(latch::LockLatch|registry::Registry>?::in_worker_cold)")
_SLEEPS = re.compile(r"rayon_core::sleep::Sleep>?::sleep")
_WORKER = re.compile(r"rayon_core::registry::(ThreadBuilder>?::run|main_loop|WorkerThread)")
_IN_A_JOB = re.compile(r"rayon_core::job::.*::execute")
_BLOCKS_ON = re.compile(r"tokio::runtime::park::")
_PACKAGE = re.compile(r".*-packages/(\w+)")
_DEPTH = 6  # frames from the system call to the pool's own code, at most


def decode(thread: SampledThread) -> Wait | None:
    call = rust_call(thread)
    if call is None or call.timeout is not None:
        return None
    sample, callers = thread.sample, functions(thread, 1, _DEPTH)
    key, pid = sample.process.memory_key(call.address), sample.process.pid
    if _BLOCKS_ON.search(callers) and len(sample.threads) == 1 and sample.once(is_forked):
        return _lost_pool(thread, key)
    # The pool's code must be what waits, and not a job that happens to be near it on the stack.
    nearest = next((line for line in callers.split("\n") if not _is_std(line)), "")
    sleeps = _SLEEPS.search(nearest)
    if sleeps and not _IN_A_JOB.search(functions(thread)):
        return Wait("rust-pool-idle", "work", key, "the next rayon job")
    if not sleeps and not _SUBMITS.search(nearest):
        return None
    workers = [other for other in sample.once(_workers) if other is not thread]
    if not workers:
        return _lost_pool(thread, key) if not sleeps and sample.once(is_forked) else None
    owners = tuple(Owner(pid, other.tid) for other in workers)
    name = "a job that another rayon thread took" if sleeps else "its job in rayon's thread pool"
    return Wait("rust-pool", "result", key, name, owners, needs_all=False, evidence="stack")


def _is_std(function: str) -> bool:
    return function.lstrip("<").startswith(("std::", "core::")) or "::" not in function


def _workers(sample: Sample) -> list[SampledThread]:
    """Those of every rayon pool, and the threads whose stacks cannot tell."""
    return [t for t in sample.threads if not has_whole_stack(t) or _WORKER.search(functions(t))]


def _lost_pool(thread: SampledThread, key: str) -> Wait:
    """Named after the Python package that was called, if one was."""
    caller = next((frame for frame in thread.stack if frame.python), None)
    package = _PACKAGE.match(caller.file or "") if caller else None
    name = f"the thread pool of {package[1] if package else thread.native[1].frame.module}"
    facts = lost_in_fork("the pool's threads")
    return Wait("rust-pool", "result", key, name, (Owner(),), evidence="stack", facts=facts)
