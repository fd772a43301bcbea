"""Four nodes in namespaces, each with its own network, pids, boot id and clock."""

import contextlib
import os
import shlex
import shutil
import subprocess

import psutil
import pytest

from tests.parallel.launch import OPEN_MPI, SCRIPTS, mpi_program
from tests.support.cli import FUTEXTRACE
from tests.support.jobs import CACHE, PATIENCE, wait_until

SSHD = CACHE / "sshd"
SHELL = SCRIPTS / "remote_shell.sh"
TEMPLATE = f"{shlex.quote(str(SHELL))} {{node}}"
NODES = "node[1-4]"

needs_slurm = pytest.mark.skipif(
    not shutil.which("slurmctld"), reason="needs Debian's slurmctld, slurmd and slurm-client"
)
needs_sshd = pytest.mark.skipif(
    not (SSHD / "usr/sbin/sshd").exists(), reason="tests/needs/cluster.sh could not fetch sshd"
)


class Cluster:
    def __init__(self, jobs, *, slurm=False, sshd=False):
        self.jobs, self.folder = jobs, jobs.folder
        services = ["slurm"] * slurm + [f"sshd={SSHD}"] * sshd
        head = jobs.start("unshare", "--net", "--uts", "--mount", SCRIPTS / "cluster.sh", *services)
        self.head = (
            *("nsenter", "--target", head.pid, "--net", "--uts", "--mount", f"--wd={self.folder}"),
            *("env", f"NODES={self.folder}", f"SLURM_CONF={self.folder}/slurm.conf"),
        )
        self._remote_shell = "ssh" if sshd else SHELL

    def run(self, *command):
        words = [str(word) for word in (*self.head, *command)]
        return subprocess.run(words, capture_output=True, text=True, timeout=2 * PATIENCE)

    def futextrace(self, *arguments):
        return self.run(*FUTEXTRACE, *arguments)

    def mpirun(self, scenario, *wrapper):
        """One rank of Open MPI on each node."""
        job = self.jobs.start(
            *self.head,
            *[word.replace("self,vader", "self,tcp") for word in OPEN_MPI],
            *("--mca", "plm_rsh_agent", self._remote_shell, "--mca", "plm_rsh_no_tree_spawn", 1),
            # Other tests' nodes have the same names and pids, and share /tmp.
            *("--mca", "orte_tmpdir_base", self.folder),
            *("--host", "node1,node2,node3,node4", *wrapper, mpi_program(), scenario),
            ready=None,
        )
        # A login's noise can come before it on the line.
        ended = job.process.poll
        wait_until(lambda: job.output().count("ready") == 4 or ended() is not None, "the ranks")
        assert ended() is None, job.output()
        return job

    def processes(self, node):
        space = os.readlink(f"/proc/{int((self.folder / f'{node}.pid').read_text())}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == space:
                    found.append(process)
        return found

    def stop(self, node):
        """Its kernel still accepts connections, and nothing answers them."""
        for process in self.processes(node):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
