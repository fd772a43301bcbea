"""When `watch` acts, and what it leaves out. Its recorders and its clock are simulated."""

import os
import shutil
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from futextrace.model.errors import FutextraceError
from futextrace.model.state import Wait
from futextrace.monitor.cluster import folder, joint_view, watch_loop
from futextrace.trace import growing, recording
from tests.cluster.simulated import World, call, looping, mismatched_from, rank_1_works
from tests.support.cli import futextrace

LONG = 120


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path / "traces")
    world.folder.mkdir()
    for module in (folder, joint_view, watch_loop, growing):
        monkeypatch.setattr(module, "time", world)
    monkeypatch.setattr(watch_loop, "Interrupts", lambda: SimpleNamespace(any=lambda: False))
    return world


def watch(world, **options):
    """What it reported and said, each verdict on the way, and what its hook was told."""
    mark = world.folder.parent / "hook"
    hook = f'echo "$FUTEXTRACE_KIND in $FUTEXTRACE_TRACE" >>{mark}'
    options = {"hang_after": 8, "on_hang": hook, "duration": LONG} | options
    said, reports, verdicts = [], [], set()
    display = SimpleNamespace(say=said.append, report=lambda found, _: reports.append(found))
    update = joint_view.JointView.update
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            joint_view.JointView,
            "update",
            lambda view: (update(view), verdicts.add(view.snapshot.verdict))[0],
        )
        watch_loop.watch(watch_loop.WatchOptions(str(world.folder), **options), display)
    (report,) = reports
    told = mark.read_text() if mark.exists() else None
    return SimpleNamespace(report=report, said=said, verdicts=verdicts, hook=told)


@pytest.mark.parametrize(
    "odd",
    [{}, {"skew": 3600}, {"skew": -3600}, {"start": 15}, {"keep": 4}],
    ids=["alike", "clock ahead", "clock behind", "late", "past dropped"],
)
def test_a_mismatch_runs_the_hook_once_it_has_lasted(world, odd):
    world.record(mismatched_from(20), [0, 1, 3])
    world.record(mismatched_from(20), [2], **odd)
    result = watch(world)
    assert result.hook == f"collective-mismatch in {world.folder}\n"
    assert result.report.findings[0].culprit_ranks == (1,) and not result.report.blind_spots
    assert 28 <= world.at <= 31 and 28 <= result.report.at + 1 <= 32


def test_recorders_that_sample_seldom_and_out_of_step_are_each_awaited(world):
    for rank in range(4):
        world.record(mismatched_from(20), [rank], gap=10, start=2.5 * rank)
    assert watch(world).hook and world.at < 60


def test_writes_that_arrive_in_bursts_as_over_nfs(world):
    for rank in range(4):
        world.record(mismatched_from(90), [rank], burst=35, start=8 * rank)
    assert watch(world, duration=300).hook and world.at < 180


def test_one_rank_that_ends_is_not_the_end_of_those_not_heard_yet(world):
    world.record(looping, [0], end=5)
    world.record(looping, [1, 2, 3], gap=18, end=36)
    world.sleep(2)
    assert watch(world).report.summary == "The job has ended" and world.at >= 36


def test_a_diagnosis_that_fails_does_not_end_the_watch(world, monkeypatch):
    def diagnose(*arguments, real=joint_view.diagnose):
        return 1 / 0 if 10 < world.at < 25 else real(*arguments)

    monkeypatch.setattr(joint_view, "diagnose", diagnose)
    world.record(mismatched_from(5))
    result = watch(world)
    assert result.hook and world.at >= 25 and sum("diagnosis failed" in s for s in result.said) == 1


def test_a_healthy_job_is_reported_when_it_ends(world):
    world.record(looping, end=30)
    result = watch(world)
    assert (result.hook, result.report.summary) == (None, "The job has ended")
    assert "hung" not in result.verdicts and 30 <= world.at < 35


def test_a_wait_that_is_not_proven_needs_hang_after_for_the_hook(world):
    world.record(mismatched_from(5))
    result = watch(world, hang_after=None)
    assert (result.report.verdict, result.hook) == ("hung", None) and world.at < 20
    assert "needs proof, or --hang-after" in result.said[-1]


@pytest.mark.parametrize("how", [{"silent": (3, 1e9)}, {"start": 1e9}], ids=["silent", "absent"])
def test_a_wait_for_a_rank_that_is_not_seen_is_no_hang(world, how):
    world.record(rank_1_works, [0, 2, 3])
    world.record(rank_1_works, [1], **how)
    result = watch(world)
    assert result.hook is None and "hung" not in result.verdicts
    assert [each.node for each in result.report.suspects] == ["node2"] * ("silent" in how)
    assert any("rank 1 of 4 could not be seen" in spot for spot in result.report.blind_spots)


