"""Starts real MPI and torchrun jobs, whose ranks each print "ready RANK PID"."""

import sys

from tests.support.cli import FUTEXTRACE, why
from tests.support.jobs import PROGRAMS, build, wait_until

SCRIPTS = PROGRAMS / "parallel"
TRAINING = SCRIPTS / "training.py"
RECORD = ("record", "-o", "job-{host}-{pid}.ftx")

# Yielding makes no difference to what is read, and leaves the cores to the other tests.
OPEN_MPI = (
    *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", "1", "--mca", "orte_allowed_exit_without_sync", "1"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader"),
)


def mpi_program(flavour="openmpi"):
    return build("parallel/ranks.c", "-g", compiler=f"mpicc.{flavour}")


def start_ranks(jobs, ranks, *command, **options):
    job = jobs.start(*command, ready=None, **options)
    job.wait_for("ready", ranks)
    return job


def rank_pids(job):
    lines = (line.split() for line in job.output().splitlines() if line.startswith("ready"))
    return {int(rank): int(pid) for _, rank, pid in lines}


def open_mpi(jobs, scenario, ranks=2):
    return start_ranks(jobs, ranks, *OPEN_MPI, "-n", ranks, mpi_program(), scenario)


def mpich(jobs, scenario, ranks=2):
    return start_ranks(jobs, ranks, "mpiexec.mpich", "-n", ranks, mpi_program("mpich"), scenario)


def torchrun(jobs, scenario, ranks=2):
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks)
    meeting = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    command = (*launcher, *meeting, "--local-addr", "127.0.0.1", TRAINING, scenario)
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return start_ranks(jobs, ranks, *command, env=environment)


def on_three_nodes(jobs, backend):
    """A ring of sends, each rank under its own recorder, on nodes whose clocks differ."""
    shim = build("parallel/fast_clock.c", "-shared", "-fPIC")
    skewed = f'export LD_PRELOAD={shim} CLOCK_AHEAD=$((30 * OMPI_COMM_WORLD_RANK)); exec "$@"'
    start_ranks(
        jobs,
        3,
        *("unshare", "--net", "--uts", "--mount", SCRIPTS / "nodes.sh", 3),
        *[word.replace("self,vader", "self,tcp") for word in OPEN_MPI],
        *(
            "--mca",
            "plm_rsh_agent",
            SCRIPTS / "remote_shell.sh",
            "--mca",
            "plm_rsh_no_tree_spawn",
            1,
        ),
        *("--host", "node1,node2,node3", "sh", "-c", skewed, "sh"),
        *(*FUTEXTRACE, *RECORD, "--backend", backend, "--"),
        *("env", "-u", "LD_PRELOAD", mpi_program(), "ring"),
    )


def line_of(source, text):
    """The number of the one line of a test program that has `text`."""
    lines = (PROGRAMS / "parallel" / source).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def verdict_on(job, *arguments):
    """The first report with a finding: on a loaded machine, ranks may take a while to block."""
    return wait_until(
        lambda: (report := why(job, "--window", "2", *arguments))["findings"] and report,
        "a finding",
    )


def ranks_in(finding, role):
    ranks = (thread["rank"] for thread in finding["threads"] if thread["role"] == role)
    return [rank for rank in ranks if rank is not None]
