"""What to do about each mechanism."""

from collections.abc import Sequence

from futextrace.analysis.actors import Thread
from futextrace.analysis.facts import OutOfSight
from futextrace.analysis.graph import Link
from futextrace.analysis.job import Job
from futextrace.analysis.traits import traits
from futextrace.model.plumbing import own_frame

_QUEUE_CONSUMER = (
    "Find out why the consumer ended (look for its traceback), pass its failure on to the "
    "producers, and give put() a timeout."
)
_ROBUST = (
    "Release it on every path (a scope guard, a cancellation handler). If a holder can be "
    "killed, use a robust mutex or a file lock, which the kernel releases."
)
_RESEND = (
    "ZeroMQ reconnects, but neither resends a request nor reports its loss: wait with a timeout "
    "(RCVTIMEO or poll), then send it again on a new socket. Find out why the peer left."
)
OFF_THE_LOOP = (
    "Never block the event loop's own thread: await an asynchronous form of this call, or run it "
    "with `await asyncio.to_thread(...)`."
)
FOR_UNKNOWN_HOLDER = (
    "Find out which of the candidates holds it: a thread that takes it again, or to write after "
    "reading, waits for itself. Release it on every path and before waiting for other threads, "
    "and take locks in the same order everywhere."
)
_ABANDONED = {
    "mutex": _ROBUST,
    "rwlock-write": "A holder that dies never releases an rwlock. " + _ROBUST,
    "rwlock-read": "A holder that dies never releases an rwlock. " + _ROBUST,
    "py-lock": "Take the lock with `with`, so that an exception or an early return releases it.",
    "py-rlock": "Take the lock with `with`, so that an exception or an early return releases it.",
    "mp-lock": "A process that is killed or terminated never releases a multiprocessing lock: "
    "acquire it with a timeout, or use a file lock, which the kernel releases.",
    "mp-pool-result": "multiprocessing.Pool loses the task of a worker that dies: use "
    "ProcessPoolExecutor, which notices, or get(timeout).",
    "connection-pool": "Give each connection back on every path (`with`), and before asking for "
    "another: a streamed response keeps one until it is read or closed. Give the pool a timeout.",
    "loader-batch": "A batch that cannot be pickled or put in shared memory is dropped: look for "
    "a traceback from the worker, check the room in /dev/shm, and give the DataLoader a timeout.",
    "lock-file": "A lock file outlives a holder that is killed. If nobody is at work under it, "
    "remove it; a lock by flock() is released by the kernel.",
    "sqlite-lock": "Another connection, in this process or out of sight, has a transaction or a "
    "cursor open: commit, roll back or close it on every path.",
    "file-lock": "Look for the holder on the other hosts that mount this file system, or in this "
    "process's other threads, and release the lock on every path.",
    "py-future": "Make whoever takes the task set a result or an exception on every path.",
    "std-future": "Set the promise on every path: catch exceptions and call set_exception(), or "
    "let the promise be destroyed so that get() throws.",
    "py-queue-put": _QUEUE_CONSUMER,
    "mp-queue-put": "Find out why the consumers left. If what is queued may be dropped, call "
    "cancel_join_thread() before the producer ends.",
    "py-queue-join": "Call task_done() in a `finally`, and check that the consumers are alive.",
    "py-queue-get": "Have the producer send a sentinel in a `finally`, or give get() a timeout.",
    "mp-queue-get": "Have the producer send a sentinel in a `finally`, or give get() a timeout "
    "and check that the producer is alive.",
    "pipe-write": "Nobody reads this pipe. Drain it before waiting for the writer to end.",
    "pipe-read": "Close the reader's own copy of the write end, so that it sees the end of the "
    "pipe when the writer goes.",
    "barrier": "Make every party reach the barrier on every path, and check its count.",
    "py-barrier": "Call abort() when a party fails, or give the barrier a timeout.",
    "semaphore": "Post it on every path, errors included: a producer that ends must say so.",
    "condvar": "Set the condition and notify on every path, errors and shutdown included.",
    "fifo-open": "Opening a FIFO waits until its other end is opened. Check that the other program "
    "started and uses the same path, or open it with O_NONBLOCK.",
    "std-latch": "Count it down on every path, errors included, and check its initial count.",
    "std-atomic": "Follow every change of the value with notify_one() or notify_all(), and make "
    "that change on every path.",
    "rust-mutex": "Look for a guard that is kept too long, stored or leaked (mem::forget).",
    "rust-receive": "A receiver waits for as long as any Sender is alive: drop every clone, the "
    "original included, before reading to the end.",
    "rust-send": "Nobody empties this bounded channel: receive before joining the sender.",
    "ray-result": "`ray status` shows whether it needs resources that no node has free. An actor "
    "keeps its CPUs and GPUs for as long as it lives, idle or not.",
    "dask-result": "Check that some worker meets the task's `workers=` and `resources=`, and is "
    "not paused for lack of memory.",
    "rpc": "With wait_for_ready a call waits for ever for a server that is down: give it a "
    "timeout, and find out why nothing listens there.",
    "zmq-poll": _RESEND,
    "zmq-receive": _RESEND,
    "zmq-linger": "Set LINGER to 0, or to a limit, on each socket before closing it: by default "
    "term() waits for ever to send to a peer that is not there.",
    "gil": "A thread ended without releasing the GIL: pair PyGILState_Ensure with its Release.",
}
_FORKED = {
    "openmp-team": "GNU OpenMP's threads do not survive a fork. {instead}, fork before the first "
    "parallel region, or set OMP_NUM_THREADS=1.",
    "blas-pool": "The BLAS library's threads do not survive a fork. {instead}, or set "
    "OPENBLAS_NUM_THREADS=1.",
    "rust-pool": "A Rust library's thread pool does not survive a fork. {instead}, or do not use "
    "the library in the parent before the fork.",
    "libc-lock": "After a fork in a threaded program call only exec or _exit (not exit), or "
    "use posix_spawn.",
}
_SELF = {
    "signal handler": "Take no locks in a signal handler (printf, logging and malloc all do): "
    "set a flag or write to a pipe, and do the work outside it.",
    "finaliser": "Take no locks in __del__ or a weakref callback, which can run at any "
    "allocation: queue the work (queue.SimpleQueue is safe there), or use an RLock.",
}
_HELD_IN_CYCLE = {
    "loader-lock": "Do not wait for other threads in a library's constructors or destructors, "
    "which run under the loader's lock: stop them before dlclose.",
    "import-lock": "Do not wait for threads while a module is being imported: move that work "
    'into a function, or under `if __name__ == "__main__"`.',
    "static-guard": "Do not wait, in a static's initialiser, for anything that uses that static.",
    "once": "Do not wait, in a once-function, for anything that calls it again.",
}


