"""RAS reports, written here as NCCL's client_support.cc lays them out."""

import json

import pytest

from futextrace.api import TraceError
from tests.dumps.reading import culprits, diagnosis, read


def member(place, rank, counts=None, **status):
    """Two nodes of four GPUs, whose addresses are not in the order of their ranks."""
    where = {"host": f"10.0.0.{9 - rank // 4}", "pid": 700 + rank % 4}
    found = {"rank": place, **where, "cuda_dev": rank % 4, "nvml_dev": rank % 4, "status": status}
    return found if counts is None else {**found, "collective_counts": {"Reduce": 0, **counts}}


def communicator(name, ranks, odd=(), missing=(), **status):
    usual = {"AllReduce": 50, "AllGather": 9}
    present = [
        member(place, rank, {**usual, **dict(odd).get(rank, {})}, init_state=0, async_error=0)
        for place, rank in enumerate(ranks)
        if rank not in missing
    ]
    absent = [member(ranks.index(rank), rank, **status) for rank in missing]
    return {"hash": name, "size": len(ranks), "ranks": present, "missing_ranks": absent}


def as_json(*communicators):
    count = len(communicators)
    report = {"nccl_version": "2.29.1", "timestamp": "2026-03-14 10:20:30"}
    return json.dumps(
        {**report, "communicators_count": count, "communicators": communicators}, indent=2
    )


WORLD = list(range(8))


def as_text(*sections, size=8, errors="MISMATCH"):
    return f"""NCCL version 2.27.3 compiled with CUDA 12.9
CUDA runtime version 12090, driver version 12080

Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      2          4            1          8        8

Communicators... (0.00s)
=============

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         2         4  {size:8}         8   RUNNING  {errors}

Errors
======

""" + "\n\n".join(sections)


def mismatch(*lines, name="00c1d2e3f4a5b6c7", operation="AllReduce"):
    heading = f"Communicator ranks have different {operation} operation counts"
    return "\n  ".join((f"#0-0 ({name}) MISMATCH", heading, *lines))


def on(rank):
    return f"-- GPU {rank % 4} managed by process {700 + rank} on node 10.0.0.{rank // 4}"


ONE_BEHIND = mismatch(
    "7 ranks have launched up to operation 50", f"Rank 5 has launched up to operation 49 {on(5)}"
)


@pytest.fixture
def saved(tmp_path):
    def write(text, name="ras.out"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_json_ranks_are_those_of_the_communicator_that_has_everyone(saved):
    pair = communicator("0xb", [2, 6], {6: {"AllGather": 8}})
    path = saved(as_json(pair, communicator("0xa", WORLD)))
    found = read(path)
    group = found.group(6, "0xb")
    assert (group.counts, group.entered) == ({"all_reduce": 50, "all_gather": 8}, 58)
    assert (group.members, group.place, found.ranks[6].host) == (((2, 2, 4),), 1, "10.0.0.8")
    assert culprits(path) == [6]


def test_json_a_rank_that_waits_elsewhere_is_a_victim(saved):
    behind = {"AllReduce": 49}
    world = communicator("0xa", WORLD, {2: behind, 6: behind})
    assert culprits(saved(as_json(world, communicator("0xb", [2, 6], {6: behind})))) == [6]


def test_json_with_no_communicator_of_everyone_says_how_it_numbered(saved):
    halves = communicator("0xa", WORLD[:4]), communicator("0xb", WORLD[4:])
    assert "numbered by node and GPU" in read(saved(as_json(*halves))).blind_spots


@pytest.mark.parametrize("dead", [False, True])
@pytest.mark.parametrize("comma", [",", ""], ids=["valid", "2.28.9"])
def test_json_a_missing_rank(saved, comma, dead):
    text = as_json(communicator("0xa", WORLD, missing=[3], unresponsive=True, considered_dead=dead))
    before, _, after = text.rpartition('"nvml_dev": 3,')
    path = saved(f'OK\n{before}"nvml_dev": 3{comma}{after}\n$ ')
    assert read(path).ranks[3].trouble == ("dead" if dead else "silent")
    assert culprits(path) == [3]


def test_of_several_reports_the_last_whole_one_counts(saved, tmp_path):
    first, second = (
        as_json(communicator("0xa", WORLD, {rank: {"AllReduce": count}}))
        for rank, count in ((1, 48), (4, 49))
    )
    assert culprits(saved(first + second)) == [4]
    assert culprits(saved(first + second[:-90])) == [1]
    saved(second, "later")
    assert culprits(tmp_path) == [4]
    with pytest.raises(TraceError, match="cut off"):
        read(saved(second[:-90]))


@pytest.mark.parametrize("text", [as_json(communicator("0xa", WORLD)), as_text(errors="OK")])
def test_a_healthy_job_has_no_finding(saved, text):
    assert len(read(saved(text)).ranks) == 8
    assert not diagnosis(saved(text))["findings"]


@pytest.mark.parametrize(
    "spoil", [str, "{}\r".format, "gpu01: {}".format, lambda line: line.replace(" ", "\xa0")]
)
def test_text_one_rank_behind(saved, spoil):
    path = saved("\n".join(map(spoil, as_text(ONE_BEHIND).splitlines())))
    assert read(path).group(5, "0xc1d2e3f4a5b6c7").counts == {"all_reduce": 49}
    assert culprits(path) == [5]


@pytest.mark.parametrize("operation", ["AllGather", "collective"])
def test_text_names_the_few_that_are_ahead_so_the_rest_are_behind(saved, operation):
    section = mismatch(
        "6 ranks have not launched any operations",
        "2 ranks have launched up to operation 1",
        f"Rank 1 {on(1)}",
        f"Rank 6 {on(6)}",
        operation=operation,
    )
    assert culprits(saved(as_text(section))) == [0, 2, 3, 4, 5, 7]


@pytest.mark.parametrize("line", [f"Rank 5 {on(5)}", "The missing rank: 5"])
def test_text_a_dead_process(saved, line):
    dead = (
        "DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n"
        "  Process 705 on node 10.0.0.1 managing GPU 1"
    )
    absent = (
        f"#0-0 (00c1d2e3f4a5b6c7) INCOMPLETE\n  Missing communicator data from 1 rank\n  {line}"
    )
    path = saved(as_text(dead, absent, errors="INCOMPLETE"))
    assert (read(path).ranks[5].trouble, culprits(path)) == ("dead", [5])


def test_text_that_names_no_rank_asks_for_json(saved):
    halves = mismatch(*(f"4 ranks have launched up to operation {n}" for n in (50, 49)))
    with pytest.raises(TraceError, match=r"does not say which ranks.*ncclras -f json"):
        read(saved(as_text(halves)))


def test_text_about_part_of_the_job_says_whose_numbers_those_are(saved):
    lines = (
        "3 ranks have launched up to operation 50",
        f"Rank 1 has launched up to operation 49 {on(5)}",
    )
    spots = read(saved(as_text(mismatch(*lines), size=4))).blind_spots
    assert "not within the job" in spots and "process 705 on 10.0.0.1" in spots
    with pytest.raises(TraceError, match="process 705 on"):
        read(saved(as_text(mismatch(*lines), mismatch(*lines, name="ab"), size=4)))


def test_text_that_is_cut_off_is_not_taken_for_a_healthy_job(saved):
    whole = as_text(ONE_BEHIND)
    for end in "Errors\n===", "  Communicator ranks", "  7 ranks", "  Rank 5":
        with pytest.raises(TraceError):
            read(saved(whole[: whole.index(end)]))
