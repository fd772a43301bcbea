"""Which nodes to look at, and the command prefix that reaches each."""

import math
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError

from futextrace.model.errors import FutextraceError, UsageError

MOST_NODES = 4096  # each takes a local process
_SQUEUE_PATIENCE = 30.0
# A template may hand the name to a shell, and no command may take it for an option.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@/+-]{0,252}")
_EXAMPLE = "Give names and ranges, as in gpu[01-16],login2."

_SSH = ("ssh", "-T", "-oBatchMode=yes", "-oForwardAgent=no", "-oForwardX11=no", "--", "{node}")
# One step for each node, since a step that spans a dead node starts on none.
_SRUN = (
    *("--overlap", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--nodelist={node}"),
    *("--mpi=none", "--cpu-bind=none", "--job-name=futextrace", "--export=ALL", "--quiet"),
)


def nodes_of(text: str, selectors: Sequence[str]) -> list[str]:
    if text == "job":
        text = _nodes_of_slurm_job(_slurm_job(selectors, "--nodes job"))
    if _most_named(text) > MOST_NODES:
        raise _too_many()
    try:
        nodes = list(NodeSet(text))
    except (NodeSetException, GroupResolverError, GroupSourceError, ValueError) as error:
        raise UsageError(f"--nodes {text!r} is not a node set ({error}).", _EXAMPLE) from error
    if not nodes:
        raise UsageError(f"--nodes {text!r} names no node.", _EXAMPLE)
    if len(nodes) > MOST_NODES:
        raise _too_many()
    for node in nodes:
        if not _NAME.fullmatch(node):
            raise UsageError(f"{node!r} is not a node's name.", _EXAMPLE)
    return nodes


def folded(nodes: Sequence[str]) -> str:
    return str(NodeSet.fromlist(nodes))


def prefix_of(via: str | None, selectors: Sequence[str]) -> list[str]:
    """The words to put before a command, with "{node}" in some of them."""
    via = via or ("srun" if _slurm_jobs(selectors) and shutil.which("srun") else "ssh")
    if via == "ssh":
        words = list(_SSH)
    elif via == "srun":
        job = _slurm_job(selectors, "--via srun", os.environ.get("SLURM_JOB_ID"))
        words = ["srun", f"--jobid={job}", *_SRUN]
    else:
        try:
            words = shlex.split(via)
        except ValueError as error:
            raise UsageError(f"--via {via!r} cannot be split into words: {error}.") from error
        if not any("{node}" in word for word in words):
            raise UsageError(
                f"--via {via!r} has no {{node}}.",
                "Give srun, ssh, or a prefix such as 'kubectl exec -i {node} --'.",
            )
    if "{node}" not in words[0] and not shutil.which(words[0]):
        raise FutextraceError(f"There is no {words[0]} here.", "Choose another way with --via.")
    return words


def _too_many() -> UsageError:
    return UsageError(
        f"--nodes names more than {MOST_NODES:,} nodes.",
        "Run `why -o` on each through the job's launcher, and merge the traces with `report`.",
    )


def _most_named(text: str) -> int:
    """Counted from the ranges' ends, as a slip of the finger can take gigabytes to expand."""

    def size(ranges: str) -> int:
        parts = re.findall(r"([0-9]{1,99})(?:-([0-9]{1,99}))?(?:/([0-9]{1,99}))?", ranges)
        return sum((int(b or a) - int(a)) // max(1, int(step or 1)) + 1 for a, b, step in parts)

    patterns = re.findall(r"(?:[^\[\],!&^]|\[[^\[\]]*\])+", text)
    sizes = (math.prod(map(size, re.findall(r"\[([^\[\]]*)\]", each))) for each in patterns)
    return max(sizes, default=0)


def _slurm_jobs(selectors: Sequence[str]) -> set[str]:
    parts = (part.strip() for selector in selectors for part in selector.split(","))
    return {part.removeprefix("slurm:") for part in parts if part.startswith("slurm:")}


def _slurm_job(selectors: Sequence[str], needed_by: str, default: str | None = None) -> str:
    job, *others = _slurm_jobs(selectors) or [default or ""]
    if others or not re.fullmatch(r"[0-9]+", job):
        raise UsageError(f"{needed_by} needs one Slurm job.", "Name it, as in -p slurm:4711.")
    return job


def _nodes_of_slurm_job(job: str) -> str:
    remedy = "Check the number with squeue, or name the nodes with --nodes."
    command = ("squeue", "--noheader", f"--jobs={job}", "--format=%A %N")
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SQUEUE_PATIENCE
        )
    except OSError as error:
        raise FutextraceError(f"Cannot run squeue: {error.strerror}.", "Name the nodes.") from error
    except subprocess.TimeoutExpired as error:
        raise FutextraceError("squeue gives no answer.", "Name the nodes.") from error
    # The number of a job array also lists its other tasks.
    if found := re.search(rf"^{job} (\S+)", result.stdout, re.MULTILINE):
        return found[1]
    said = f" ({result.stderr.strip()})" if result.stderr.strip() else ""
    raise FutextraceError(f"Slurm job {job} has no nodes{said}.", remedy)
