"""How this machine's distribution installs what futextrace can use."""

import contextlib
from typing import Literal

Need = Literal["BCC", "libdw"]

_DNF = ("dnf install", {"BCC": "python3-bcc", "libdw": "elfutils-libs"})
# By the ID or ID_LIKE of os-release.
_FAMILIES = {
    "debian": ("apt install", {"BCC": "python3-bpfcc", "libdw": "libdw1"}),
    "fedora": _DNF,
    "rhel": _DNF,
    "suse": ("zypper install", {"BCC": "python3-bcc", "libdw": "libdw1"}),
    "arch": ("pacman -S", {"BCC": "python-bcc", "libdw": "libelf"}),
}


def install_advice(need: Need) -> str:
    """The start of a sentence, to which the caller adds other ways."""
    import platform  # only when something is missing

    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in (release["ID"], *release.get("ID_LIKE", "").split()):
            if name in _FAMILIES:
                command, packages = _FAMILIES[name]
                return f"Run `sudo {command} {packages[need]}`"
    return f"Install your distribution's package of {need}"
