"""What each kind of wait is like. The analysis tests these traits, and never a kind's spelling."""

from msgspec import Struct

from futextrace.model.state import Wait


class Traits(Struct, frozen=True):
    python: bool = False  # on a Python object, which only Python code can use
    interruptible: bool = False  # a signal handler can end it; glibc's locks are waited for again
    backpressure: bool = False  # for room: the normal state of a producer that is ahead
    scoped: bool = False  # released by its holder's scope or not at all, so rarely leaked
    timer: bool = False  # with a timeout, it is a usual way to sleep
    parks: bool = False  # a usual way for a service's main thread to wait for Ctrl-C
    fetch: bool = False  # for the next item of a queue
    handshake: bool = False  # two threads that each wait on one are waiting for each other
    future: bool = False
    shared_pipe: bool = False  # every user has both ends, and none waits for its end
    child: bool = False  # for a child process, as launchers and shells wait
    gil: bool = False
    relays: bool = False  # a task's wait for another actor, which is owed only if the task is
    bounded: bool = False  # for one of a fixed number, which any of their holders can give back
    turn: bool = False  # a task that is ready, for its event loop
    searched: bool = False  # its reachers and strangers come from native stacks, a weak sign
    queued: bool = False  # for a task that no thread has started; its owners are only one pool
    numbered: bool = False  # its version changes with each call, so a mere wake-up is no progress


_PLAIN = Traits()
_SCOPED = Traits(scoped=True)
_ANONYMOUS = Traits(scoped=True, searched=True)
_PYTHON = Traits(python=True, interruptible=True)
_KINDS = {
    "asyncio-child": Traits(relays=True),
    "asyncio-executor": Traits(relays=True),
    "asyncio-future": Traits(future=True),
    "asyncio-join": Traits(relays=True),
    "asyncio-pool": Traits(bounded=True),
    "asyncio-queue-put": Traits(backpressure=True),
    "asyncio-semaphore": Traits(bounded=True),
    "asyncio-turn": Traits(turn=True),
    "child": Traits(interruptible=True, child=True),
    "connection-pool": _PYTHON,
    "condvar": Traits(timer=True),
    "dask-result": _PYTHON,
    "file-lock": Traits(interruptible=True),
    "futex": Traits(timer=True),
    "gil": Traits(gil=True),
    "joblib-result": _PYTHON,
    "libc-lock": _SCOPED,
    "loader-batch": _PYTHON,
    "lock-file": Traits(interruptible=True),
    "mp-lock": _PYTHON,
    "mp-pool-result": Traits(python=True, interruptible=True, numbered=True),
    "mp-queue-get": Traits(python=True, interruptible=True, fetch=True, shared_pipe=True),
    "mp-queue-put": Traits(python=True, interruptible=True, backpressure=True, shared_pipe=True),
    "once": _SCOPED,
    "openmp-lock": Traits(scoped=True, searched=True),
    "pipe-write": Traits(backpressure=True),
    "py-barrier": _PYTHON,
    "py-condition": Traits(python=True, interruptible=True, timer=True),
    "py-event": Traits(python=True, interruptible=True, timer=True, parks=True, handshake=True),
    "py-future": Traits(python=True, interruptible=True, future=True),
    "py-lock": _PYTHON,
    "py-queue-get": Traits(python=True, interruptible=True, fetch=True),
    "py-queue-join": _PYTHON,
    "py-queue-put": Traits(python=True, interruptible=True, backpressure=True),
    "py-rlock": _PYTHON,
    "py-semaphore": Traits(python=True, interruptible=True, handshake=True),
    "ray-result": _PYTHON,
    "rust-condvar": Traits(timer=True),
    "rust-mutex": _ANONYMOUS,
    "rust-park": Traits(timer=True),
    "rust-receive": Traits(fetch=True),
    "rust-send": Traits(backpressure=True),
    "rwlock-read": _ANONYMOUS,
    "rwlock-write": _ANONYMOUS,
    "semaphore": Traits(interruptible=True, timer=True, handshake=True),
    "socket-write": Traits(backpressure=True),
    "spinlock": _SCOPED,
    "sqlite-lock": _PLAIN,  # no Python handler runs until the call returns
    "static-guard": _SCOPED,
    "std-atomic": Traits(timer=True),
    "std-future": Traits(future=True),
    "xdist-report": _PYTHON,
    "std-latch": Traits(future=True),
    "std-pool-task": Traits(future=True, searched=True, queued=True),
    "zmq-send": Traits(backpressure=True),
}


def traits(wait: Wait) -> Traits:
    return _KINDS.get(wait.kind, _PLAIN)


def is_private(wait: Wait) -> bool:
    """Whether it is on memory that only its own process can touch."""
    return wait.key.startswith("mem:")


def is_shared(wait: Wait) -> bool:
    return wait.key.startswith("shared:")


def is_particular(wait: Wait) -> bool:
    """Whether it is for something in particular, rather than for whatever comes."""
    return wait.nature in ("lock", "end", "result", "device", "ranks")
