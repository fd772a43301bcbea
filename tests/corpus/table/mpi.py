"""Real Open MPI and MPICH jobs."""

import os
import signal
import sys
import time
from functools import partial
from types import SimpleNamespace

from tests.corpus.scenario import (
    BLOCKED,
    DEADLOCK,
    MISMATCH,
    Scenario,
    blind_spot,
    healthy,
    hung,
    ranks_in,
    resources,
)
from tests.parallel.launch import (
    OPEN_MPI,
    RECORD,
    mpi_program,
    mpich,
    on_three_nodes,
    open_mpi,
    rank_pids,
    start_ranks,
)
from tests.support.cli import FUTEXTRACE
from tests.support.jobs import PROGRAMS

SAME_CALLS, PAIR_UP, WHY_IT_LEFT = "(?i)every rank|all ranks|same", "(?i)sendrecv|irecv|tag", "rank"
STRAGGLER = healthy(summary=["^Rank 0 is a straggler"], culprits=["save_checkpoint"])


def roles(culprits, victims):
    def check(report):
        return (ranks_in(report, "culprit"), sorted(ranks_in(report, "victim"))) == (
            culprits,
            victims,
        )

    return check


def launched(name, ranks=2, launch=open_mpi):
    return lambda take: take.look(launch(take.jobs, name, ranks))


def one_rank_selected(take):
    job = open_mpi(take.jobs, "checkpoint")
    take.look(SimpleNamespace(pid=rank_pids(job)[1], process=job.process, output=job.output))


def stopped_rank(take):
    job = open_mpi(take.jobs, "tight_loop")
    os.kill(rank_pids(job)[1], signal.SIGSTOP)
    take.look(job)


def gil_held(take):
    command = (*OPEN_MPI, "-n", 2, sys.executable, PROGRAMS / "parallel/gil_in_mpi.py")
    take.look(start_ranks(take.jobs, 2, *command, env={"MPI4PY_LIBMPI": "libmpi.so.40"}))


def two_jobs(take):
    """MPICH gives both the same variables."""
    take.look(mpich(take.jobs, "checkpoint"), mpich(take.jobs, "unequal_steps"))


def blames_one_whole_job(report):
    culprits = {t["pid"] for t in report.first["threads"] if t["role"] == "culprit"}
    parents = {process["parent"] for process in report["processes"] if process["pid"] in culprits}
    return (len(culprits), len(parents)) == (2, 1)


def rank_leaves(take):
    job = open_mpi(take.jobs, "leaves_when_told")
    recorder = take.record(job)
    time.sleep(3)
    job.tell()
    take.stop(recorder)


def three_nodes(backend, take):
    on_three_nodes(take.jobs, backend)
    take.gather("job-*.ftx")


def each_rank_wrapped(take):
    wrapper = (*FUTEXTRACE, *RECORD, "--backend", "ptrace", "--")
    start_ranks(take.jobs, 2, *OPEN_MPI, "-n", 2, *wrapper, mpi_program(), "conditional_allreduce")
    take.gather("job-*.ftx")


def one_culprit_on_each_node(report):
    culprits = {(t["host"], t["rank"]) for t in report.first["threads"] if t["role"] == "culprit"}
    return culprits == {("node1", 0), ("node2", 1), ("node3", 2)}


CONDITIONAL_ALLREDUCE = hung(
    *(MISMATCH, "sum_energy"),
    summary=[
        "^Rank 1 is in MPI_Allreduce on MPI_COMM_WORLD at sum_energy (ranks.c:29), "
        "while ranks 0, 2 are in MPI_Barrier"
    ],
    advice=SAME_CALLS,
    findings=1,
    checks=[lambda report: ranks_in(report, "culprit")[0] == 1],
)


