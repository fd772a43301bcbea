"""Which process is the rank, and which merely has its variables."""

import sys

import pytest

from futextrace.model.ranks import to_runs
from futextrace.tracee.ranks import read_rank, read_rank_state

WAIT = "import os; print('ready', os.getpid()); input()"
TORCH = {"RANK": "3", "WORLD_SIZE": "8"}


def start(jobs, variables, *command):
    job = jobs.start(*(command or (sys.executable, "-c", WAIT)), env=variables)
    return job, int(job.wait_for("ready"))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (TORCH, (3, 8)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        ({"PMI_RANK": "0", "PMI_SIZE": "4"}, (0, 4)),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "6"}, (5, 6)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", **TORCH}, (3, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "6"}, (None, None)),  # a batch script
        ({"RANK": "captain", "WORLD_SIZE": "8"}, (None, None)),
        ({"RANK": "8", "WORLD_SIZE": "8"}, (None, None)),
        ({"RANK": "1", "WORLD_SIZE": "9" * 5000}, (None, None)),
    ],
)
def test_launchers_variables(jobs, variables, expected):
    assert read_rank(start(jobs, variables)[1]) == expected


def test_a_wrapper_script_is_not_the_rank(jobs):
    shell, child = start(jobs, TORCH, "bash", "-c", '"$0" -c "$1"; exit', sys.executable, WAIT)
    assert (read_rank(shell.pid), read_rank(child)) == ((None, None), (3, 8))


@pytest.mark.parametrize(
    "script",
    [
        f"import os\nif os.fork(): os.wait()\nelse: exec({WAIT!r})",
        "import ctypes, subprocess, sys; ctypes.CDLL('libmpi.so.40');"
        f"subprocess.run([sys.executable, '-c', {WAIT!r}])",
    ],
    ids=["forked", "spawned"],
)
def test_a_ranks_own_child_is_not_the_rank(jobs, script):
    parent, child = start(jobs, TORCH, sys.executable, "-c", script)
    assert (read_rank(parent.pid), read_rank(child)) == ((3, 8), (None, None))


def test_launches_are_told_apart_without_keeping_their_variables(jobs):
    first, second = (
        read_rank_state(start(jobs, {**TORCH, "TORCHELASTIC_RUN_ID": name})[1])
        for name in ("private-name", "another")
    )
    assert first.launch != second.launch
    assert "private" not in repr(first)


def test_a_process_that_has_gone():
    assert read_rank(1 << 30) == (None, None)


def test_sets_of_ranks_are_small():
    assert to_runs(range(3, 80_000, 8)) == ((3, 10_000, 8),)
    assert to_runs([9, 0, 1, 2, 4]) == ((0, 3, 1), (4, 2, 5))
