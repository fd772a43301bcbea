"""Real torchrun jobs on gloo."""

import sys
from dataclasses import replace
from functools import partial

from tests.corpus.scenario import BLOCKED, DEADLOCK, MISMATCH, Scenario, healthy, hung
from tests.corpus.table.mpi import SAME_CALLS, STRAGGLER, WHY_IT_LEFT, roles
from tests.parallel.launch import SCRIPTS, TRAINING, line_of, rank_pids, start_ranks, torchrun
from tests.support.sampling import sample_until

JOINING = SCRIPTS / "joining.py"
ON_LOOPBACK = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def at(function, text):
    """Moving that line means recording the scenario again."""
    return f"at {function} (training.py:{line_of('training.py', text)})"


def launched(name, ranks=2):
    return lambda take: take.look(torchrun(take.jobs, name, ranks))


def unnumbered(take):
    """No launcher has given the ranks their variables."""
    command = (sys.executable, TRAINING, "only_rank_0_logs")
    take.look(start_ranks(take.jobs, 2, *command, env=ON_LOOPBACK))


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


def wait_until_joining(pid):
    def is_joining(sample):
        return any(t.wait and t.wait.call and t.wait.call.meeting for t in sample.threads)

    sample_until(pid, is_joining, "a rendezvous")


def joining(*jobs):
    """Each job is a list of the arguments of joining.py."""

    def run(take):
        started = []
        for ranks in jobs:
            job = start_ranks(
                take.jobs, len(ranks), sys.executable, JOINING, *ranks, env=ON_LOOPBACK
            )
            slow = {int(each.split(",")[0]) for each in ranks if each.endswith(",slow")}
            for line in job.output().splitlines():
                if line.startswith("ready") and int(line.split()[1]) not in slow:
                    wait_until_joining(int(line.split()[2]))
            started.append(job)
        take.look(*started)

    return run


def agents(*nodes):
    """Each node is the flags of one torchrun."""

    def run(take):
        started = []
        for flags in nodes:
            command = (sys.executable, "-m", "torch.distributed.run", *flags.split(), JOINING)
            started.append(take.start(*command, ready=None, env=ON_LOOPBACK))
            wait_until_joining(started[-1].pid)
        take.look(*started)

    return run


def slow_import(take):
    command = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    environment = ON_LOOPBACK | {"SLOW_IMPORT": "1"}
    job = start_ranks(take.jobs, 2, sys.executable, *command, JOINING, env=environment)
    wait_until_joining(rank_pids(job)[0])
    take.look(job)


def _rendezvous():
    """The name, how to run it, and the answer. Only a flaw is a hang: the rest may yet start."""
    tcp, other = "tcp://127.0.0.1:29500", "tcp://127.0.0.1:29501"
    static = "--master-addr=127.0.0.1 --nnodes"
    c10d = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:29400 --local-addr=127.0.0.1 --nnodes"

    def flawed(*words, advice):
        return hung(MISMATCH, summary=words, advice=advice, findings=1)

    def waiting(*words, advice="same address and port"):
        return healthy(["stalled"], kinds=[BLOCKED], summary=words, advice=advice, findings=1)

    words = "^Rank 2 is in init_process_group", "nobody listens on 127.0.0.1:29501, while rank 0 "
    ranks = f"0,3,{tcp}", f"1,3,{tcp}", f"2,3,{other}"
    yield "wrong_port", joining(ranks), flawed(*words, "port 29500", advice="MASTER_PORT")
    ranks = "0,2,file://{cwd}/one", "1,2,file://{cwd}/another"
    words = "^Rank 1 is in init_process_group", "/another, while rank 0 waits on ", "/one"
    yield "two_files", joining(ranks), flawed(*words, advice="same file")
    ranks = f"0,3,{tcp}", f"1,2,{tcp}"
    words = "^Rank 1 ", "for 2 ranks, while rank 0 expects 3"
    yield "sizes_differ", joining(ranks), flawed(*words, advice="same world size")
    ranks = f"0,3,{tcp}", f"1,3,{tcp}", f"1,3,{tcp}"
    yield "same_rank", joining(ranks), flawed("^2 processes", "as rank 1 of 3", advice="its own")
    words = "^Ranks 0, 1 are in", "2 of 4 ranks have joined; ranks 2, 3 could not be seen"
    yield "ok-two_of_four", joining([f"0,4,{tcp}", f"1,4,{tcp}"]), waiting(*words)
    ranks = "0,4,file://{cwd}/store", "2,4,file://{cwd}/store"
    words = "at least 2 of 4 ranks have joined; ranks 1, 3 could not be seen"
    yield "ok-two_of_four_in_a_file", joining(ranks), waiting(words, advice="same file")
    words = "^Rank 1 is in", "nobody listens on 127.0.0.1:29500"
    yield "ok-first_rank_is_late", joining([f"1,2,{tcp}", f"0,2,{tcp},slow"]), waiting(*words)
    jobs = (f"0,2,{tcp}", f"1,2,{tcp},slow"), (f"1,2,{other}", f"0,2,{other},slow")
    yield "ok-two_jobs_start", joining(*jobs), healthy(kinds=[BLOCKED], findings=2)
    words = "^Rank 1 is a straggler", "rank 0 is in init_process_group", "1 of 2 ranks has joined"
    yield "ok-slow_import", slow_import, healthy(summary=words, culprits=["import_slowly"])
    nodes = f"{static}=3 --node-rank=0", f"{static}=3 --node-rank=2"
    words = "in torchrun's rendezvous", "2 of 3 nodes have joined; node rank 1 could not be seen"
    yield "ok-static_node_is_late", agents(*nodes), waiting(*words)
    nodes = f"{static}=2 --node-rank=0", f"{static}=2 --node-rank=1 --master-port=29501"
    words = "^Node rank 1 ", "nobody listens on 127.0.0.1:29501, while node rank 0 listens on port"
    yield "static_wrong_port", agents(*nodes), flawed(*words, advice="--master-port")
    yield "ok-c10d_node_is_late", agents(f"{c10d}=3", f"{c10d}=3"), waiting("2 of 3 nodes have")
    nodes = f"{c10d}=2 --rdzv-id=a", f"{c10d}=2 --rdzv-id=b"
    yield "ok-c10d_two_ids", agents(*nodes), healthy(says=["same --rdzv-id"])


def scenarios():
    for name, run, answer in _rendezvous():
        name = (
            "torch-" + ("ok-" * name.startswith("ok-")) + "rendezvous_" + name.removeprefix("ok-")
        )
        yield Scenario(name, run, answer, in_ci=name.endswith("_rendezvous_wrong_port"))
    for name, ranks, answer in _hangs():
        in_ci = name in ("only_rank_0_logs", "unequal_batches")
        yield Scenario(f"torch-{name}", launched(name, ranks), answer, in_ci=in_ci)
    answer = hung(MISMATCH, "log_metric", summary=["^Rank 0 is in all_reduce"], advice=SAME_CALLS)
    yield Scenario("torch-unnumbered_ranks", unnumbered, answer)
    answer = healthy(checks=[has_two_ranks])
    yield Scenario("torch-ok-slow_rank", launched("slow_rank"), answer, in_ci=True)
    yield Scenario("torch-ok-checkpoint", launched("checkpoint"), STRAGGLER)
    yield Scenario("torch-ok-subgroups", launched("subgroups", 3), replace(STRAGGLER, culprits=()))