def recording(job: Job, hint: str) -> str:
    """A hint to record, unless the probes were there already."""
    probed = any(source.started and source.started.backend == "ebpf" for source in job.observed)
    return "" if probed else hint


def for_lost_wakeup(worker: Thread, *, proven: bool) -> str:
    loop = "`cv.wait_for(predicate)`" if worker.runs_python else "`cv.wait(lock, predicate)`"
    if proven:
        return (
            "Change and test the condition under the condition variable's own mutex, and wait in "
            f"a loop on it ({loop}), so that a notify that comes first is not lost."
        )
    return (
        f"Check that the worker tests its queue under the mutex before it sleeps ({loop}), and "
        "that it sets a result or an exception on every path."
    )


def _is_cxx(links: Sequence[Link]) -> bool:
    processes = (link.waiter.process for link in links)
    has_runtime = any("c++." in path for process in processes for path in process.info.libraries)
    return has_runtime and not any(link.waiter.runs_python for link in links)


def _in(thread: Thread) -> str:
    frame = own_frame(thread.stack)
    return f" in {frame.function.rpartition('<locals>.')[2]}" if frame else ""


def _release_gil(holder: Thread) -> str:
    return (
        f"Release the GIL around the blocking call{_in(holder)} (Cython: `with nogil`; C: "
        "Py_BEGIN_ALLOW_THREADS; pybind11: gil_scoped_release; ctypes: CDLL, not PyDLL)."
    )


