"""Dumps of simulated NCCL jobs. test_real_dumps.py has those that torch wrote."""

import os
import pickle
import struct

import pytest

from benchmarks.workloads import flight_dumps
from benchmarks.workloads.flight_dumps import Call, as_json, as_pickle
from futextrace.api import TraceError
from futextrace.record.dumps import flight_file
from futextrace.record.dumps.file_ranks import ranks_of
from tests.dumps.reading import culprits, diagnosis, read

GROUPS = flight_dumps.grid(tensor=2, pipeline=2, data=3)
RANKS = range(12)
FORMS = {
    "pickle": {},
    "json": {"encode": as_json},
    "unfinished only": {"only_active": True},
    "a short ring": {"kept": 8},
}


def job(folder, odd=None, change=None, **options):
    """Five steps on each rank, but for the `odd` one's fourth."""
    steps = {rank: flight_dumps.training_step(GROUPS, rank) for rank in RANKS}
    programs = {rank: step * 5 for rank, step in steps.items()}
    if change:
        programs[odd] = steps[odd] * 3 + change(steps[odd])
    return flight_dumps.write(folder, GROUPS, programs, **options)


def stops(step):
    return step[:1]


def changed(**fields):
    return lambda step: [*step[:-2], step[-2]._replace(**fields), step[-1], *step]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("odd", [0, 9])
@pytest.mark.parametrize(
    "change",
    [
        stops,
        changed(name="_all_gather_base"),
        changed(shape=(1000, 8)),
        lambda step: [*step[:-2], step[-1], step[-2], *step],
    ],
    ids=["never arrived", "another operation", "other shapes", "another order of groups"],
)
def test_the_odd_rank_is_named_across_overlapping_groups(tmp_path, change, odd, form):
    assert culprits(job(tmp_path, odd, change, **FORMS[form])) == [odd]


@pytest.mark.parametrize("form", FORMS)
def test_a_job_that_finished_is_not_hung(tmp_path, form):
    report = diagnosis(job(tmp_path, **FORMS[form]))
    assert report["verdict"] != "hung" and not report["findings"]


def test_a_collective_that_all_reached_implicates_only_its_members(tmp_path):
    report = diagnosis(job(tmp_path, broken=lambda rank, position: (rank, position) == (4, 11)))
    assert report["verdict"] == "hung"
    assert set(report["findings"][0]["culprit_ranks"]) <= {4, 5}


@pytest.mark.parametrize("missing", [0, 11])
def test_the_rank_whose_dump_is_missing_is_named(tmp_path, missing):
    (job(tmp_path, missing, stops) / f"trace_{missing}").unlink()
    assert culprits(tmp_path) == [missing]


def test_a_victims_missing_dump_does_not_hide_the_culprit(tmp_path):
    (job(tmp_path, 9, stops) / "trace_2").unlink()
    assert diagnosis(tmp_path)["findings"][0]["culprit_ranks"] == [9]


def test_what_an_entry_becomes(tmp_path):
    found = read(job(tmp_path, 9, stops))
    group = found.group(8, "5")
    assert (group.description, group.members, group.size) == ("TENSOR", ((8, 2, 1),), 2)
    assert (group.entered, group.completed, found.ranks[8].size) == (9, 6, 12)
    first = next(each for each in group.recent if not each.done)
    assert (first.number, first.name, first.shapes) == (7, "broadcast", ((1024, 8),))
    assert (first.site[0], first.timeout) == (("step", "/job/train.py", 52), 600)
    assert found.blind_spots == ""


def test_peers_are_ranks_of_the_job_and_transfers_are_not_collectives(tmp_path):
    group = read(job(tmp_path)).group(9, "14")
    assert {(each.name, each.peer, each.transfer) for each in group.recent} == {("recv", 3, True)}
    assert group.entered == group.completed == 0


