"""pytest-xdist: the controller polls for the reports of its workers.

Checked against pytest-xdist 3.9.0 with execnet 2.1.2.
"""

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.cpython.queues import changes_to
from futextrace.waits.python.libraries.versions import is_known
from futextrace.waits.python.processes import owner_of_pid
from futextrace.waits.python.waiter import Waiter, any_of

_GATEWAY = "execnet/gateway_base"


def decode(waiter: Waiter) -> Wait | None:
    caller = waiter.caller
    if caller is None:
        return None
    if caller.is_in("xdist/dsession", "loop_once") and waiter.condition and _is_known(waiter):
        return _reports(waiter, caller.local("self"))
    if caller.is_in("xdist/remote", "get") and waiter.condition and _is_known(waiter):
        if not all(map(_awaits_message, _receivers(waiter).values())):
            return None  # its next tests are on their way in
        return waiter.wait("executor-idle", "work", waiter.condition, "a test to run")
    if _awaits_message(waiter.thread) and _is_known(waiter):
        return waiter.refine(kind="executor-idle", nature="work", label="a message from execnet")
    return None


def _is_known(waiter: Waiter) -> bool:
    return is_known(waiter, "xdist", (3, 0), 3)


def _awaits_message(thread: PythonThread) -> bool:
    frames = thread.frames
    reads = len(frames) > 1 and frames[1].is_in(_GATEWAY, "from_io")
    return reads and not frames[1].local("header")


def _receivers(waiter: Waiter) -> dict[int, PythonThread]:
    threads = waiter.interpreter.threads.items()
    return {tid: thread for tid, thread in threads if thread.find(_GATEWAY, "_thread_receiver")}


def _reports(waiter: Waiter, session: Object) -> Wait | None:
    gateways = [node.attr("gateway") for node in session.attr("_active_nodes").items()]
    pids = [gateway.attr("_io", "popen", "pid").as_int() for gateway in gateways]
    workers = [owner_of_pid(waiter, pid) for pid in sorted(filter(None, pids))]
    version = changes_to(session.attr("queue", "queue"))
    # A worker that is reached by ssh or through a socket is out of sight.
    local = all(gateway.attr("spec", "popen") for gateway in gateways) and all(pids)
    if version is None or not local or not any(worker.pid for worker in workers):
        return None
    receivers = (Owner(waiter.sample.process.pid, tid) for tid in _receivers(waiter))
    return waiter.wait(
        "xdist-report",
        "result",
        session,
        "a report from its pytest-xdist workers",
        owners=any_of([*workers, *receivers]),
        needs_all=False,
        timeout=None,
        version=version,
        restless=True,
    )
