"""The bounded connection pools of urllib3 (so requests and botocore), httpx and SQLAlchemy.

Checked against urllib3 1.26.20 and 2.8.1, httpcore 1.0.9, and SQLAlchemy 1.4.54 and 2.1.10.
"""

from futextrace.model.state import Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python import reach
from futextrace.waits.python.libraries.versions import is_known
from futextrace.waits.python.waiter import Waiter


def decode(waiter: Waiter) -> Wait | None:
    caller = waiter.caller if waiter.condition else None
    if caller is None:
        return None
    if caller.is_in("urllib3/connectionpool", "_get_conn"):
        pool = caller.local("self")
        slots, host = pool.attr("pool"), pool.attr("host").as_str()
        if host and is_known(waiter, "urllib3", (1, 26), 2):
            return _wait(
                waiter, slots, slots.attr("maxsize").as_int(), f"urllib3's pool for {host}"
            )
    elif caller.is_in("httpcore/_synchronization", "wait"):
        frames = waiter.thread.frames[len(waiter.library_frames) + 1 :][:2]
        queued = len(frames) == 2 and frames[0].is_in(
            "_sync/connection_pool", "wait_for_connection"
        )
        if queued and is_known(waiter, "httpcore", (1, 0), 1):
            pool = frames[1].local("self")
            return _wait(waiter, pool, pool.attr("_max_connections").as_int(), "httpx's pool")
    elif frame := waiter.thread.find("pool/impl", "_do_get"):
        pool = frame.local("self")
        queue = pool.attr("_pool")
        parts = queue.attr("maxsize").as_int(), pool.attr("_max_overflow").as_int()
        if queue.attr("not_empty") == waiter.condition and is_known(
            waiter, "sqlalchemy", (1, 4), 2
        ):
            size = None if None in parts else sum(filter(None, parts))
            return _wait(waiter, pool, size, "SQLAlchemy's pool")
    return None


def _wait(waiter: Waiter, pool: Object, slots: int | None, name: str) -> Wait | None:
    """A response or a connection keeps its pool, so whoever can give one back can reach that."""
    if slots is None:
        return None
    facts = {"detail": f"every connection of the pool is taken; it has {slots}"}
    label = f"a free connection in {name}"
    return reach.ownerless(waiter, "connection-pool", "result", pool, label, facts=facts)