def for_lock_cycle(cycle: Sequence[Link]) -> str:
    """The first link is the holder's own wait, and the last is a wait for its lock."""
    first, held = cycle[0], cycle[-1].wait
    if held.kind == "gil":
        return _release_gil(first.waiter)
    for link in cycle:
        if special := _HELD_IN_CYCLE.get(link.wait.kind):
            return special
    if held.kind == "sqlite-lock":
        return (
            f"Commit or roll back, and finish or close every cursor{_in(first.waiter)}, before "
            "waiting for anything that uses the database: an open transaction never releases it."
        )
    if len(cycle) == 1 and held.kind == "asyncio-lock":
        return "asyncio's locks are not re-entrant: release it before awaiting code that takes it."
    if len(cycle) == 1:
        return _SELF.get(
            str(held.facts.get("reentered")),
            "Release the lock before calling code that takes it again, or use a recursive lock.",
        )
    if any(frame.file and "/logging/" in frame.file for k in cycle for frame in k.waiter.stack):
        return (
            "Take no other lock while a log record is emitted (in __str__, a filter or emit()): "
            "build the message first, or log through a QueueHandler."
        )
    if all(link.wait.nature == "lock" for link in cycle):
        together = "or take them together (std::scoped_lock), " if _is_cxx(cycle) else ""
        return (
            "Take these locks in the same order everywhere, "
            f"{together}or release one before taking the next."
        )
    blocked = next(link for link in cycle if link.wait.nature != "lock")
    return f"Release the lock before waiting for {blocked.wait.label}{_in(blocked.waiter)}."


def for_retaken(link: Link) -> str:
    how = "If it still holds the lock here, release it before taking it again"
    if link.wait.kind == "rwlock-write":
        how = "A read lock cannot be upgraded. If it still holds one here, release that first"
    elif link.wait.kind == "rwlock-read":
        how += ": a second read waits behind any writer that has queued since the first"
    elif link.wait.kind == "openmp-lock":
        how += ": all `critical` sections that have no name share one lock"
    if any("lock_contended" in f.function or "RwLock" in f.function for f in link.waiter.stack):
        return f"{how}. A guard made in the head of a `match` or `if let` lives to its end."
    return f"{how}."


def for_cycle(cycle: Sequence[Link]) -> str:
    kinds = {link.wait.kind for link in cycle}
    if "prompt" in kinds:
        return (
            "Read the terminal and answer the prompt while waiting for the child, or run the "
            "command so that it asks nothing."
        )
    if "std-pool-task" in kinds:
        return (
            "A pool's task must not wait for another task of that pool: run queued tasks while "
            "waiting, or use a separate pool. A larger pool only delays this."
        )
    if "ray-result" in kinds:
        return (
            "An actor runs one call at a time, so a call back to it queues behind the one that "
            "waits. Pass the value as an argument, return the ObjectRef without ray.get(), or "
            "make it an async actor that awaits."
        )
    if "dask-result" in kinds:
        return (
            "A task that waits for another must give up its thread first: submit and wait inside "
            "`with worker_client()`, or call secede()."
        )
    if "rpc" in kinds:
        return (
            "Every thread of the server's pool is calling that same server. Call the code "
            "directly, or send such calls to a separate pool; a larger pool only delays this."
        )
    if "py-future" in kinds:
        if any((f.file or "").endswith("/asyncio/base_events.py") for f in cycle[0].waiter.stack):
            return "Never block the event loop's own thread: `await asyncio.wrap_future(future)`."
        return "A pool's task must not wait for another task of that pool: use a separate executor."
    if "mp-queue-put" in kinds:
        return (
            "Empty a multiprocessing.Queue before joining the process that fills it. If a thread "
            "was meant to, find out why it ended."
        )
    if "pipe-write" in kinds:
        in_python = any(
            link.waiter.runs_python and link.wait.kind != "pipe-write" for link in cycle
        )
        how = "use communicate()" if in_python else "drain every pipe that it writes"
        return f"Read the pipe while waiting for its writer: {how}, or send that output to a file."
    if "mp-queue-get" in kinds:
        return "Send each consumer a sentinel before joining it, or give get() a timeout."
    if "pipe-read" in kinds and kinds <= {"pipe-read", "child", "poll"}:
        return "A reader waits for the end of its input: flush and close the write end first."
    if kinds == {"socket-write"}:
        return "Both ends send more than the buffers hold before they read: read while sending."
    if all(link.ends for link in cycle):
        return (
            "Each end expects the other to speak. Check framing: a send() that wrote part "
            "of a message (send in a loop), an unflushed buffer, or a wrong length."
        )
    return "Break the cycle: one of these threads must act before it waits, or wait with a timeout."


