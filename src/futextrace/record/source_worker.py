"""The process that reads a job's source files, with the job's rights. See sources.py.

It imports little, and nothing once it has changed its user, who may not be able to read it.
"""

import ctypes
import errno
import json
import os
import sys

from futextrace.tracee.root_paths import LOOK_ONLY, find, open_regular

MAX_FILE = 4 << 20
_MAX_LINE = 1024  # bytes
_CONTEXT = 3  # lines on either side
_CAPABILITY_VERSION = 0x20080522


def _become(uid: int, gid: int, groups: list[int], capabilities: int) -> None:
    capset = ctypes.CDLL(None).capset
    if sorted(os.getgroups()) != sorted(groups):
        os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    # A container's root has fewer rights than ours. Effective, permitted and inheritable, twice.
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    for kept in (capabilities, 0):
        if capset(header, (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0)) == 0:
            return
    raise PermissionError(errno.EPERM, "cannot drop capabilities")


def _read(root: int, path: str, began: float, binary: str | None) -> bytes:
    def check_age(found: os.stat_result) -> None:
        if found.st_ctime > began:  # unlike the modification time, it cannot be set back
            raise OSError(errno.ESTALE, "changed since the process began")

    with open(open_regular(find(root, path, check_age)), "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 in /proc, whose files can block
        data = file.read(size) if size <= MAX_FILE else b""
        check_age(found := os.fstat(file.fileno()))
    if binary and found.st_mtime > os.fstat(find(root, binary)).st_mtime:
        raise OSError(errno.ESTALE, "changed since it was compiled")
    return b"" if b"\0" in data else data


def _answer(value: object) -> None:
    sys.stdout.write(json.dumps(value) + "\n")
    sys.stdout.flush()


def main() -> None:
    """Say that it has started, then answer each place with a line of JSON. Bytes are Latin-1."""
    tid, rights, places = json.load(sys.stdin)
    _answer("started")
    root = os.open(f"/proc/{tid}/root", LOOK_ONLY)
    _become(*rights)
    for path, line, began, binary in places:
        try:
            lines = _read(root, path, began, binary).splitlines()
        except (OSError, ValueError):
            lines = []
        first = max(1, line - _CONTEXT)
        parts = (lines[:2], lines[first - 1 : line + _CONTEXT])  # the head names the encoding
        texts = [[each[:_MAX_LINE].decode("latin-1") for each in part] for part in parts]
        _answer([first, *texts] if 0 < line <= len(lines) else None)
