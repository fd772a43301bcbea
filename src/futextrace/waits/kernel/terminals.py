"""A pseudo-terminal whose other side is with an ancestor that only waits for its child."""

from msgspec.structs import replace

from futextrace.model.state import Owner, Wait
from futextrace.tracee.target import Target
from futextrace.waits.kernel import streams
from futextrace.waits.sample import SampledThread

_ANCESTORS = 4
_DESCRIPTORS = 64


def decode(thread: SampledThread) -> Wait | None:
    """Any other terminal may have a person at it, and stays an idle wait."""
    wait, sample = streams.decode(thread), thread.sample
    if wait is None or wait.kind != "terminal":
        return wait
    path = sample.files[wait.files[0].fd].path
    # A password prompt opens /dev/tty, which stands for the terminal that the process has.
    own = {
        f.path
        for f in sample.files.values()
        if (f.path or "")[9:].isdigit() and f.kind == "terminal"
    }
    if path == "/dev/tty" and len(own) == 1:
        (path,) = own
    if not path or not path.startswith("/dev/pts/"):
        return wait
    try:
        keeper = _keeper(sample.target, sample.process.pid, path.removeprefix("/dev/pts/"))
    except OSError:
        return wait
    if keeper is None:
        return wait
    wants = "an answer on" if wait.files[0].direction == "read" else "room in"
    detail = f"Only process {keeper} has the other side of {path}, and it is not attending to it."
    return replace(
        wait,
        kind="prompt",
        nature="result",
        label=f"{wants} terminal {path}",
        owners=(Owner(keeper),),
        files=(),
        facts={"detail": detail},
    )


def _keeper(target: Target, pid: int, index: str) -> int | None:
    for _ in range(_ANCESTORS):
        if not (pid := target.stat(pid).parent):
            return None
        if any(target.wait_channel(pid, tid) != "do_wait" for tid in target.tids(pid)):
            return None
        for fd in range(_DESCRIPTORS):
            if _is_master(target, pid, fd, index):
                files = target.recent_open_files() or target.find_open_files()
                sharers = files.get(target.file_inode(pid, fd), [])
                pids = {other for other, n in sharers if _is_master(target, other, n, index)}
                return pid if pids == {pid} else None
    return None


def _is_master(target: Target, pid: int, fd: int, index: str) -> bool:
    try:
        is_multiplexer = target.file_path(pid, fd).endswith("/ptmx")
        return is_multiplexer and ("tty-index", index) in target.file_info(pid, fd)
    except OSError:
        return False