def for_abandoned(link: Link, at_exit: bool = False) -> str:
    wait, python = link.wait, link.waiter.process.info.python
    special = _ABANDONED.get(wait.kind)
    if wait.facts.get("lost") == "results":
        return (
            "That thread dies when a result or an exception cannot be unpickled, or a callback "
            "raises: look for its traceback. ProcessPoolExecutor reports such failures."
        )
    if at_exit and (
        special is None or traits(wait).fetch or traits(wait).timer or link.waiter.process.raised
    ):
        daemons = ", or make them daemon threads if they may be cut off" if python else ""
        return f"Tell background threads to stop, and wake them, before the program ends{daemons}."
    if traits(wait).fetch and wait.nature == "result":
        return (
            "A writer that dies midway leaves a message that can never be read. Pass large "
            "results through files or shared memory, and wait for results with a timeout."
        )
    if special is None and wait.nature == "lock":
        return _ROBUST
    return special or (
        "Find the thread that should have ended this wait, and make it do so on every path, "
        "errors included."
    )


def for_fork(link: Link) -> str:
    instead = "Use posix_spawn or exec after the fork"
    if link.waiter.process.info.python:
        instead = "Use the 'spawn' or 'forkserver' start method"
    general = (
        "A fork copies locks and pools but not the threads behind them. {instead}, fork before "
        "starting threads, or reset it in an at-fork hook."
    )
    return _FORKED.get(link.wait.kind, general).format(instead=instead)


def for_chain_end(end: Thread, own: Link | None, needed_by: Link | None, *, holds: bool) -> str:
    if needed_by and needed_by.wait.kind == "gil":
        return _release_gil(end)
    if holds:
        untimed = own and own.ends and own.wait.timeout is None
        timeout = ", and give that call a timeout" if untimed else ""
        scoped = needed_by is not None and traits(needed_by.wait).python
        leak = (
            ""
            if scoped
            else " If it is not meant to hold it here, a path returns without unlocking."
        )
        return f"Release the lock before the sleep, I/O or long work{_in(end)}{timeout}.{leak}"
    if own and own.wait.kind == "fifo-open":
        return for_abandoned(own)
    if own and own.wait.nature == "disk" and "path" in own.wait.facts:
        return (
            "Check that file system's server or device, and `dmesg`. A command that touches the "
            "mount (ls, df) may hang too."
        )
    if own and own.wait.nature == "disk":
        return "Check the storage or device behind it: `dmesg`, the NFS or Lustre server, the GPU."
    if own and own.ends and own.wait.timeout is None:
        remedy = "Give this call a timeout, and find out why the other end does not answer."
        unseen = " Run `futextrace why -o FILE` there too, and `report` on both files."
        return remedy + (unseen if isinstance(own.fact, OutOfSight) else "")
    if needed_by and needed_by.wait.facts.get("at_exit") and end.motion != "busy":
        return for_abandoned(needed_by, at_exit=True)
    if end.motion == "busy":
        return (
            "It is not blocked. If this should be quick, look for a loop that never ends, a "
            "spin-wait whose flag is never set, or work that grows with the input; "
            "`perf record -g` shows more."
        )
    if end.motion == "moving":
        return f"If this should be quick, find out what takes its time{_in(end)}."
    return f"If this should be quick, find out why it {'waits' if own else 'sleeps'}{_in(end)}."
