"""A thread that the kernel keeps until a device or a file server answers.

The mount is found by comparing names with the mount table. Touching it could hang the reader too.
"""

import contextlib
import os
import re

from futextrace.model.state import Wait
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.state import Mount
from futextrace.waits.kernel.calls import wait_channel
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.sample import Sample, SampledThread

_FREEZERS = ("__refrigerator", "do_freezer_trap")
# Where a thread awaits a file server. Some of these sleeps are interruptible, and so in state S.
_SERVER_CHANNEL = re.compile(
    r"request_wait_answer|(__)?fuse_(get_req|simple_request|lock_inode)|rpc_wait|nfs4?_|ptlrpc_"
    r"|p9_client|ceph_mdsc|wait_for_response"
)
_SERVED = re.compile(r"fuse|nfs|lustre|gpfs|beegfs|ceph|cifs|smb|9p|virtiofs|wekafs|panfs|afs")
_BY_PATH = ("open", "stat", "lstat", "access", "readlink", "statfs", "execve", "chdir", "mkdir")
_BY_FOLDER_AND_PATH = (
    *("openat", "openat2", "newfstatat", "statx", "faccessat", "faccessat2", "readlinkat"),
    *("mkdirat", "unlinkat"),
)
_BY_DESCRIPTOR = (
    *("read", "readv", "pread64", "preadv2", "write", "writev", "pwrite64", "pwritev2"),
    *("fsync", "fdatasync", "fstat", "getdents64"),
)
_AT_FDCWD = -100
_PATH_LIMIT = 4096

Facts = dict[str, int | str]


def decode(thread: SampledThread) -> Wait | None:
    if thread.state not in "DS":
        return None
    # The freezer of cgroup v2 leaves a thread in state S, and outside any call.
    outside_calls = thread.call is not None and thread.call.name is None
    if thread.state == "S" and not outside_calls and not _awaits_server(thread):
        return None
    channel = wait_channel(thread)
    facts: Facts = {"wait_channel": channel} if channel else {}
    label = f"the kernel, in {channel}" if channel else "the kernel"
    if channel in _FREEZERS:
        facts["detail"] = "The thread is frozen, as in a paused container."
    else:
        with contextlib.suppress(OSError, UnreadableMemory, ValueError):
            facts |= _page_fault(thread.sample) if outside_calls else _file(thread)
    if "path" in facts:
        label = f"{facts['path']}{facts.get('mount', '')}"
    key = f"disk:{thread.sample.process.pid}:{thread.tid}"
    return Wait("disk", "disk", key, label, evidence="kernel", facts=facts)


def _awaits_server(thread: SampledThread) -> bool:
    names = (*_BY_PATH, *_BY_FOLDER_AND_PATH, *_BY_DESCRIPTOR)
    if thread.call is not None:
        on_a_stream = thread.call.name in _BY_DESCRIPTOR and (
            as_int(thread.call.args[0]) in thread.sample.files
        )
        if on_a_stream or thread.call.name not in names:
            return False
    return bool(_SERVER_CHANNEL.match(wait_channel(thread) or ""))


def _mounts(sample: Sample) -> list[Mount]:
    return sample.target.mounts(sample.process.live_tid)


def _file(thread: SampledThread) -> Facts:
    call, sample, tid = thread.call, thread.sample, thread.tid
    if call is None or call.name not in (*_BY_PATH, *_BY_FOLDER_AND_PATH, *_BY_DESCRIPTOR):
        return {}
    target, fd, name = sample.target, as_int(call.args[0]), ""
    if call.name in _BY_PATH:
        fd, name = _AT_FDCWD, sample.process.memory.c_string(call.args[0], _PATH_LIMIT)
    elif call.name in _BY_FOLDER_AND_PATH and call.args[1]:
        name = sample.process.memory.c_string(call.args[1], _PATH_LIMIT)
    path = name
    if not name.startswith("/"):
        start = target.working_folder(tid) if fd == _AT_FDCWD else target.file_path(tid, fd)
        path = os.path.join(start, name)
    if not path.startswith("/"):  # a pipe or a socket, in state D for a moment
        return {}
    path, mounts = os.path.normpath(path), sample.once(_mounts)
    facts: Facts = {"path": path, "call": call.name or ""}
    if name or fd == _AT_FDCWD:
        within = (m for m in reversed(mounts) if f"{path}/".startswith(f"{m.point.rstrip('/')}/"))
        mount = max(within, key=lambda each: len(each.point), default=None)
    else:
        number = int(dict(target.file_info(tid, fd)).get("mnt_id", -1))
        mount = next((each for each in mounts if each.number == number), None)
    if mount and (
        _SERVED.match(mount.type) or not _SERVER_CHANNEL.match(wait_channel(thread) or "")
    ):
        facts["mount"] = f" on {_describe(mount)}"
    elif served := [_describe(each) for each in mounts if _SERVED.match(each.type)]:
        facts["detail"] = f"A symbolic link must lead to a file server: {_any_of(served)}."
    return facts


def _page_fault(sample: Sample) -> Facts:
    """The kernel does not show the address, so any mapping of a served file may be the one."""
    served = {mount.device: mount for mount in sample.once(_mounts) if _SERVED.match(mount.type)}
    files = {m.path: served[m.device] for m in sample.process.mappings if m.device in served}
    if len(files) == 1:
        ((path, mount),) = files.items()
        where = f" on {_describe(mount)}"
        detail = "Of the files that the process maps, only this one is on a file server."
        return {"path": path, "call": "what may be a page fault", "mount": where, "detail": detail}
    mounts = [_describe(mount) for mount in dict.fromkeys(files.values())]
    return (
        {"detail": f"If it is a page fault: files are mapped from {_any_of(mounts)}."}
        if files
        else {}
    )


def _describe(mount: Mount) -> str:
    return f"the {mount.type} mount {mount.point} from {mount.source}"


def _any_of(mounts: list[str]) -> str:
    return ", or ".join(mounts[:3]) + (f", or {len(mounts) - 3} more" if len(mounts) > 3 else "")
