"""A job that there is no right to read."""

import subprocess

from futextrace.record.rights import yama_scope
from tests.support.cli import FUTEXTRACE, futextrace

WITHOUT_PTRACE = ("setpriv", "--bounding-set=-sys_ptrace")
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
WAITS = ("sh", "-c", "echo ready; read _")


def run(*arguments):
    command = [*WITHOUT_PTRACE, *FUTEXTRACE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_is_a_failure_only_if_no_process_can_be_read(jobs):
    theirs, ours = jobs.start(*AS_NOBODY, *WAITS), jobs.start(*WITHOUT_PTRACE, *WAITS)
    trace = jobs.folder / "job.ftx"
    for result in (
        run("why", "-p", theirs.pid, "--window", 0.3),
        run("record", "--backend", "ptrace", "-p", theirs.pid, "--duration", 1, "-o", trace),
        futextrace("report", trace),
    ):
        assert result.returncode == 1
        assert "CAP_SYS_PTRACE" in result.stdout
    if not yama_scope():
        assert run("why", "-p", theirs.pid, "-p", ours.pid, "--window", 0.3).returncode == 0
