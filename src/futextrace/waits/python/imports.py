"""The lock of a module that is being imported, and the import system's own lock."""

from futextrace.model.state import Owner, Wait
from futextrace.waits.python.locks import held_by
from futextrace.waits.python.waiter import Waiter

_IMPORTLIB = "importlib/_bootstrap"
_TAKE_GLOBAL_LOCK = ("__enter__", "_get_module_lock", "cb")


def decode(waiter: Waiter) -> Wait | None:
    if waiter.futex is None or not waiter.library_frames:
        return None
    top = waiter.library_frames[0]
    lock = top.local("self")
    if top.is_in(_IMPORTLIB, "acquire") and lock.attr("wakeup") == waiter.primitive:
        ident = lock.attr("owner").as_int()
        label = f"the import of module {lock.attr('name').as_str()}"
        held = held_by(waiter, ident) if ident else {}
        return waiter.wait("import-lock", "lock", lock, label, **held)
    if not top.is_in(_IMPORTLIB, *_TAKE_GLOBAL_LOCK) or waiter.primitive:
        return None
    # The finders run under it, in a `with` block.
    owners = tuple(
        Owner(waiter.sample.process.pid, tid)
        for tid, thread in waiter.interpreter.threads.items()
        if any(manager.is_a("_ImportLockContext") for _, manager in thread.context_managers)
    )
    module = waiter.interpreter.module("_imp")
    return waiter.wait("import-lock", "lock", module, "the global import lock", owners=owners[:1])
