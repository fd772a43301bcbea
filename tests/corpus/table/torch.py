"""Real torchrun jobs on gloo."""

import sys
from dataclasses import replace
from functools import partial

from tests.corpus.scenario import DEADLOCK, MISMATCH, Scenario, healthy, hung
from tests.corpus.table.mpi import SAME_CALLS, STRAGGLER, WHY_IT_LEFT, roles
from tests.parallel.launch import TRAINING, line_of, start_ranks, torchrun


def at(function, text):
    """Moving that line means recording the scenario again."""
    return f"at {function} (training.py:{line_of('training.py', text)})"


def launched(name, ranks=2):
    return lambda take: take.look(torchrun(take.jobs, name, ranks))


def unnumbered(take):
    """No launcher has given the ranks their variables."""
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = (sys.executable, TRAINING, "only_rank_0_logs")
    take.look(start_ranks(take.jobs, 2, *command, env=environment))


def has_two_ranks(report):
    """Not the loaders' workers, which inherit the variables."""
    return sorted(p["rank"] for p in report["processes"] if p["rank"] is not None) == [0, 1]


def _hangs():
    """The function of training.py, how many ranks run it, and the answer."""
    mismatch = partial(hung, MISMATCH, advice=SAME_CALLS)
    words = (
        f"^Rank 0 is in all_reduce #2 of the default group {at('log_metric', 'only rank 0')}, "
        "while ranks 1, 2 are in barrier #2"
    )
    yield "only_rank_0_logs", 3, mismatch("log_metric", summary=[words], findings=1)
    words = ["^Rank 1 is in all_reduce", at("train", "model(torch.ones(4, 8))")]
    yield "unequal_batches", 2, mismatch("train", summary=words, advice="same number of batches")
    site = at("average_loss", "all_reduce(torch.ones(4))")
    words = ["^Rank 1 ", f"rank 0 is in all_reduce #2 of the default group {site}"]
    yield "dead_rank", 2, mismatch("average_loss", summary=words, advice=WHY_IT_LEFT)
    words = ["^Rank 1 is in broadcast #2", at("share_weights", "the odd one out")]
    yield "different_collectives", 3, mismatch("share_weights", summary=words)
    for name, words, advice in (
        ("skipped_step", "all_reduce #3 of the default group, behind barrier #2", SAME_CALLS),
        ("crossed_groups", "rank 1 is in all_reduce #1 of group 1", SAME_CALLS),
        ("never_joined", "rank 0 is in init_process_group", WHY_IT_LEFT),
    ):
        yield name, 2, mismatch(name, summary=[words], advice=advice)
    words = ["rank 1 is in torch.distributed.recv"]
    yield "both_receive", 2, hung(DEADLOCK, "both_receive", summary=words, advice="(?i)send")
    answer = hung(DEADLOCK, "lock_twice", advice="recursive", checks=[roles([1], [0])])
    yield "local_deadlock", 2, answer


def scenarios():
    for name, ranks, answer in _hangs():
        in_ci = name in ("only_rank_0_logs", "unequal_batches")
        yield Scenario(f"torch-{name}", launched(name, ranks), answer, in_ci=in_ci)
    answer = hung(MISMATCH, "log_metric", summary=["^Rank 0 is in all_reduce"], advice=SAME_CALLS)
    yield Scenario("torch-unnumbered_ranks", unnumbered, answer)
    answer = healthy(checks=[has_two_ranks])
    yield Scenario("torch-ok-slow_rank", launched("slow_rank"), answer, in_ci=True)
    yield Scenario("torch-ok-checkpoint", launched("checkpoint"), STRAGGLER)
    yield Scenario("torch-ok-subgroups", launched("subgroups", 3), replace(STRAGGLER, culprits=()))