def test_a_rank_with_no_entries_is_counted_from_its_status_but_never_from_sends(tmp_path):
    found = read(job(tmp_path, 9, stops, only_active=True))
    assert (found.group(9, "5").entered, found.group(9, "5").recent) == (6, ())
    assert found.group(9, "14") is None


def batches(*done, only_active=False):
    """Rank 1's dump after some batches, each of a send to rank 0 and a receive from it."""
    groups = {"0": ("default_pg", [0, 1])}
    calls = [Call("0", "send", peer=0), Call("0", "recv", peer=0), Call("0", "send", peer=0)]
    dump = flight_dumps.dump(groups, 1, calls, 0)
    send, receive, _ = dump["entries"]
    dump["entries"] = []
    for number, is_done in enumerate(done, 1):
        end = {**send, "profiling_name": "nccl:coalesced", "input_sizes": [], "retired": is_done}
        end["state"] = "completed" if is_done else "scheduled"
        parts = [send, receive] if is_done and only_active else [send, receive, end]
        dump["entries"] += [{**part, "p2p_seq_id": number} for part in parts]
    dump["pg_status"]["0"].update(last_completed_collective=sum(done))
    return flight_file.decode(as_pickle(dump)).groups[0]


@pytest.mark.parametrize("only_active", [False, True])
def test_the_parts_of_a_batch_are_done_when_the_batch_is(only_active):
    group = batches(True, False, only_active=only_active)
    assert [(each.number, each.name, each.peer, each.done) for each in group.recent] == [
        (1, "send", 0, True),
        (1, "recv", 0, True),
        (2, "send", 0, False),
        (2, "recv", 0, False),
    ]


def test_a_collective_that_was_retired_without_completing_is_not_done():
    dump = flight_dumps.dump(GROUPS, 0, [Call("0")] * 3, 2)
    dump["entries"][2]["retired"] = True
    assert flight_file.decode(as_pickle(dump)).groups[0].completed == 2


