"""Logs with the messages of PyTorch's NCCL watchdog, written here in each release's wording."""

import itertools
import os
import textwrap

import pytest

from futextrace.api import TraceError
from tests.dumps.reading import culprits, diagnosis, read

DEFAULT = "PG ID 0 PG GUID 0(default_pg)"


def head(rank, clock="0314 10:20:30"):
    return f"[rank{rank}]:[E{clock}.123456789 ProcessGroupNCCL.cpp:683]"


def work(number=41, name="ALLREDUCE", inputs=4096, outputs=None, ran=600_017):
    return (
        f"Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType={name}, "
        f"NumelIn={inputs}, NumelOut={outputs or inputs}, Timeout(ms)=600000) "
        f"ran for {ran} milliseconds before timing out."
    )


def timeout(rank, group=DEFAULT, place=None, number=41, clock="314 10:20:30", **fields):
    """As torch 2.6 and later print it."""
    start, place = head(rank, clock), rank if place is None else place
    said = f"[Rank {place}] {work(number, **fields)}"
    last = f"[{group} Rank {place}] Process group watchdog thread terminated with exception: {said}"
    return [
        f"{start} {said}",
        f"{start} [{group} Rank {place}]  failure detected by watchdog at work sequence id: "
        f"{number} PG status: last enqueued work: {number + 2}, last completed work: {number - 1}",
        f"{start} Stack trace of the failed collective: ",
        "#0 all_reduce from /venv/site-packages/torch/distributed/distributed_c10d.py:2810",
        f"#1 step from /job/train.py:{50 + rank}",
        f"{start} {last}",
        "terminate called after throwing an instance of 'c10::DistBackendError'",
        f"  what():  {last}",
    ]


def signalled(rank, enqueued=40, completed=40, clock="314 10:20:31"):
    return [
        f"{head(rank, clock)} [{DEFAULT} Rank {rank}] Received a dump signal due to a collective "
        "timeout from  rank 0 and we will try our best to dump the debug info. "
        f"Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.This is most"
    ]


def late(odd=2, **fields):
    clock = {key: value for key, value in fields.items() if key == "clock"}
    ranks = (signalled(r, **clock) if r == odd else timeout(r, **fields) for r in range(4))
    return [line for lines in ranks for line in lines]


@pytest.fixture
def log(tmp_path):
    def write(*parts, name="slurm-81.out"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for lines in parts for line in lines))
        return path

    return write


def test_what_the_messages_become(log):
    found = read(log(late()))
    group = found.group(1, "0")
    assert (group.entered, group.completed, group.members) == (43, 40, ((0, 4, 1),))
    (operation,) = group.recent
    assert (operation.number, operation.name, operation.shapes) == (41, "all_reduce", ((4096,),))
    assert operation.site == (("step", "/job/train.py", 51),)
    assert [dump.trouble for dump in found.ranks.values()] == ["timeout"] * 2 + [None, "timeout"]
    assert found.group(2, "0").entered == 40


def test_a_rank_that_raised_is_named_with_its_exception(log):
    def crash(name):
        return ["[rank1]: Traceback (most recent call last):", f"[rank1]: {name}: a secret"]

    others = [line for rank in (0, 2, 3) for line in timeout(rank)]
    report = diagnosis(log(crash("torch.OutOfMemoryError"), others))
    assert report["summary"].startswith("Rank 1 raised torch.OutOfMemoryError and never enqueued")
    assert report["findings"][0]["culprit_ranks"] == [1] and "secret" not in str(report)
    secondary = diagnosis(log(crash("torch.distributed.DistBackendError"), others))
    assert secondary["summary"].startswith("Nothing was seen of rank 1")


def test_all_have_arrived_only_if_the_jobs_size_is_known(log):
    lines = [line for rank in range(3) for line in timeout(rank)]
    assert "no other member of the group was seen" in diagnosis(log(lines))["summary"]
    assert diagnosis(log(["world_size=3"], lines))["summary"].startswith("All the members")


def test_a_log_that_does_not_give_the_jobs_size_says_so(log):
    assert "a silent one above 3" in read(log(late())).blind_spots
    assert read(log(["world_size=4"], late())).blind_spots == ""


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: f"{line}\r",
        lambda line: f"\x1b[36m(Worker pid=77)\x1b[0m \x1b[31;1m{line}\x1b[0m",
        lambda line: f" 3: [default1]:{line}",
        lambda line: f"[rank7]:{line}" if line.startswith("[rank") else line,
        lambda line: f"2026-03-14T10:20:30.1Z stderr F {line}",
        lambda line: (
            f"\r 12%|█▏  | 12/100 [00:41<05:02,  3.4s/it]\r 13%|█▎  | 13/100 [00:45<{line}"
        ),
        lambda line: textwrap.fill(line, 150, break_long_words=False, break_on_hyphens=False),
        lambda line: f"{line}\n\0\0\0\0",
    ],
    ids=["crlf", "ray", "srun", "local rank", "kubernetes", "bar", "wrapped", "holes"],
)
def test_a_log_as_people_have_it_says_the_same(log, spoil):
    size = ["world_size=8"]
    clean = read(log(size, late()))
    assert read(log(size, map(spoil, late()))) == clean


def test_ranks_that_write_into_each_others_lines(log):
    lines = [*timeout(0)[:2], *timeout(1)[:2], *signalled(2), *timeout(3)[:2]]
    assert culprits(log(["".join(lines[::2] + lines[1::2])])) == [2]


