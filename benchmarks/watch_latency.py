"""From a mismatch across nodes to `watch`'s hook: ./dev isolated python benchmarks/watch_latency.py

Each rank runs under its own recorder on its own node, which is a set of namespaces. The ranks work
for a while first, so that the recorders have settled into sampling seldom. MPI's ranks spin, and
time spent waiting for a CPU is no stillness, so there are no more of those than there are cores.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from overhead import WORKLOADS, running, show

SCRIPTS = WORKLOADS.parents[1] / "tests" / "programs" / "parallel"
FUTEXTRACE = (sys.executable, "-m", "futextrace")
HANG_AFTER, WORKS_FOR = 8, (10, 20)  # seconds
MPIRUN = (
    *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", "1", "--mca", "pml", "ob1", "--mca", "btl", "self,tcp"),
    *("--mca", "plm_rsh_agent", SCRIPTS / "remote_shell.sh", "--mca", "plm_rsh_no_tree_spawn", 1),
)


def latency(program, ranks, folder, backend):
    os.chdir(folder)
    hook = 'echo "hook at $(date +%s.%N) for $FUTEXTRACE_KIND"'
    watch = (*FUTEXTRACE, "watch", ".", "--hang-after", HANG_AFTER, "--duration", 120)
    nodes = ("unshare", "--net", "--uts", "--mount", SCRIPTS / "nodes.sh", ranks)
    hosts = ("--host", ",".join(f"node{number + 1}" for number in range(ranks)))
    record = (*FUTEXTRACE, "record", "--backend", backend, "-o", "{host}.ftx", "--")
    job = (*nodes, *MPIRUN, *hosts, *record, *program, random.uniform(*WORKS_FOR))
    # The nodes go with their pid namespace.
    job = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *job)
    with (
        open("watch.log", "w+") as log,
        subprocess.Popen(map(str, (*watch, "--on-hang", hook)), stdout=log, stderr=log) as watcher,
        running(*job, ready="recording") as launcher,
    ):
        mismatch = next(line for line in launcher.stdout if line.startswith("mismatch at"))
        watcher.wait()
        said = Path(log.name).read_text()
    if not (fired := re.search(r"hook at (\S+) for collective-mismatch", said)):
        sys.exit(f"the hook was not run for the mismatch:\n{said}")
    return float(fired[1]) - float(mismatch.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("gloo", "mpi"), action="append")
    parser.add_argument("--backend", choices=("ptrace", "ebpf"), default="ptrace")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this with ./dev isolated: mpirun listens on every address")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "mismatch"
        subprocess.run(
            ["mpicc.openmpi", "-O2", WORKLOADS / "mismatch.c", "-o", program], check=True
        )
        jobs = {
            "gloo": ((sys.executable, WORKLOADS / "mismatch.py"), 4),
            "mpi": ((program,), max(2, min(4, len(os.sched_getaffinity(0))))),
        }
        for name in arguments.only or jobs:
            times = [
                latency(*jobs[name], tempfile.mkdtemp(dir=folder), arguments.backend)
                for _ in range(arguments.rounds)
            ]
            show(f"mismatch to hook: {name}, {jobs[name][1]} nodes", times, "<= 15 s", unit=" s")


if __name__ == "__main__":
    main()
