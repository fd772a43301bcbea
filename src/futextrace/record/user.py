"""The person behind sudo."""

import os
import pwd

from msgspec import Struct


class User(Struct, frozen=True):
    uid: int
    gid: int
    groups: tuple[int, ...]
    name: str | None = None
    home: str | None = None

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)

    def environment(self, inherited: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Undo what sudo set for root. What it removed is gone, unless it was told to keep it."""
        environment = {key: value for key, value in inherited.items() if key[:5] != b"SUDO_"}
        if self.name:
            environment[b"USER"] = environment[b"LOGNAME"] = os.fsencode(self.name)
        if self.home and inherited.get(b"HOME", b"/root") == os.fsencode(pwd.getpwuid(0).pw_dir):
            environment[b"HOME"] = os.fsencode(self.home)
        return environment


def invoking_user() -> User | None:
    """Who ran sudo, if that is how this process came to be root."""
    try:
        uid, gid = int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
    except (KeyError, ValueError):
        return None
    if os.geteuid() != 0 or uid <= 0:
        return None
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return User(uid, gid, (gid,))
    return User(uid, gid, tuple(os.getgrouplist(entry.pw_name, gid)), entry.pw_name, entry.pw_dir)
