"""Which rank of a parallel job a process is, from what its launcher put in its environment.

Only the variables named here are looked at. Those that identify the launch are kept as a digest.
"""

import hashlib
import os
import re

from msgspec import Struct
from msgspec.structs import replace

from futextrace.model.ranks import RankState
from futextrace.tracee import procfs

_MAX_ENVIRONMENT = 1 << 21
_MAX_ANCESTORS = 16


class _Launcher(Struct, frozen=True):
    rank: str
    size: str
    local_size: str
    launch: tuple[str, ...]  # equal in all the ranks of one launch, on every node


# Innermost first: srun starts mpirun's daemons, and either may start torchrun.
_LAUNCHERS = (
    # Not MASTER_ADDR: nodes may know the master by different names.
    _Launcher("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", ("MASTER_PORT", "TORCHELASTIC_RUN_ID")),
    _Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        ("PMIX_NAMESPACE",),
    ),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ("PMI_JOBID",)),
    # Not SLURM_NTASKS: a batch script has that and SLURM_PROCID, but is no rank.
    _Launcher(
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_STEP_TASKS_PER_NODE",
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    ),
)
_VARIABLES = {
    name.encode() for by in _LAUNCHERS for name in (by.rank, by.size, by.local_size, *by.launch)
}

# Programs that inherit a rank's variables only to start it.
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}
_WRAPPERS = {
    *("futextrace", "torchrun", "torch.distributed.run", "torch.distributed.launch"),
    *("deepspeed", "accelerate", "mpirun", "mpiexec", "orted", "prted", "hydra_pmi_proxy"),
    *("srun", "time", "timeout", "unshare", "nsenter", "sudo", "runuser", "uv", "strace", "nsys"),
}
_COMMUNICATES = re.compile(r"lib(mpi|nccl|torch_cpu|gloo)[^/]*$")


def read_rank(pid: int) -> tuple[int | None, int | None]:
    """The rank and the world size; None for a rank's wrappers and helpers, which inherit both."""
    state = read_rank_state(pid)
    return (state.rank, state.size) if state and state.role == "rank" else (None, None)


def read_rank_state(pid: int) -> RankState | None:
    """What the process was given or has inherited, and which of the two. Never raises."""
    given = _read_given(pid)
    if given is None:
        return None
    if _is_wrapper(pid):
        return replace(given, role="wrapper")
    return replace(given, role="helper") if _is_helper(pid, given) else given


def is_launched(pid: int) -> bool:
    """Whether a launcher of parallel jobs started it, or something above it."""
    return _read_given(pid) is not None


def _read_given(pid: int) -> RankState | None:
    return rank_in(_read_fields(f"/proc/{pid}/environ", _MAX_ENVIRONMENT))


def rank_in(environment: list[bytes]) -> RankState | None:
    entries = (entry.partition(b"=") for entry in environment)
    variables = {name.decode(): value for name, _, value in entries if name in _VARIABLES}
    for by in _LAUNCHERS:
        rank, size, local = (_number(variables.get(n)) for n in (by.rank, by.size, by.local_size))
        if rank is not None and size is not None and rank < size:
            identity = repr((by.rank, size, [variables.get(name) for name in by.launch]))
            return RankState(hashlib.sha256(identity.encode()).hexdigest()[:12], rank, size, local)
    return None


def _is_helper(pid: int, given: RankState) -> bool:
    """Whether a rank started it for its own ends, as it does a DataLoader's workers."""
    try:
        stat = procfs.read_stat(pid)
        if stat.forked:  # a launcher's variables arrive only by exec
            return True
        for _ in range(_MAX_ANCESTORS):
            if _read_given(stat.parent) != given:
                break
            if not _is_wrapper(stat.parent) and _communicates(stat.parent):
                return True
            stat = procfs.read_stat(stat.parent)
    except OSError:
        pass
    return False


def _read_fields(path: str, limit: int) -> list[bytes]:
    try:
        with open(path, "rb") as file:
            return file.read(limit).split(b"\0")
    except OSError:
        return []


def _number(text: bytes | None) -> int | None:
    return int(text) if text and text.isdigit() and len(text) <= 8 else None


def _is_wrapper(pid: int) -> bool:
    arguments = [os.fsdecode(a) for a in _read_fields(f"/proc/{pid}/cmdline", 4096)]
    names = [os.path.basename(a) for a in arguments if not a.startswith("-")]
    if not names:
        return False
    program = names[1] if names[0].startswith("python") and len(names) > 1 else names[0]
    # A recorder inside a rank has workers, which run with no site packages or name their module.
    ours = arguments[1:3] == ["-I", "-S"] or any("futextrace.record." in a for a in arguments)
    return ours or program in _SHELLS or program in _WRAPPERS


def _communicates(pid: int) -> bool:
    return any(_COMMUNICATES.search(m.path) for m in procfs.read_mappings(pid, pid))