def test_a_silent_recorders_last_sample_is_not_compared_with_later_ones(world):
    def phases(rank, at):
        return call("MPI_Allreduce" if at < 12 else "MPI_Barrier", int(at // 6))

    world.record(phases, [0, 2, 3])
    world.record(phases, [1], silent=(11, 1e9))
    result = watch(world, duration=60)
    assert result.hook is None and "hung" not in result.verdicts


def test_the_hook_waits_for_a_silent_recorder_to_come_back(world):
    world.record(mismatched_from(5), [0, 1, 2])
    world.record(mismatched_from(5), [3], silent=(8, 70))
    result = watch(world)
    assert result.hook and 70 <= world.at < 80
    assert any("node4 has written no recent sample" in text for text in result.said)
    assert any("needs samples of every rank" in text for text in result.said)


def test_silence_of_every_recorder_is_neither_a_hang_nor_an_end(world):
    world.record(mismatched_from(5), silent=(9, 1e9))
    result = watch(world)
    assert (result.hook, result.report.verdict, len(result.report.suspects)) == (None, "unknown", 4)
    assert world.at >= LONG


@pytest.mark.parametrize("silent_from", [1.1, 10], ids=["at its start", "later"])
def test_ranks_that_wait_beside_a_lost_recorder_are_not_idle(world, silent_from):
    world.record(lambda *_: Wait("accept", "work", "socket:1", "a connection"), [0, 1, 2], start=2)
    world.record(looping, [3], start=1, silent=(silent_from, 1e9))
    report = watch(world, duration=60).report
    assert (report.verdict, [each.node for each in report.suspects]) == ("unknown", ["node4"])


def test_a_job_ends_though_one_recorder_was_lost(world):
    world.record(looping, [0, 1, 2], end=50)
    world.record(looping, [3], silent=(10, 1e9))
    result = watch(world)
    assert world.at < 70 and [each.node for each in result.report.suspects] == ["node4"]


@pytest.mark.parametrize("skew", [0, 3600])
@pytest.mark.parametrize("ending", [{"end": 20}, {"silent": (20, 1e9)}], ids=["whole", "cut"])
@pytest.mark.parametrize("names", ["job", "next"])
def test_an_earlier_run_does_not_count(world, ending, names, skew):
    world.record(mismatched_from(0), skew=skew, **ending)
    world.sleep(21)
    world.record(looping, [0, 2, 3], run=names, start=23, end=50)
    world.record(looping, [1], run=names, start=36, end=50)
    result = watch(world)
    assert result.hook is None and "hung" not in result.verdicts
    assert len(result.report.processes) == 4 and not result.report.suspects


def test_old_traces_alone_are_no_job_even_if_they_are_copied_in(world, tmp_path):
    world.record(mismatched_from(0), silent=(20, 1e9))
    world.sleep(1000)
    old = world.folder.rename(tmp_path / "old")
    world.folder.mkdir()
    world.each_step = lambda: (
        world.at == 1002 and shutil.copytree(old, world.folder, dirs_exist_ok=True)
    )
    result = watch(world, duration=20)
    assert (result.hook, result.report.verdict) == (None, "unknown")
    assert "earlier run" in result.report.blind_spots[0]


def test_a_requeued_job_is_judged_without_the_recorders_that_were_killed(world):
    world.record(looping, silent=(10, 1e9))
    world.record(mismatched_from(25), run="again", start=15)
    result = watch(world)
    assert result.hook and not result.report.suspects and world.at < 55


def test_a_rank_that_left_before_the_watch_began_is_the_cause(world):
    world.record(rank_1_works, [0, 2, 3])
    world.record(rank_1_works, [1], end=3)
    world.sleep(6)
    result = watch(world)
    assert result.hook and result.report.findings[0].culprit_ranks == (1,)


def test_the_progress_file_sets_the_clock(world):
    log = world.folder / "train.log"
    world.each_step = lambda: world.at <= 30 and log.write_text("." * int(4 * world.at))
    world.record(rank_1_works)
    assert watch(world, progress=str(log)).hook and 38 <= world.at <= 42


def test_no_chunk_is_decoded_twice(world, monkeypatch):
    decoded = []
    for module in (growing, recording):
        monkeypatch.setattr(
            module,
            "unpack",
            lambda chunk, *rest, real=module.unpack: (decoded.append(chunk), real(chunk, *rest))[1],
        )
    world.record(looping, [0])
    watch(world, duration=40)
    later = [chunk.position for chunk in decoded if chunk.first > 1002]
    assert len(later) == len(set(later)) > 30


def test_it_reads_on_past_damage_and_other_files(world):
    def damage():
        if world.at == 6.25:
            path = world.folder / "job-2.ftx"
            path.write_bytes(path.read_bytes()[:-9] + b"\0" * 9)

    (world.folder / "slurm.out").write_text("step 1\n")
    (world.folder / "notes.ftx").write_text("step 1\n")
    os.mkfifo(world.folder / "pipe.ftx")
    world.record(mismatched_from(20))
    sleep = world.sleep
    world.sleep = lambda seconds: (sleep(seconds), damage())
    result = watch(world)
    assert result.hook and "notes.ftx is not a futextrace trace" in result.report.blind_spots[0]


def test_metrics_say_who_is_to_blame_and_keep_names_as_text(world):
    world.folder = world.folder.rename(world.folder.with_name('a"} 1\nb\\'))
    world.record(mismatched_from(5))
    path = world.folder.parent / "job.prom"
    watch(world, metrics=str(path), on_hang=None)
    values = {}
    for family in text_string_to_metric_families(path.read_text()):
        for sample in family.samples:
            assert sample.labels.pop("folder") == str(world.folder)
            values[(sample.name.removeprefix("futextrace_"), *sample.labels.values())] = (
                sample.value
            )
    assert values["hung",] == values["culprit_rank", "1"] == values["verdict", "hung"] == 1
    assert values["recorders", "live"] == 4 and values["standstill_seconds",] >= 8


def test_metrics_replace_no_other_file(world):
    notes = world.folder / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(FutextraceError, match="does not hold futextrace's metrics"):
        watch(world, metrics=str(notes))
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [(["missing"], "Cannot watch missing"), ([".", "--metrics", "no/x"], "Cannot write no/x")],
)
def test_bad_places_are_refused_at_once(tmp_path, words, message):
    result = futextrace("watch", *words, cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr
