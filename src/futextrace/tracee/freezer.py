"""Whether a cgroup's freezer has paused a process, as `docker pause` and job schedulers do."""

from functools import cache, lru_cache
from pathlib import PurePosixPath

from futextrace.tracee import procfs


def is_frozen(pid: int, tid: int) -> bool:
    """True from the request on, though some threads may take a while to stop."""
    return any_frozen(cgroups_of(pid, tid))


def cgroups_of(pid: int, tid: int) -> str:
    return _read(f"/proc/{pid}/task/{tid}/cgroup")


def any_frozen(cgroups: str) -> bool:
    for line in cgroups.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if "freezer" in controllers.split(","):
            for folders in _lineages("cgroup", path):
                if _read(f"{folders[0]}/freezer.state").startswith(("FROZEN", "FREEZING")):
                    return True
        elif not controllers:
            for folders in _lineages("cgroup2", path):
                # The first shows a finished freeze, even by an ancestor that is out of sight.
                if "frozen 1" in _read(f"{folders[0]}/cgroup.events") or any(
                    _read(f"{folder}/cgroup.freeze").startswith("1") for folder in folders
                ):
                    return True
    return False


@lru_cache(maxsize=256)
def _lineages(file_system: str, path: str) -> list[list[str]]:
    """For each mount that shows the cgroup: its folder, then its ancestors'."""
    cgroup, found = PurePosixPath(path), []
    for root, mount_point in _mounts(file_system):
        if cgroup.is_relative_to(root) and ".." not in (below := cgroup.relative_to(root)).parts:
            found.append([str(mount_point / each) for each in (below, *below.parents)])
    return found


@cache
def _mounts(file_system: str) -> list[tuple[str, PurePosixPath]]:
    mounts = []
    for line in _read("/proc/self/mountinfo").splitlines():
        place, _, source = line.partition(" - ")
        kind, _, options = source.partition(" ")
        if kind == file_system and (kind == "cgroup2" or "freezer" in options):
            root, mount_point = place.split(" ")[3:5]
            mounts.append((root, PurePosixPath(mount_point)))
    return mounts


def _read(path: str) -> str:
    try:
        return procfs.read_text(path)
    except OSError:
        return ""
