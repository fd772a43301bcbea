"""Resolves a path that a process chose, so that it cannot lead out of that process's root."""

import errno
import os
import stat
from collections.abc import Callable

LOOK_ONLY = os.O_PATH | os.O_CLOEXEC  # a real open can block on a FIFO or set off a device
_MAX_PATH_STEPS = 256


def find(root: int, path: str, on_link: Callable[[os.stat_result], None] = lambda _: None) -> int:
    """An O_PATH descriptor. The kernel would resolve absolute links from our root instead."""
    trail = [os.dup(root)]
    names = path.split("/")[::-1]

    def climb_to(depth: int) -> None:
        while len(trail) > depth:
            os.close(trail.pop())

    try:
        for _ in range(_MAX_PATH_STEPS):
            if not names:
                return trail.pop()
            name = names.pop()
            if name == "..":
                climb_to(max(1, len(trail) - 1))
            elif name not in ("", "."):
                trail.append(os.open(name, LOOK_ONLY | os.O_NOFOLLOW, dir_fd=trail[-1]))
                if stat.S_ISLNK((found := os.fstat(trail[-1])).st_mode):
                    on_link(found)
                    link = os.readlink("", dir_fd=trail[-1])
                    climb_to(1 if link.startswith("/") else len(trail) - 1)
                    names += link.split("/")[::-1]
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
    finally:
        climb_to(0)


def open_regular(handle: int) -> int:
    """A readable descriptor for what `find` found, if that is a regular file."""
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK)
