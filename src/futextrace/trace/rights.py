"""Touches files with another user's rights."""

import contextlib
import ctypes
import os
import pwd
from collections.abc import Iterator

from futextrace.model.errors import TraceError

_INVALID_ID = ctypes.c_uint(0xFFFFFFFF)  # changes nothing, so the call returns the present id


@contextlib.contextmanager
def file_rights_of(owner: tuple[int, int] | None) -> Iterator[None]:
    """Check this thread's file access as `owner` (uid, gid), whose files new ones become.

    Creating as root and then handing over would fail where NFS squashes root, and would let the
    user aim root at a folder that is closed to them.
    """
    if owner is None or owner[0] == os.geteuid():
        yield
        return
    uid, gid = owner
    libc = ctypes.CDLL(None)
    refusal = TraceError(
        f"Cannot act as user {uid} to write the file.", "Run as that user, or with CAP_SETUID."
    )
    with contextlib.ExitStack() as undo:
        groups = os.getgroups()
        try:
            os.setgroups(_groups_of(uid, gid))
        except OSError as error:
            raise refusal from error
        undo.callback(os.setgroups, groups)
        for change, wanted in (libc.setfsgid, gid), (libc.setfsuid, uid):
            change.restype = ctypes.c_uint
            undo.callback(change, ctypes.c_uint(change(ctypes.c_uint(wanted))))
            if change(_INVALID_ID) != wanted:  # these calls report no errors
                raise refusal
        yield


def _groups_of(uid: int, gid: int) -> list[int]:
    try:
        return os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    except KeyError:
        return [gid]