def _hangs():
    """The scenario of ranks.c, how many ranks run it, and the answer."""
    yield "conditional_allreduce", 3, CONDITIONAL_ALLREDUCE
    rest = "ranks 0, 2 are in MPI_Allreduce"
    words = ["^Rank 1 is in MPI_Finalize", f"{rest} on MPI_COMM_WORLD at sum_residual"]
    yield "unequal_steps", 3, hung(MISMATCH, "main", summary=words, advice=SAME_CALLS)
    words = [f"^Rank 1 has gone, while {rest}"]
    yield "dead_rank", 3, hung(MISMATCH, "sum_residual", summary=words, advice=WHY_IT_LEFT)
    words = ["on communicator", "on MPI_COMM_WORLD"]
    yield "crossed_communicators", 2, hung(MISMATCH, summary=words, advice=SAME_CALLS)
    sends = [f"MPI_Send to rank {rank} (tag 7)" for rank in (1, 2, 0)]
    checks = [lambda report: resources(report, "label")[:3] == sends]
    yield "ring", 3, hung(DEADLOCK, "send_to", advice=PAIR_UP, checks=checks)
    words, checks = ["to rank 1 (tag 7)", "from rank 0 (tag 8)"], [roles([0, 1], [2])]
    answer = hung(DEADLOCK, "send_to", "receive_from", summary=words, advice=PAIR_UP, checks=checks)
    yield "unpaired_tags", 3, answer
    detail = "arrived with tag 7, but the receive asks for tag 8"
    checks = [lambda report: any(detail in each for each in report.first["details"])]
    yield "unpaired_small", 2, hung(DEADLOCK, "receive_from", advice=PAIR_UP, checks=checks)
    for name, kind, words, advice in (
        ("unpaired_waitall", DEADLOCK, "MPI_Waitall from rank 0 (tag 3)", PAIR_UP),
        ("sender_finalised", DEADLOCK, "rank 1 is in MPI_Finalize", "(?i)send"),
        ("receive_against_barrier", MISMATCH, "rank 1 is in MPI_Barrier", SAME_CALLS),
    ):
        yield name, 2, hung(kind, "receive_from", summary=[words], advice=advice)
    checks = [roles([1], [0, 2])]
    answer = hung(DEADLOCK, "lock_twice", advice="recursive", findings=1, checks=checks)
    yield "local_deadlock", 3, answer


def scenarios():
    scenario = partial(Scenario, alone=True)
    live = ("conditional_allreduce", "unequal_steps", "ring", "unpaired_small", "unpaired_waitall")
    for name, ranks, answer in _hangs():
        yield scenario(f"mpi-{name}", launched(name, ranks), answer, in_ci=name in live)
    checks = [lambda report: ranks_in(report, "culprit") == [1] and 0 in ranks_in(report, "victim")]
    yield scenario("mpi-stopped_rank", stopped_rank, hung(BLOCKED, advice="CONT", checks=checks))
    answer = hung(DEADLOCK, "await_reply", "send_requests", "serve", summary=["GIL"], advice="GIL")
    yield scenario("mpi-gil_held", gil_held, answer, in_ci=True)
    answer = hung(
        *(MISMATCH, "sum_residual"),
        bystanders=["save_checkpoint"],
        summary=["MPI_Finalize"],
        advice=SAME_CALLS,
        checks=[blames_one_whole_job],
    )
    yield scenario("mpich-two_jobs", two_jobs, answer, in_ci=True)
    words = ["^Rank 0 exited with status 0, while rank 1"]
    answer = hung(MISMATCH, "sum_residual", summary=words, advice=WHY_IT_LEFT)
    yield scenario("mpi-rank_leaves", rank_leaves, answer, ebpf=True)

    yield scenario("mpi-ok-one_rank_selected", one_rank_selected, healthy())
    for name in ("checkpoint", "finished_early", "subgroups"):
        yield scenario(f"mpi-ok-{name}", launched(name, 3), STRAGGLER)
    for name in ("slow_rank", "tight_loop", "stream", "ping_pong", "idle_service"):
        yield scenario(f"mpi-ok-{name}", launched(name), healthy(), in_ci=name == "tight_loop")
    for name in ("ping_pong", "tight_loop"):
        yield scenario(f"mpich-ok-{name}", launched(name, launch=mpich), healthy(["running"]))

    ring = hung(DEADLOCK, "send_to", advice=PAIR_UP, checks=[one_culprit_on_each_node])
    for backend in ("ebpf", "ptrace"):
        name = f"cluster-ring-{backend}"
        yield scenario(name, partial(three_nodes, backend), ring, ebpf=backend == "ebpf")
        for nodes, missing in ("1", "ranks 1, 2"), ("12", "rank 2"), ("23", "rank 0"):
            answer = healthy(checks=[blind_spot(f"{missing} of 3 could not be seen")])
            borrows = [f"{name}@{node}" for node in nodes]
            yield Scenario(f"{name}-nodes_{nodes}_only", None, answer, borrows=borrows)
    checks = [
        lambda report: report["backend"] == "ptrace",
        lambda report: ranks_in(report, "culprit") == [1, 0],
    ]
    words = ["^Rank 1 is in MPI_Allreduce"]
    answer = hung(MISMATCH, "sum_energy", summary=words, advice=SAME_CALLS, checks=checks)
    yield scenario("cluster-each_rank_wrapped", each_rank_wrapped, answer)
