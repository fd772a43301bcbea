"""Freezes processes of a test in a cgroup of their own, as `docker pause` does."""

import contextlib
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.jobs import wait_until

FREEZERS = {
    "cgroup": ("freezer.state", "FROZEN", "THAWED"),
    "cgroup2": ("cgroup.freeze", "1", "0"),
}


@contextlib.contextmanager
def freezer(file_system, processes):
    """Gives a function that freezes or thaws a new cgroup above theirs. They are killed after."""
    control, *words = FREEZERS[file_system]
    mounts = [
        mount.mountpoint
        for mount in psutil.disk_partitions(all=True)
        if mount.fstype == file_system and (file_system == "cgroup2" or "freezer" in mount.opts)
    ]
    if not mounts:
        pytest.skip(f"no {file_system} freezer is mounted")
    outer = Path(mounts[0], f"futextrace-test-{uuid.uuid4().hex}")
    inner = outer / "job"
    try:
        inner.mkdir(parents=True)
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")

    def freeze(frozen):
        (outer / control).write_text(words[not frozen])

    def removed():
        for pid in map(int, (inner / "cgroup.procs").read_text().split()):
            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).kill()
        with contextlib.suppress(OSError):
            inner.rmdir()
        return not inner.exists()

    try:
        try:
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    (inner / "cgroup.procs").write_text(str(process.pid))
            freeze(False)
        except OSError as error:
            pytest.skip(f"cannot use the freezer: {error}")
        yield freeze
    finally:
        with contextlib.suppress(OSError):
            freeze(False)
        wait_until(removed, "the cgroup to be empty")
        outer.rmdir()
