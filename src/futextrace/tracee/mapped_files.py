"""Opens a process's files as it sees them: in its container, and even after they are deleted.

The process chooses these paths, so only regular files under its own root are ever opened.
"""

import contextlib
import errno
import os

from futextrace.tracee.images import PAGE, first_page
from futextrace.tracee.process import Process
from futextrace.tracee.root_paths import LOOK_ONLY, find, open_regular
from futextrace.tracee.state import Mapping


def open_mapped(process: Process, mapping: Mapping) -> int:
    """A descriptor, which the caller closes, on the very file that is mapped. Raises OSError."""
    base = f"/proc/{process.live_tid}"
    with contextlib.suppress(OSError):  # only for root
        link = f"{base}/map_files/{mapping.start:x}-{mapping.end:x}"
        return _open_if_mapped(os.open(link, LOOK_ONLY), process, mapping)
    with contextlib.suppress(OSError):
        return _open_if_mapped(_find(process, path_in_root(process, mapping)), process, mapping)
    return _open_if_mapped(os.open(f"{base}/exe", LOOK_ONLY), process, mapping)


def open_in_root(process: Process, path: str) -> int:
    """Open a regular file by the path that the process would use. Raises OSError."""
    handle = _find(process, path)
    try:
        return open_regular(handle)
    finally:
        os.close(handle)


def path_in_root(process: Process, mapping: Mapping) -> str:
    """After a plain chroot, /proc gives paths from our root instead of the process's."""
    root = os.readlink(f"/proc/{process.live_tid}/root").rstrip("/")
    return mapping.path[len(root) :] if mapping.path.startswith(f"{root}/") else mapping.path


def _open_if_mapped(handle: int, process: Process, mapping: Mapping) -> int:
    """Takes over `handle`."""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, handle)
        found = os.fstat(handle)
        device = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}"
        if (device, found.st_ino) == (mapping.device, mapping.inode):
            return open_regular(handle)
        # On overlayfs and btrfs, stat and /proc name different devices for one file.
        if device != mapping.device and (found.st_ino == mapping.inode or _is_at(handle, mapping)):
            fd = open_regular(handle)
            cleanup.callback(os.close, fd)
            if os.pread(fd, PAGE, 0).ljust(PAGE, b"\0") == first_page(process, mapping)[1]:
                return os.dup(fd)
    raise OSError(errno.ESTALE, "deleted or replaced since it was mapped", mapping.path)


def _is_at(handle: int, mapping: Mapping) -> bool:
    suffix = " (deleted)" if mapping.deleted else ""
    return os.readlink(f"/proc/self/fd/{handle}") == mapping.path + suffix


def _find(process: Process, path: str) -> int:
    root = os.open(f"/proc/{process.live_tid}/root", LOOK_ONLY)
    try:
        return find(root, path)
    finally:
        os.close(root)
