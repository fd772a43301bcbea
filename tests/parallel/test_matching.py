"""The matcher, on every place at which a modelled job with overlapping groups can go wrong."""

import json

import pytest
from msgspec.structs import replace

from futextrace.diagnosis import diagnose
from futextrace.model.events import RankDump
from futextrace.model.ranks import Group, Operation
from futextrace.model.state import Wait
from futextrace.render.json import render_json
from futextrace.render.text import render_text
from tests.parallel.simulated import Cluster, judged, observed
from tests.parallel.test_analysis import COMPUTING, IN_THE_DRIVER, node


def blame(dumps):
    snapshot = judged(dumps)
    assert len(render_text(snapshot).splitlines()) < 25
    first = snapshot.findings[0]
    return snapshot.verdict, first.kind, list(first.culprit_ranks)


def positions(cluster, rank, prefix, name="all_reduce"):
    program = cluster.programs[rank]
    return [i for i, (g, each) in enumerate(program) if g.startswith(prefix) and each.name == name]


@pytest.mark.parametrize("ahead", [1, 4, 30])
def test_a_host_that_stops_anywhere_is_the_only_culprit(ahead):
    cluster = Cluster(pipeline=3, steps=2)
    for rank in 0, 5, 11:
        for position in range(len(cluster.programs[rank])):
            dumps = cluster.run(host_stops={rank: position}, ahead=ahead)
            assert blame(dumps) == ("hung", "collective-mismatch", [rank]), position


def test_two_hosts_that_stop_are_one_finding():
    dumps = Cluster(tensor=4).run(host_stops={9: 10, 14: 10})
    assert blame(dumps)[2] == [9, 14]
    assert len(judged(dumps).findings) == 1


def test_a_device_that_stops_is_narrowed_to_the_group_that_all_have_got_to():
    cluster = Cluster(tensor=4)
    dumps = cluster.run(device_stops={9: positions(cluster, 9, "tp")[2]})
    assert blame(dumps) == ("hung", "gpu-stall", [8, 9, 10, 11])
    assert "none finished it" in judged(dumps).summary


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "broadcast"}, "Rank 9 enqueued broadcast #6 (8×128 Float) at step (train.py:10)"),
        ({"shapes": ((7, 128),)}, "Rank 9 enqueued all_reduce #6 (7×128 Float)"),
        ({"dtypes": ("Half",)}, "Rank 9 enqueued all_reduce #6 (8×128 Half)"),
    ],
)
def test_the_rank_whose_collective_differs(change, words):
    cluster = Cluster(tensor=4)
    program, position = cluster.programs[9], positions(cluster, 9, "tp")[2]
    program[position] = program[position][0], replace(program[position][1], **change)
    assert blame(cluster.run()) == ("hung", "collective-mismatch", [9])
    assert judged(cluster.run()).summary.startswith(words)


@pytest.mark.parametrize("ahead", [1, 6])
def test_the_rank_that_takes_its_groups_in_another_order(ahead):
    cluster = Cluster(pipeline=1, data=4)
    program, position = cluster.programs[3], positions(cluster, 3, "dp")[1]
    program[position : position + 2] = program[position + 1], program[position]
    verdict, kind, ranks = blame(cluster.run(ahead=ahead))
    assert (verdict, kind, ranks) == ("hung", "collective-mismatch", [3])


def test_stages_that_both_receive_first():
    cluster = Cluster(tensor=1, data=1)
    program, position = cluster.programs[0], positions(cluster, 0, "pp", "send")[1]
    program[position : position + 2] = program[position + 1], program[position]
    assert blame(cluster.run()) == ("hung", "deadlock", [0, 1])


def test_a_rank_that_left_no_dump():
    cluster = Cluster(tensor=4)
    for position in range(10, 20):
        dumps = [each for each in cluster.run(host_stops={9: position}) if each.rank != 9]
        assert blame(dumps) == ("hung", "collective-mismatch", [9]), position
    assert "rank 9 of 16" in judged(dumps).blind_spots[0]


def test_a_missing_dump_of_a_victim_does_not_take_the_blame():
    cluster = Cluster(tensor=4)
    dumps = cluster.run(host_stops={9: positions(cluster, 9, "tp")[2]})
    for missing in 0, 8, 15:
        assert blame([each for each in dumps if each.rank != missing])[2] == [9]


def test_one_dump_of_many_proves_nothing():
    cluster = Cluster(tensor=4)
    dumps = cluster.run(host_stops={9: positions(cluster, 9, "tp")[2]})
    assert judged(dumps[8:9]).verdict == "stalled"


def test_dumps_of_a_job_that_ended_well_or_was_still_running():
    cluster = Cluster()
    ended = judged(cluster.run())
    assert (ended.verdict, ended.findings) == ("unknown", ())
    early, late = (cluster.run(device_stops=dict.fromkeys(range(8), at)) for at in (3, 25))
    assert judged(early[:3] + late[3:]).verdict != "hung"


def unnoted(dump, since):
    """After a CUDA error, or with its GIL held, a rank no longer notes what has completed."""

    def stale(group):
        recent = tuple(
            replace(each, done=each.done and each.order < since) for each in group.recent
        )
        first = next((e.number for e in recent if not (e.done or e.transfer)), group.entered + 1)
        return replace(group, recent=recent, completed=first - 1)

    return replace(dump, groups=tuple(map(stale, dump.groups)))


