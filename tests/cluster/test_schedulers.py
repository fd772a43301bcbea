"""`why --nodes` and `watch` on four nodes, through a plain prefix, real sshd and real Slurm."""

import json
import sys

import pytest

from tests.cluster.nodes import NODES, TEMPLATE, Cluster, needs_slurm, needs_sshd
from tests.parallel.launch import TRAINING
from tests.support.cli import FUTEXTRACE, Report, report
from tests.support.jobs import PATIENCE, ROOT, wait_until

RECIPE = ROOT / "docs" / "watched.sbatch"
AS_A_RANK = (
    "export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS MASTER_ADDR=node1 MASTER_PORT=29500"
    ' GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1; exec "$@"'
)


def look(cluster, *arguments, timeout=PATIENCE):
    return Report.of(cluster.futextrace("why", "--json", "--timeout", timeout, *arguments))


def assert_names_rank_1(found, stopped=(), function="sum_energy"):
    finding = found.expect("collective-mismatch", function)
    assert finding["culprit_ranks"] == [1] and finding["threads"][0]["host"] == "node2"
    assert [each["node"] for each in found["suspects"]] == list(stopped)


def watched(cluster, scenario, *flags):
    traces = cluster.folder / "traces"
    traces.mkdir()
    command = (*cluster.head, *FUTEXTRACE, "watch", traces, "--json", *flags)
    with (cluster.folder / "report.json").open("w") as output:
        log = (cluster.folder / "job-1.log").open("a")
        watcher = cluster.jobs.start(*command, stdout=output, stderr=log, ready="futextrace: watch")
        log.close()
    record = ("record", "--backend", "ptrace", "-o", traces / "{host}.ftx", "--")
    return watcher, cluster.mpirun(scenario, *FUTEXTRACE, *record)


def verdict_of(cluster, watcher, status):
    assert watcher.process.wait(PATIENCE) == status, watcher.output()
    return Report(json.loads((cluster.folder / "report.json").read_text()))


@pytest.mark.parametrize(
    "sshd", [False, pytest.param(True, marks=[pytest.mark.slow, needs_sshd])], ids=["prefix", "ssh"]
)
def test_watch_ends_a_mismatched_job_through_its_hook(jobs, sshd):
    cluster = Cluster(jobs, sshd=sshd)
    hook = 'echo "$FUTEXTRACE_KIND $FUTEXTRACE_RANKS $FUTEXTRACE_HOSTS" >hook; kill $(cat mpirun)'
    watcher, job = watched(cluster, "conditional_allreduce", "--hang-after", 1.5, "--on-hang", hook)
    (jobs.folder / "mpirun").write_text(str(job.pid))
    assert_names_rank_1(verdict_of(cluster, watcher, 3))
    assert (jobs.folder / "hook").read_text().startswith("collective-mismatch 1 node2")
    assert job.process.wait(PATIENCE) != 0


@pytest.mark.slow
@needs_sshd
def test_watch_leaves_a_healthy_job_alone_though_a_recorder_stops(jobs):
    cluster = Cluster(jobs, sshd=True)
    flags = "--hang-after", 3, "--on-hang", "touch hook", "--metrics", "job.prom"
    watcher, job = watched(cluster, "slow_rank", *flags)
    wait_until(lambda: 'state="live"} 4' in (jobs.folder / "job.prom").read_text(), "4 recorders")
    for process in cluster.processes("node2"):
        if "futextrace" in process.cmdline():
            process.suspend()
    watcher.wait_for("futextrace: node2 has written no recent sample")
    watcher.process.terminate()
    found = verdict_of(cluster, watcher, 0)
    assert [(each["node"], each["reason"]) for each in found["suspects"]] == [("node2", "silent")]
    assert not (jobs.folder / "hook").exists() and job.process.poll() is None


def test_why_names_the_odd_rank_and_keeps_each_trace(jobs):
    cluster = Cluster(jobs)
    cluster.mpirun("conditional_allreduce")
    arguments = "-p", "ranks", "--nodes", NODES, "--via", TEMPLATE, "-o", "why-{host}.ftx"
    assert_names_rank_1(look(cluster, *arguments))
    assert_names_rank_1(report(*(jobs.folder / f"why-node{n}.ftx" for n in (1, 2, 3, 4))))


@pytest.mark.slow
@needs_sshd
def test_why_through_ssh_also_with_a_node_stopped(jobs):
    cluster = Cluster(jobs, sshd=True)
    cluster.mpirun("conditional_allreduce")
    assert "quota" in cluster.run("ssh", "node1", "true").stdout
    assert_names_rank_1(look(cluster, "-p", "ranks", "--nodes", NODES))
    assert_names_rank_1(look(cluster, "-p", "ranks", "--nodes", NODES, "--via", "ssh -tt {node}"))
    cluster.stop("node4")
    assert_names_rank_1(look(cluster, "-p", "ranks", "--nodes", NODES, timeout=45), ["node4"])


@pytest.mark.slow
@needs_slurm
def test_why_through_srun_also_with_a_node_stopped(jobs):
    cluster = Cluster(jobs, slurm=True)
    rank = "sh", "-c", AS_A_RANK, "sh", sys.executable, TRAINING, "different_collectives"
    job = jobs.start(*cluster.head, "srun", "--unbuffered", "--nodes", 4, *rank, ready=None)
    job.wait_for("ready", 4)
    arguments = "-p", "slurm:1", "--nodes", "job"
    assert_names_rank_1(look(cluster, *arguments), function="share_weights")
    cluster.stop("node4")
    assert_names_rank_1(look(cluster, *arguments, timeout=60), ["node4"], function="share_weights")
    assert job.process.poll() is None


def submit(jobs, hang_after, *command):
    """Run the documented recipe to its end, and return the job's state and the report."""
    cluster = Cluster(jobs, slurm=True)
    sbatch = "sbatch", "--nodes", 4, RECIPE, "sh", "-c", AS_A_RANK, "sh", *command
    assert cluster.run(f"HANG_AFTER={hang_after}", *sbatch).returncode == 0

    def final_state():
        state = cluster.run("squeue", "--noheader", "--states=all", "--format=%T").stdout.strip()
        return state not in ("PENDING", "RUNNING", "COMPLETING") and state

    state = wait_until(final_state, "the job to end", timeout=2 * PATIENCE)
    return state, (jobs.folder / "traces" / "1.0" / "report.txt").read_text()


@pytest.mark.slow
@needs_slurm
def test_the_sbatch_recipe_cancels_a_mismatched_job_and_leaves_its_diagnosis(jobs):
    state, text = submit(jobs, 8, sys.executable, TRAINING, "different_collectives")
    assert state == "CANCELLED" and "COLLECTIVE MISMATCH" in text and "Rank 1" in text, text


@pytest.mark.slow
@needs_slurm
def test_the_sbatch_recipe_lets_a_healthy_job_finish(jobs):
    steps = (
        "import time, torch, torch.distributed as d; d.init_process_group('gloo')\n"
        "for _ in range(20): time.sleep(2 * (d.get_rank() == 1)); d.all_reduce(torch.ones(9))"
    )
    state, text = submit(jobs, 15, sys.executable, "-c", steps)
    assert state == "COMPLETED" and text.startswith("ENDED"), text