def test_a_log_for_each_rank(log, tmp_path):
    for rank in range(4):
        lines = signalled(rank) if rank == 1 else timeout(rank)
        log(lines, name=f"run/attempt_0/{rank}/stderr.log")
    assert culprits(tmp_path) == [1]


@pytest.mark.parametrize("odd", [0, 2, 3])
def test_the_rank_that_never_arrived(log, odd):
    assert culprits(log(late(odd))) == [odd]


@pytest.mark.parametrize("odd", [0, 2, 3])
def test_the_rank_that_said_nothing(log, odd):
    start = ["n1:70:70 [0] NCCL INFO comm 0x55 rank 0 nranks 4 cudaDev 0 - Init COMPLETE"]
    assert culprits(log(start, *(timeout(rank) for rank in range(4) if rank != odd))) == [odd]


@pytest.mark.parametrize("other", [{"name": "BROADCAST"}, {"inputs": 4095}])
def test_the_rank_that_made_another_call(log, other):
    assert culprits(log(timeout(0), timeout(1, **other), timeout(2), timeout(3))) == [1]


def test_no_rank_is_singled_out_when_all_arrived(log):
    (finding,) = diagnosis(log(*map(timeout, range(4))))["findings"]
    assert finding["culprit_ranks"] in ([], [0, 1, 2, 3])


def test_the_rank_in_a_message_is_the_one_in_its_group(log):
    gather = {"name": "_ALLGATHER_BASE", "inputs": 100, "outputs": 400, "number": 7}
    group = "PG ID 2 PG GUID 5(DATA_PARALLEL_GROUP)"
    waiting = [timeout(rank, group, rank // 2, **gather) for rank in (1, 3, 5)]
    path = log(*waiting, *(timeout(rank) for rank in (0, 2, 4, 6)), signalled(7))
    found = read(path).group(5, "5")
    assert (found.members, found.place, found.size) == (((1, 4, 2),), 2, 4)
    assert culprits(path) == [7]


def test_a_copy_of_the_world_is_taken_for_one(log):
    waiting = [timeout(rank, "PG ID 1 PG GUID 1", number=900) for rank in range(3)]
    assert culprits(log(*waiting, signalled(3))) == [3]


@pytest.mark.parametrize("group", ["PG 0", "PG 0 (default_pg)", DEFAULT])
def test_the_wording_of_torch_2_3_to_2_5(log, group):
    def lines(rank):
        yield f"{head(rank)} [Rank {rank}] {work()}"
        yield (
            f"{head(rank)} [{group} Rank {rank}] Timeout at NCCL work: 41, "
            "last enqueued NCCL work: 44, last completed NCCL work: 40."
        )

    path = log(*map(lines, (0, 1, 3)))
    assert (read(path).group(3, "0").entered, culprits(path)) == (44, [2])


def old(rank, number=41, ran=1_800_300):
    return [
        f"[E ProcessGroupNCCL.cpp:828] [Rank {rank}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, Timeout(ms)=1800000) ran for {ran} "
        "milliseconds before timing out."
    ]


def test_a_log_with_only_ranks_in_groups_says_so(log):
    path = log(old(0), old(2), old(3))
    assert culprits(path) == [1]
    assert "within the group" in read(path).blind_spots


def test_sibling_groups_of_one_name_are_not_compared(log):
    lines = [timeout(rank, "PG 2", rank % 2, number=7 + rank // 2) for rank in range(4)]
    names = [dump.groups[0].name for dump in read(log(*lines)).ranks.values()]
    assert names[0] == names[1] != names[2] == names[3]
    strided = [timeout(rank, "PG 2", rank // 2, number=7 + rank % 2) for rank in range(4)]
    assert "were not compared" in read(log(*strided)).blind_spots


def test_counters_of_a_group_that_sends_are_not_taken_for_collectives(log):
    found = read(log(timeout(0, name="RECV", number=9000), signalled(1, 8000, 8000)))
    assert found.group(0, "0").recent[0].transfer and found.group(0, "0").entered == 0
    assert found.ranks[1].groups == ()


@pytest.mark.parametrize(
    "clocks", [("314 10:20:30", "314 11:02:00"), ("1231 23:50:00", "101 00:30:00")]
)
def test_only_the_last_attempt_counts(log, clocks):
    path = log(late(3, clock=clocks[0]), late(1, clock=clocks[1]))
    assert culprits(path) == [1]
    assert "more than one attempt" in read(path).blind_spots


def test_attempts_in_separate_files(log, tmp_path):
    log(late(3, clock="314 10:20:30"), name="z.log")
    log(late(1, clock="315 09:00:00"), name="a.log")
    assert culprits(tmp_path) == [1]


def test_attempts_without_times(log):
    steps = [f"step {n}" for n in range(50)]
    again = [old(rank, 12, 1_800_900) for rank in (3, 0, 2)]
    assert culprits(log(old(0), old(1), old(2), steps, *again)) == [1]


def test_a_log_with_no_timeout_is_refused_with_the_reason(log):
    periodic = (
        f"[rank0]:[I314 10:20:30.1 ProcessGroupNCCL.cpp:2] [{DEFAULT} Rank 0] NCCL Work update "
        "periodically: last enqueued NCCL work: 5, last completed NCCL work: 4."
    )
    with pytest.raises(TraceError, match="no timeout of the NCCL watchdog"):
        read(log([periodic]))


def test_the_end_of_a_huge_log_is_read(log):
    path = log(itertools.repeat("step", 9))
    os.truncate(path, 1 << 36)
    with path.open("a") as file:
        file.write("\n".join(late()))
    assert culprits(path) == [2]
    assert "only the last 64 MiB" in read(path).blind_spots
