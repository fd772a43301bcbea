"""Jobs on several nodes, each rank under its own recorder, started by the job's own launcher."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from futextrace.trace.reader import open_trace
from tests.parallel.launch import (
    OPEN_MPI,
    RECORD,
    SCRIPTS,
    mpi_program,
    on_three_nodes,
    rank_pids,
    ranks_in,
    start_ranks,
)
from tests.support.cli import FUTEXTRACE, Report, futextrace, report
from tests.support.installs import build_wheel, committed_copy, install
from tests.support.jobs import wait_until


def merged_once_hung(folder, count):
    def hung():
        traces = sorted(folder.glob("job-*.ftx"))
        result = futextrace("report", "--json", *traces)
        return len(traces) == count and result.returncode == 3 and (traces, Report.of(result))

    return wait_until(hung, "the merged traces to show the hang")


@pytest.mark.parametrize(
    "backend",
    [pytest.param("ebpf", marks=pytest.mark.ebpf), pytest.param("ptrace", marks=pytest.mark.slow)],
)
def test_a_deadlock_across_three_nodes_whose_clocks_differ(jobs, backend):
    on_three_nodes(jobs, backend)
    traces, merged = merged_once_hung(jobs.folder, 3)
    starts = [open_trace(trace).started for trace in traces]
    assert starts[2].wall_time - starts[0].wall_time > 30 and len({s.boot_id for s in starts}) == 3
    finding = merged.expect("deadlock", "send_to")
    culprits = {(t["host"], t["rank"]) for t in finding["threads"] if t["role"] == "culprit"}
    assert culprits == {("node1", 0), ("node2", 1), ("node3", 2)}

    for some, missing in (traces[:1], "ranks 1, 2"), (traces[:2], "rank 2"), (traces[1:], "rank 0"):
        partial = report(*some)
        assert partial["verdict"] != "hung"
        assert any(f"{missing} of 3 could not be seen" in spot for spot in partial["blind_spots"])


@pytest.mark.slow
def test_the_recipe_without_root_in_a_folder_closed_to_others(jobs):
    user = pwd.getpwnam("nobody")
    as_user = ("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
    with tempfile.TemporaryDirectory(prefix="futextrace-test-") as name:
        public = Path(name)
        public.chmod(0o755)
        command = install(build_wheel(committed_copy(public / "source"), public), public / "venv")
        program = shutil.copy(mpi_program(), public)
        private = public / "private"
        private.mkdir(0o700)
        os.chown(private, user.pw_uid, user.pw_gid)
        recipe = (*OPEN_MPI, "-n", 2, command, *RECORD, "--", program, "conditional_allreduce")
        environment = {"HOME": str(private), "TMPDIR": str(private), "PATH": "/usr/bin:/bin"}
        start_ranks(jobs, 2, *as_user, *recipe, cwd=private, env=environment)
        traces, merged = merged_once_hung(private, 2)
        jobs.end_all()
        assert {trace.stat().st_uid for trace in traces} == {user.pw_uid}
    assert merged["backend"] == "ptrace"
    assert ranks_in(merged.expect("collective-mismatch", "sum_energy"), "culprit") == [1, 0]


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("slurmctld"), reason="needs Debian's slurmctld, slurmd and slurm-client"
)
def test_the_srun_recipe(jobs):
    job = start_ranks(
        jobs,
        2,
        *("unshare", "--net", "--uts", SCRIPTS / "one_slurm_node.sh"),
        *("srun", "--unbuffered", "--ntasks", 2, "--mpi", "pmix", *FUTEXTRACE, *RECORD, "--"),
        *(mpi_program(), "conditional_allreduce"),
        env={"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_btl": "self,vader"},
    )
    _, merged = merged_once_hung(jobs.folder, 2)
    finding = merged.expect("collective-mismatch", "sum_energy")
    assert finding["summary"].startswith("Rank 1 is in MPI_Allreduce")

    selected = Report.of(futextrace("why", "-p", "slurm:1", "--json"))
    ranks = [(p["rank"], p["pid"]) for p in selected["processes"] if p["rank"] is not None]
    assert sorted(ranks) == sorted(rank_pids(job).items())