def test_the_oldest_format_is_read_and_an_older_one_is_named(tmp_path):
    dump = flight_dumps.dump(GROUPS, 0, [Call("0")] * 3, 2)
    del dump["pg_status"]
    for entry in dump["entries"]:
        del entry["timeout_ms"], entry["thread_id"], entry["thread_name"], entry["input_dtypes"]
    (tmp_path / "rank_0").write_bytes(as_pickle({**dump, "version": "2.1"}))
    assert read(tmp_path).group(0, "0").completed == 2
    (tmp_path / "rank_0").write_bytes(as_pickle({**dump, "version": "1.5"}))
    with pytest.raises(TraceError, match=r"format 1\.5; 2\.1"):
        read(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "/d/nccl_trace_rank_{rank}",
        "/d/job4711_{rank}.pkl",
        "/d/_dump_{rank}_job4711.json",
        "/d/gpu{node}-{rank}",
        "/d/{rank}.gpu{node}",
        "/d/trace_{rank}_pid{pid}",
        "/d/rank{rank}_local_rank{local}",
        "/d/node{node}/trace_{rank}",
        "/run7/{rank}/dump_v2.pkl",
        "/d/{rank:05}",
    ],
)
def test_the_rank_is_the_number_that_tells_the_files_apart(name):
    paths = [name.format(rank=r, node=r // 4, local=r % 4, pid=9000 + 7 * r) for r in RANKS]
    assert ranks_of(paths, lambda *_: True) == (tuple(RANKS), None)


def test_two_numbers_that_both_fit_are_stated(tmp_path):
    groups = {"0": ("default_pg", [0, 1])}
    for rank in 0, 1:
        dump = flight_dumps.dump(groups, rank, [Call("0")], 1)
        (tmp_path / f"t{1 - rank}_{rank}").write_bytes(as_pickle(dump))
    assert "t0_1 was taken for rank 1, not 0" in read(tmp_path).blind_spots


def test_the_groups_in_a_dump_settle_which_number_is_its_rank(tmp_path):
    for rank in RANKS:
        (job(tmp_path / "made") / f"trace_{rank}").rename(tmp_path / f"t{rank}_{11 - rank}")
    found = read(*tmp_path.glob("t*"))
    assert (found.ranks[2].file, found.blind_spots) == ("t2_9", "")


def test_a_dump_with_no_rank_or_the_wrong_one_in_its_name_is_refused(tmp_path):
    dump = job(tmp_path) / "trace_9"
    with pytest.raises(TraceError, match="no rank in its name"):
        read(dump := dump.rename(tmp_path / "dump.pkl"))
    with pytest.raises(TraceError, match="is not of rank 1,"):
        read(dump.rename(tmp_path / "local_1"))


def test_of_two_runs_the_later_is_read(tmp_path):
    job(tmp_path / "attempt_0", 9, stops, began=1_760_000_000)
    job(tmp_path / "attempt_1", 3, stops, began=1_760_009_000)
    assert culprits(tmp_path) == [3]
    assert "a later dump of rank 0, and likewise 11 more" in read(tmp_path).blind_spots


def test_damaged_dumps_are_stated_and_the_rest_are_used(tmp_path):
    job(tmp_path, 9, stops)
    os.truncate(tmp_path / "trace_0", 3000)
    os.truncate(tmp_path / "trace_1", 0)
    os.truncate(tmp_path / "trace_2", 9)
    found = read(tmp_path)
    assert sorted(found.ranks) == list(range(3, 12))
    assert "trace_0 was left out: it is a Flight Recorder dump that is cut off" in found.blind_spots
    assert "trace_1 was left out: it is empty" in found.blind_spots
    assert "trace_2 was left out" in found.blind_spots


def test_dumps_that_lack_their_entries_say_why(tmp_path):
    dump = flight_dumps.dump(GROUPS, 0, [Call("0")] * 3, 2)
    del dump["entries"]
    (tmp_path / "trace_0").write_bytes(as_pickle(dump))
    assert "taken without their entries" in read(tmp_path).blind_spots
    (tmp_path / "trace_0").write_bytes(as_pickle({**dump, "pg_config": {}, "pg_status": {}}))
    with pytest.raises(TraceError, match="the Flight Recorder was off"):
        read(tmp_path)


HEAD = b"\x80\x02}X\x09\x00\x00\x00pg_config}s"


@pytest.mark.parametrize(
    "call",
    [b"cos\nmkdir\n(V%b\ntR", b"(V%b\nios\nmkdir\n", b"\x8c\x02os\x8c\x05mkdir\x93(V%b\ntR"],
    ids=["GLOBAL", "INST", "STACK_GLOBAL"],
)
def test_a_pickle_never_runs_code(tmp_path, call):
    data = HEAD + call % bytes(tmp_path / "ran") + b"."
    (tmp_path / "trace_0").write_bytes(data)
    with pytest.raises(TraceError, match=r"would run code \(os\.mkdir\)"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()
    pickle.loads(data)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "bomb",
    [
        b"Nr" + struct.pack("<I", 1 << 30),
        b")" + b"\x85" * 2_000_000 + b"Ns",
        b")" + b"2\x86" * 60 + b"Ns",
        b"(" + b"\x8f" * 5_000_000,
    ],
    ids=["a huge memo", "a deep key", "a key that hashes for ever", "many sets"],
)
def test_a_pickle_that_exhausts_its_worker_costs_only_itself(tmp_path, bomb):
    (job(tmp_path) / "trace_4").write_bytes(HEAD + bomb + b".")
    found = read(tmp_path)
    assert len(found.ranks) == 11
    assert "trace_4 was left out" in found.blind_spots and "memory" in found.blind_spots


def test_a_huge_dump_is_refused_unread(tmp_path):
    os.truncate(job(tmp_path) / "trace_4", 1 << 36)
    assert "larger than the 128 MiB" in read(tmp_path).blind_spots
