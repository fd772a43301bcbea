"""Real torchrun jobs on gloo. Each starts PyTorch several times, so some are left out of CI."""

import sys

import pytest

from tests.parallel.launch import (
    TRAINING,
    hang_of,
    line_of,
    ranks_in,
    start_ranks,
    torchrun,
    verdict_on,
)
from tests.support.healthy import assert_never_hung

slow = pytest.mark.slow


def at(function, text):
    return f"at {function} (training.py:{line_of('training.py', text)})"


def test_only_rank_0_logs_a_metric(jobs):
    report = hang_of(torchrun(jobs, "only_rank_0_logs", 3))
    finding = report.expect("collective-mismatch", "log_metric")
    assert finding["summary"].startswith(
        f"Rank 0 is in all_reduce #2 of the default group {at('log_metric', 'only rank 0')}, "
        "while ranks 1, 2 are in barrier #2"
    )
    assert len(report["findings"]) == 1


def test_unequal_batch_counts(jobs):
    finding = hang_of(torchrun(jobs, "unequal_batches")).expect("collective-mismatch", "train")
    assert finding["summary"].startswith("Rank 1 is in all_reduce")
    assert at("train", "model(torch.ones(4, 8))") in finding["summary"]
    assert "same number of batches" in finding["advice"]


def test_a_dead_rank(jobs):
    finding = hang_of(torchrun(jobs, "dead_rank")).expect("collective-mismatch", "average_loss")
    assert finding["summary"].startswith("Rank 1 ")
    site = at("average_loss", "all_reduce(torch.ones(4))")
    assert f"rank 0 is in all_reduce #2 of the default group {site}" in finding["summary"]


def test_a_slow_rank_with_a_data_loader_ahead_of_it(jobs):
    report = assert_never_hung(torchrun(jobs, "slow_rank"))
    ranks = sorted(p["rank"] for p in report["processes"] if p["rank"] is not None)
    assert ranks == [0, 1]  # not the loaders' workers, which inherit the variables


def test_a_rank_that_writes_a_checkpoint_is_a_straggler(jobs):
    job = torchrun(jobs, "checkpoint")
    assert verdict_on(job).first["summary"].startswith("Rank 0 is a straggler")
    assert "save_checkpoint" in assert_never_hung(job).functions("culprit")


@slow
def test_different_collectives(jobs):
    report = hang_of(torchrun(jobs, "different_collectives", 3))
    summary = report.expect("collective-mismatch", "share_weights")["summary"]
    assert summary.startswith("Rank 1 is in broadcast #2")
    assert at("share_weights", "the odd one out") in summary


@slow
@pytest.mark.parametrize(
    ("scenario", "kind", "words"),
    [
        (
            "skipped_step",
            "collective-mismatch",
            "all_reduce #3 of the default group, behind barrier #2",
        ),
        ("crossed_groups", "collective-mismatch", "rank 1 is in all_reduce #1 of group 1"),
        ("never_joined", "collective-mismatch", "rank 0 is in init_process_group"),
        ("both_receive", "deadlock", "rank 1 is in torch.distributed.recv"),
    ],
)
def test_other_hangs(jobs, scenario, kind, words):
    assert words in hang_of(torchrun(jobs, scenario)).expect(kind, scenario)["summary"]


@slow
def test_a_rank_stuck_on_a_lock_is_the_root_cause(jobs):
    finding = hang_of(torchrun(jobs, "local_deadlock")).expect("deadlock", "lock_twice")
    assert (ranks_in(finding, "culprit"), ranks_in(finding, "victim")) == ([1], [0])


@slow
def test_ranks_in_different_groups_behind_one_straggler(jobs):
    job = torchrun(jobs, "subgroups", 3)
    assert verdict_on(job).first["summary"].startswith("Rank 0 is a straggler")
    assert_never_hung(job)


@slow
def test_ranks_that_no_launcher_has_numbered(jobs):
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    job = start_ranks(jobs, 2, sys.executable, TRAINING, "only_rank_0_logs", env=environment)
    finding = hang_of(job).expect("collective-mismatch", "log_metric")
    assert finding["summary"].startswith("Rank 0 is in all_reduce")
