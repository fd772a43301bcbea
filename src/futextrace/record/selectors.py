"""Turns what the user called the job into processes."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field

from futextrace.model.errors import FutextraceError, UsageError
from futextrace.record import naming
from futextrace.tracee import procfs

Rule = Callable[[int], bool]

_KINDS = ("cgroup:", "slurm:", "pbs:", "lsf:")


@dataclass
class Selection:
    pids: set[int] = field(default_factory=set)
    rules: list[Rule] = field(default_factory=list)  # these also admit processes that come later


def select(specs: Iterable[str], excluded: Set[int]) -> Selection:
    """Raises if any of `specs` matches nothing. Only a pid can name an `excluded` process."""
    selection = Selection()
    candidates = [
        pid
        for pid, stat in procfs.read_all_stats().items()
        if pid not in excluded and not stat.kernel_thread and not naming.is_futextrace(pid)
    ]
    for spec in (part for given in specs for part in _split(given)):
        if re.fullmatch(r"-?[0-9]+", spec):
            selection.pids.add(_process_of(spec))
        elif spec.startswith(_KINDS):
            rule, remedy = _rule(spec)
            if not any(map(rule, candidates)):
                raise FutextraceError(f"No process on this host is in {spec}.", remedy)
            selection.rules.append(rule)
        else:
            selection.pids.update(_named(spec, candidates))
    return selection


def check(specs: Iterable[str]) -> None:
    """Refuse what could match nothing on any host."""
    for spec in (part for given in specs for part in _split(given)):
        if spec.startswith(_KINDS):
            _rule(spec)


def _split(spec: str) -> list[str]:
    # A cgroup's path can hold commas: /sys/fs/cgroup/cpu,cpuacct.
    parts = [spec] if spec.startswith("cgroup:") else [part.strip() for part in spec.split(",")]
    if not any(parts):
        raise UsageError("-p is empty.", "Give a pid, a name, cgroup:PATH or slurm:JOBID.")
    return [part for part in parts if part]


def _process_of(number: str) -> int:
    try:
        pid = procfs.read_status(int(number), int(number)).pid  # a thread's id names its process
        stat = procfs.read_stat(pid)
    except PermissionError:
        raise FutextraceError(f"/proc hides process {number} from you.", "Use sudo.") from None
    except (OSError, ValueError):
        raise FutextraceError(
            f"There is no process {number}.", "Use the pid that `ps` shows here, or a name."
        ) from None
    if stat.kernel_thread:
        raise FutextraceError(f"{pid} is a kernel thread.", "Name a user process.")
    return pid


def _named(name: str, candidates: list[int]) -> list[int]:
    names = {pid: naming.names_of(pid) for pid in candidates}
    if found := [pid for pid in candidates if name in names[pid]]:
        return found
    known = sorted({each for found_names in names.values() for each in found_names})
    short = [each for each in known if "/" not in each]
    wanted = os.path.basename(name) or name
    near = [each for each in short if wanted.lower() in each.lower()][:3]
    near += difflib.get_close_matches(wanted, short, n=3)
    remedy = f"Did you mean: {', '.join(dict.fromkeys(near))}?" if near else "Try its pid."
    raise FutextraceError(f"No process is named {name!r}.", remedy)


def _rule(spec: str) -> tuple[Rule, str]:
    kind, _, value = spec.partition(":")
    if kind == "cgroup":
        if not value:
            raise UsageError("cgroup: needs a path.", "/proc/PID/cgroup shows a process's.")
        prefix = _path_in_hierarchy(value).rstrip("/") + "/"
        return (
            lambda pid: any(f"{path}/".startswith(prefix) for path in _cgroups_of(pid)),
            "/proc/PID/cgroup shows a process's cgroup.",
        )
    scheduler, form, is_member = {
        "slurm": ("a Slurm", r"[0-9]+", _in_slurm_job),
        "pbs": ("a PBS", r"[0-9]+(\[[0-9]*\])?(\.[\w.-]+)?", _in_pbs_job),
        "lsf": ("an LSF", r"[0-9]+(\[[0-9]+\])?", _in_lsf_job),
    }[kind]
    if not re.fullmatch(form, value):
        raise UsageError(
            f"{spec!r} is not {scheduler} job.", f"Give its number, as in {kind}:4711."
        )
    return (
        lambda pid: is_member(pid, value),
        "Run this on one of the job's nodes, as its user or with sudo.",
    )


def _path_in_hierarchy(path: str) -> str:
    """A folder under /sys/fs/cgroup, as /proc/PID/cgroup would name it."""
    path = os.path.normpath("/" + path.lstrip("/"))
    real = os.path.realpath(path)
    for line in procfs.read_text("/proc/self/mountinfo").splitlines():
        root, mount_point = line.split()[3:5]
        if " - cgroup" in line and f"{real}/".startswith(f"{mount_point}/"):
            return root.rstrip("/") + real.removeprefix(mount_point)
    return path


def _cgroups_of(pid: int) -> list[str]:
    try:
        lines = procfs.read_text(f"/proc/{pid}/cgroup").splitlines()
    except OSError:
        return []
    return [line.split(":", 2)[-1] for line in lines]


def _in_slurm_job(pid: int, job: str) -> bool:
    if any("slurm" in path and f"job_{job}" in path.split("/") for path in _cgroups_of(pid)):
        return "slurmstepd" not in naming.names_of(pid)
    # Slurm does not use cgroups at every site, nor name them by job in every version.
    return f"SLURM_JOB_ID={job}".encode() in naming.environment_of(pid)


def _in_pbs_job(pid: int, job: str) -> bool:
    """Ids are like 4711.server, or 4711[3].server in an array. qstat cuts the server's name."""
    number, _, server = job.replace("[]", "").partition(".")
    tasks = "" if "[" in number else r"(\[[0-9]+\])?"
    rest = rf"\.{re.escape(server)}.*" if server else r"(\..*)?"
    # A daemon or a rank that ssh started may be in the job's cgroup without its variables.
    folders = (f for path in _cgroups_of(pid) if "/pbs" in path for f in path.split("/")[2:])
    ids = (_variable(pid, "PBS_JOBID"), *folders)
    return any(re.fullmatch(re.escape(number) + tasks + rest, each) for each in ids)


def _in_lsf_job(pid: int, job: str) -> bool:
    number, _, index = job.removesuffix("]").partition("[")
    in_job = _variable(pid, "LSB_JOBID") == number
    return in_job and (not index or _variable(pid, "LSB_JOBINDEX") == index)


def _variable(pid: int, name: str) -> str:
    start = f"{name}=".encode()
    values = (each[len(start) :] for each in naming.environment_of(pid) if each.startswith(start))
    return next(values, b"").decode(errors="replace")
