"""Thread.join, and the interpreter's own wait for non-daemon threads."""

from futextrace.model.state import Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python.waiter import Waiter


def decode(waiter: Waiter) -> Wait | None:
    if waiter.futex is None or not waiter.library_frames:
        return None
    top = waiter.library_frames[0]
    if top.is_in("threading", "join", "_wait_for_tstate_lock"):
        return wait_for(waiter, top.local("self"))
    if not top.is_in("threading", "_shutdown"):
        return None
    active = top.globals.get("_active")
    # A thread that was not started by `threading` is never joined, whatever its object says.
    threads = [each for _, each in active.entries() if not each.is_a("_DummyThread", "_MainThread")]
    joined = [
        waiter.owner_of_thread(each) for each in threads if not each.attr("_daemonic").as_int()
    ]
    owners = tuple(each for each in joined if each.pid and each != waiter.itself)
    return waiter.wait(
        "thread-join", "end", active, "the end of every non-daemon thread", owners=owners
    )


def wait_for(waiter: Waiter, thread: Object) -> Wait:
    owner = waiter.owner_of_thread(thread)
    label = f'the end of thread "{thread.attr("_name").as_str()}"'
    facts = {} if owner.pid else {"gone": "the thread ended without telling the interpreter"}
    return waiter.wait("thread-join", "end", thread, label, owners=(owner,), facts=facts)
