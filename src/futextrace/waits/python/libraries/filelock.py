"""filelock, which tries a lock without blocking and sleeps between tries.

Checked against filelock 3.16.1 and 4.7.0.
"""

from msgspec.structs import replace

from futextrace.model.state import Wait
from futextrace.tracee.cpython.frames import PythonFrame
from futextrace.waits.kernel import file_locks
from futextrace.waits.python import polled_files
from futextrace.waits.python.libraries.versions import is_known
from futextrace.waits.python.waiter import Waiter, version_of


def decode(waiter: Waiter) -> Wait | None:
    frame = waiter.caller
    if frame is None or frame.code.function not in ("acquire", "_poll_until_acquired"):
        return None
    lock, path = frame.local("self"), frame.local("lock_filename").as_str()
    if not (path and lock.is_a("BaseFileLock") and waiter.sleeps_in(frame)):
        return None
    timeout, began = _limits(frame)
    if timeout is None or began is None or not is_known(waiter, "filelock", (3, 0), 4):
        return None
    if lock.is_a("UnixFileLock"):
        inode = waiter.sample.target.path_inode(waiter.os_thread.tid, path)
        wait = file_locks.polled(waiter.sample, path, inode, file_locks.WHOLE_FILE)
    elif lock.is_a("SoftFileLock"):
        wait = polled_files.wait_for_path(waiter, path)
    else:
        return None
    version = version_of(began, wait.owners)
    return replace(wait, timeout=timeout if timeout >= 0 else None, version=version)


def _limits(frame: PythonFrame) -> tuple[float | None, float | None]:
    """The call's timeout, and when it began."""
    if len(fields := frame.local("wait").items()) == 5:  # an AcquireWait
        return fields[2].as_number(), fields[4].as_number()
    return frame.local("timeout").as_number(), frame.local("start_time").as_number()
