"""Real Open MPI and MPICH jobs."""

import os
import signal
import subprocess
import sys

import pytest

from futextrace.waits.parallel.open_mpi import LAYOUT
from tests.parallel.launch import (
    OPEN_MPI,
    hang_of,
    line_of,
    mpich,
    open_mpi,
    rank_pids,
    ranks_in,
    start_ranks,
    verdict_on,
)
from tests.support.cli import Recorder, Report, futextrace, why
from tests.support.healthy import assert_never_hung
from tests.support.jobs import PROGRAMS


def test_the_layout_is_that_of_the_headers(tmp_path):
    checks = (
        f'_Static_assert(offsetof({name.replace(".", ", ")}) == {offset}, "{name}");'
        for name, offset in LAYOUT.items()
    )
    source = tmp_path / "layout.c"
    headers = '#include "ompi_config.h"\n#include "ompi/mca/pml/base/pml_base_request.h"\n'
    source.write_text(headers + "\n".join(checks))
    subprocess.run(["mpicc.openmpi", "-fsyntax-only", source], check=True)


def test_an_allreduce_under_a_condition_that_differs_by_rank(jobs):
    report = hang_of(open_mpi(jobs, "conditional_allreduce", 3))
    finding = report.expect("collective-mismatch", "sum_energy")
    line = line_of("ranks.c", "double mine = 2") + 1
    assert finding["summary"].startswith(
        f"Rank 1 is in MPI_Allreduce on MPI_COMM_WORLD at sum_energy (ranks.c:{line}), "
        "while ranks 0, 2 are in MPI_Barrier"
    )
    assert ranks_in(finding, "culprit")[0] == 1
    assert len(report["findings"]) == 1


def test_unequal_step_counts(jobs):
    finding = hang_of(open_mpi(jobs, "unequal_steps", 3)).expect("collective-mismatch", "main")
    assert finding["summary"].startswith("Rank 1 is in MPI_Finalize")
    assert "ranks 0, 2 are in MPI_Allreduce on MPI_COMM_WORLD at sum_residual" in finding["summary"]


def test_a_rank_that_left_before_we_came(jobs):
    finding = hang_of(open_mpi(jobs, "dead_rank", 3)).expect("collective-mismatch", "sum_residual")
    assert finding["summary"].startswith("Rank 1 has gone, while ranks 0, 2 are in MPI_Allreduce")


def test_a_rank_that_was_not_selected_has_not_gone(jobs):
    pids = rank_pids(open_mpi(jobs, "checkpoint"))
    report = Report.of(futextrace("why", "-p", pids[1], "--json"))
    assert report["verdict"] != "hung"


def test_one_operation_on_different_communicators(jobs):
    finding = hang_of(open_mpi(jobs, "crossed_communicators")).expect("collective-mismatch")
    assert "on communicator" in finding["summary"] and "on MPI_COMM_WORLD" in finding["summary"]


def test_a_ring_of_large_sends(jobs):
    finding = hang_of(open_mpi(jobs, "ring", 3)).expect("deadlock", "send_to")
    assert [edge["resource"]["label"] for edge in finding["edges"][:3]] == [
        f"MPI_Send to rank {rank} (tag 7)" for rank in (1, 2, 0)
    ]


def test_unpaired_tags(jobs):
    report = hang_of(open_mpi(jobs, "unpaired_tags", 3))
    finding = report.expect("deadlock", "send_to", "receive_from")
    assert "to rank 1 (tag 7)" in finding["summary"] and "from rank 0 (tag 8)" in finding["summary"]
    assert (ranks_in(finding, "culprit"), ranks_in(finding, "victim")) == ([0, 1], [2])


def test_the_tag_of_a_small_send_that_has_returned(jobs):
    finding = hang_of(open_mpi(jobs, "unpaired_small")).expect("deadlock", "receive_from")
    assert any(
        "arrived with tag 7, but the receive asks for tag 8" in d for d in finding["details"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "kind", "words"),
    [
        ("unpaired_waitall", "deadlock", "MPI_Waitall from rank 0 (tag 3)"),
        ("sender_finalised", "deadlock", "rank 1 is in MPI_Finalize"),
        ("receive_against_barrier", "collective-mismatch", "rank 1 is in MPI_Barrier"),
    ],
)
def test_receives_that_cannot_complete(jobs, scenario, kind, words):
    assert words in hang_of(open_mpi(jobs, scenario)).expect(kind, "receive_from")["summary"]


def test_a_rank_stuck_on_a_mutex_is_the_root_cause(jobs):
    report = hang_of(open_mpi(jobs, "local_deadlock", 3))
    finding = report.expect("deadlock", "lock_twice")
    assert (ranks_in(finding, "culprit"), sorted(ranks_in(finding, "victim"))) == ([1], [0, 2])
    assert len(report["findings"]) == 1


def test_a_stopped_rank_is_the_root_cause(jobs):
    job = open_mpi(jobs, "tight_loop")
    os.kill(rank_pids(job)[1], signal.SIGSTOP)
    finding = hang_of(job).expect("blocked-holder")
    assert (ranks_in(finding, "culprit"), 0 in ranks_in(finding, "victim")) == ([1], True)


def test_a_call_made_with_the_gil_held(jobs):
    command = (*OPEN_MPI, "-n", 2, sys.executable, PROGRAMS / "parallel/gil_in_mpi.py")
    job = start_ranks(jobs, 2, *command, env={"MPI4PY_LIBMPI": "libmpi.so.40"})
    finding = hang_of(job).expect("deadlock", "await_reply", "send_requests", "serve")
    assert "GIL" in finding["summary"]


@pytest.mark.parametrize("scenario", ["checkpoint", "finished_early", "subgroups"])
def test_a_straggler_is_named_and_not_hung(jobs, scenario):
    job = open_mpi(jobs, scenario, 3)
    report = verdict_on(job)
    assert report["verdict"] != "hung"
    assert report.first["summary"].startswith("Rank 0 is a straggler")
    assert "save_checkpoint" in report.functions("culprit")


@pytest.mark.parametrize(
    "scenario", ["slow_rank", "tight_loop", "stream", "ping_pong", "idle_service"]
)
def test_healthy_loops(jobs, scenario):
    assert_never_hung(open_mpi(jobs, scenario), "--window", "2")


def test_two_jobs_are_not_mixed(jobs):
    """MPICH gives both the same variables."""
    healthy, hung = mpich(jobs, "checkpoint"), mpich(jobs, "unequal_steps")
    report = hang_of(hung, "-p", healthy.pid)
    finding = report.expect("collective-mismatch", "sum_residual", bystanders=["save_checkpoint"])
    assert "MPI_Finalize" in finding["summary"]
    culprits = {t["pid"] for t in finding["threads"] if t["role"] == "culprit"}
    assert culprits == set(rank_pids(hung).values())
    assert any("only from Open MPI" in spot for spot in report["blind_spots"])


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["ping_pong", "tight_loop"])
def test_healthy_loops_on_mpich(jobs, scenario):
    assert why(mpich(jobs, scenario), "--window", "2")["verdict"] != "hung"


@pytest.mark.ebpf
def test_recording_says_how_a_rank_ended(jobs):
    job = open_mpi(jobs, "leaves_when_told")
    recorder = Recorder(jobs, "-p", job.pid)
    recorder.wait_for(lambda report: report["findings"], "the straggler")
    job.tell()
    recorder.wait_for(lambda report: report["verdict"] == "hung", "the hang")
    finding = recorder.stop().expect("collective-mismatch", "sum_residual")
    assert finding["summary"].startswith("Rank 0 exited with status 0, while rank 1")
