"""Root file systems that hold another user space and nothing of this machine's."""

import shlex

import pytest

from tests.support.installs import with_mounts
from tests.support.jobs import CACHE

GLIBC_ALONE = CACHE / "libcs/2.28"
# Each release's BCC with all that it depends on: its glibc, Python and LLVM.
DEBIAN = {11: CACHE / "bcc/bullseye", 13: CACHE / "bcc/trixie"}


def fetched(path):
    return path if path.exists() else pytest.skip(f"{path} is missing: run ./dev installs")


def inside(root, user_space, binds):
    """The start of a command that runs in `root`, a new folder. Of it only /tmp can be written.

    `binds` maps places in it to folders of this machine.
    """
    # conda-forge's glibc has its libraries in lib64; the rest of it is for compilers.
    names = ("lib64",) if user_space == GLIBC_ALONE else ("etc", "usr", "bin", "lib", "lib64")
    binds = dict(binds)
    for name in ("proc", "sys", "dev", "tmp"):
        (root / name).mkdir(parents=True)
    for name in names:
        if (fetched(user_space) / name).exists():
            binds[f"/{name}"] = user_space / name
        else:
            (root / name).symlink_to(f"usr/{name}")
    steps = []
    for place, source in binds.items():
        (root / place.lstrip("/")).mkdir(parents=True)
        steps.append(["mount", "--bind", "-o", "ro", source, f"{root}{place}"])
    steps += [["mount", "--rbind", f"/{name}", root / name] for name in ("proc", "sys", "dev")]
    script = "; ".join(shlex.join(map(str, step)) for step in steps)
    return (*with_mounts(script), "chroot", root)