def test_a_rank_that_stopped_noting_completions_is_blamed_only_if_it_holds_others_up():
    cluster = Cluster(tensor=4, pipeline=1, data=1)
    dumps = cluster.run(host_stops={0: 7})
    dumps[2] = unnoted(dumps[2], 3)
    assert blame(dumps) == ("hung", "collective-mismatch", [0])
    assert "Rank 2 also left unfinished" in judged(dumps).findings[0].details[0]
    dumps = cluster.run(device_stops={2: 7})
    dumps[2] = unnoted(dumps[2], 6)
    assert blame(dumps) == ("hung", "gpu-stall", [2])


def gloo(name, thread, *done):
    recent = (Operation(n, "all_reduce", d, n, thread=thread) for n, d in enumerate(done, 1))
    return Group(name, 2, len(done), completed=sum(done), recent=tuple(recent))


def test_a_side_group_that_another_thread_works_through_is_no_mismatch():
    """Rank 1 waits for rank 0's checkpoint thread, but that is not what holds up rank 0."""
    first = gloo("0", "main", True, True, True, False), gloo("1", "saver")
    second = gloo("0", "main", True, True, True), gloo("1", "saver", False)
    dumps = [RankDump(0, "flight-recorder", "", n, 2, g) for n, g in enumerate((first, second))]
    assert blame(dumps)[2] == [1]


def test_a_group_that_has_been_used_has_no_member_without_a_record():
    """Rank 1's partner left no dump. Rank 0 waits for rank 1, and is not that partner."""
    first = (replace(gloo("a", "main", True, False), size=0),)
    second = tuple(
        replace(gloo(n, "main", *done), size=0) for n, done in (("a", [True]), ("b", [True, False]))
    )
    dumps = [RankDump(0, "flight-recorder", "", n, None, g) for n, g in enumerate((first, second))]
    assert blame(dumps) == ("hung", "blocked-holder", [])


def test_a_group_with_two_backends_numbers_each_apart():
    cluster = Cluster(tensor=2, pipeline=1, data=1, steps=1)
    dumps = cluster.run(host_stops={1: len(cluster.programs[1]) - 1})
    on_host = gloo("0", None, True, True, True)
    assert blame([replace(each, groups=(*each.groups, on_host)) for each in dumps])[2] == [1]


def test_counts_alone_tell_a_late_rank_from_another_operation():
    def counting(*counts):
        groups = (Group("a", 3, sum(c.values()), library="NCCL", counts=c) for c in counts)
        return [RankDump(0, "ras", "", n, 3, (group,)) for n, group in enumerate(groups)]

    usual = {"all_reduce": 5, "broadcast": 1}
    late = counting(usual, {"all_reduce": 4, "broadcast": 1}, usual)
    assert blame(late) == ("stalled", "collective-mismatch", [1])
    other = judged(counting(usual, usual, {"all_reduce": 4, "broadcast": 2}))
    assert other.summary.startswith("Rank 2 enqueued more of broadcast (2) and ranks 0, 1 more")
    assert judged(counting(usual, usual, usual)).findings == ()


def test_a_trace_shows_why_the_rank_that_the_dumps_blame_is_late():
    cluster = Cluster(tensor=2, pipeline=1, data=2)
    dumps = cluster.run(host_stops={1: positions(cluster, 1, "tp")[2]})
    snapshot = diagnose([node([IN_THE_DRIVER, COMPUTING], size=4), observed(dumps)])
    (finding,) = snapshot.findings
    assert (finding.culprits, finding.culprit_ranks) == (("node0/101/101",), (1,))
    assert {"node0/100/100", "rank-2", "rank-3"} == set(finding.victims)


def test_a_trace_does_not_make_the_rank_that_the_dumps_blame_idle():
    cluster = Cluster(tensor=2, pipeline=1, data=1)
    for_work = Wait("accept", "work", "socket:1", "a connection", version=1, restless=True)
    snapshot = diagnose([node([for_work], size=2), observed(cluster.run(host_stops={0: 1}))])
    assert (snapshot.verdict, snapshot.findings[0].culprit_ranks) == ("stalled", (0,))


def test_the_json_of_ranks_that_are_known_only_from_dumps():
    cluster = Cluster(tensor=2, pipeline=1, data=1, steps=1)
    report = json.loads(render_json(judged(cluster.run(host_stops={1: 1}))))
    culprit, victim = report["findings"][0]["threads"]
    assert (culprit["id"], culprit["pid"], culprit["tid"]) == ("rank-1", None, None)
    assert victim["stack"][0]["function"] == "step"
    assert (report["backend"], report["processes"]) == ("dump", [])
    ahead, behind = (each for each in report["collectives"] if each["group"] == "tp0")
    assert (ahead["rank"], ahead["enqueued"], ahead["completed"]) == (0, 4, 1)
    assert (behind["rank"], behind["enqueued"], behind["divergence"]) == (1, 1, 2)
    (only,) = behind["recent"]
    assert (only["number"], only["name"], only["shapes"]) == (1, "_all_gather_base", [[8, 128]])
