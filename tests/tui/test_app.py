"""The app, driven by keys. UPDATE_SCREENS=1 rewrites the expected screens."""

import asyncio
import functools
import os
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from futextrace.cli.replay_source import ReplaySource
from futextrace.diagnosis import final_snapshot
from futextrace.model.errors import TraceError
from futextrace.model.gpu import Gpu
from futextrace.model.snapshot import DriverCallView, Flow, GpuView
from futextrace.render.safe import plain
from futextrace.render.text import render_text
from futextrace.trace.merge import open_traces
from futextrace.trace.writer import TraceWriter
from futextrace.tui.source import Diagnosis, Progress
from tests.parallel.simulated import Cluster, judged
from tests.support import snapshots
from tests.support.jobs import ROOT
from tests.tui import scenes
from tests.tui.driving import Injected, using

SCREENS = Path(__file__).with_name("screens")


def in_event_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(test(**arguments))

    return run


def hang(snapshot, calm_until=30):
    """A job that ran for 30 s and has been stuck for 60."""
    findings = tuple(replace(finding, still_for=60.0) for finding in snapshot.findings)
    snapshot = replace(snapshot, findings=findings)
    calm = scenes.before_the_hang(snapshot)
    return Injected(snapshot, scenes.timeline_of(snapshot), calm=calm, calm_until=calm_until)


def odd_rank():
    return final_snapshot(
        open_traces([str(ROOT / "tests/corpus/traces/released-mpi-conditional_allreduce.ftx")])
    )


def late_rank():
    return judged(Cluster(tensor=4).run(host_stops={9: 10}))


CASES = {
    "collectives": (late_rank, (80, 24), ("7",)),
    "collectives-cause": (late_rank, (80, 24), ()),
    "merged-stacks": (odd_rank, (80, 24), ("7",)),
    "cycle": (snapshots.gil_deadlock, (80, 24), ()),
    "cycle-wide": (snapshots.gil_deadlock, (160, 50), ()),
    "crowd-wide": (scenes.crowd, (160, 50), ()),
    "launched": (scenes.launched, (80, 24), ()),
    "launched-wide": (scenes.launched, (140, 32), ()),
    "launched-threads": (scenes.launched, (80, 24), ("2",)),
    "ranks": (lambda: snapshots.collective_mismatch(1000), (80, 24), ()),
    "findings": (scenes.several_findings, (80, 24), ()),
    "busy": (scenes.several_findings, (80, 24), ("n",)),
    "threads": (scenes.crowd, (80, 24), ("2",)),
    "timeline": (snapshots.gil_deadlock, (80, 24), ("3", "h")),
    "connections": (snapshots.gil_deadlock, (80, 24), ("4",)),
    "gpus": (scenes.several_findings, (80, 24), ("5",)),
    "running": (snapshots.gil_deadlock, (80, 24), ("less_than_sign",)),
    "help": (snapshots.gil_deadlock, (80, 24), ("question_mark",)),
}


@pytest.mark.parametrize("name", CASES)
@in_event_loop
async def test_screen(name):
    make, size, keys = CASES[name]
    async with using(hang(make()), size) as user:
        await user.until(lambda: user.app.timeline)
        await user.press(*keys)
        expected = SCREENS / f"{name}.txt"
        if os.environ.get("UPDATE_SCREENS"):
            expected.write_text(user.text() + "\n", encoding="utf-8")
        assert user.lines() == expected.read_text(encoding="utf-8").splitlines()


@in_event_loop
async def test_enter_follows_the_cycle_and_escape_comes_back():
    async with using(hang(snapshots.gil_deadlock())) as user:
        first_screen = user.text()
        visited = []
        for _ in range(4):
            await user.press("enter")
            visited.append(user.selected().split()[2])
        assert visited == ["8731", "8747", "8740", "8731"]
        await user.press("escape")
        assert "sender" in user.selected() and "send_loop" in user.text()
        await user.press("escape", "escape", "escape")
        assert user.text() == first_screen


@in_event_loop
async def test_enter_says_when_a_wait_leads_nowhere():
    async with using(hang(scenes.several_findings())) as user:
        await user.press("enter", "enter")
        assert "Nobody in sight can end its wait" in user.text()


@in_event_loop
async def test_a_group_opens_and_scrolls():
    async with using(hang(scenes.crowd())) as user:
        await user.press("2", "end", "up")
        assert "986 × teller-*" in user.selected()
        await user.press("enter", "end", "up")
        assert "teller-985" in user.selected()
        await user.press("enter")
        assert "deposit" in user.selected()


@in_event_loop
async def test_filter_sort_and_idle_threads():
    async with using(hang(snapshots.gil_deadlock())) as user:
        await user.press("2")
        assert "3 idle hidden" in user.text() and "pool" not in user.text()
        await user.press("i")
        assert "3 × pool-*" in user.text()
        await user.press("g", "s", "s", "s")
        rows = [line[2:].split()[0] for line in user.lines()[6:12]]
        assert rows == ["MainThread", "MainThread", "pool-0", "pool-1", "pool-2", "sender"]
        # Its letters are commands too: q would quit.
        await user.press("i", "slash", *"queue.py", "enter")
        assert "3 threads by name" in user.text() and "pool-0" in user.selected()
        await user.press("slash", "x", "enter")
        assert "No threads match" in user.text()
        await user.press("escape")
        assert "3 idle hidden" in user.text()


@in_event_loop
async def test_the_stack_can_fill_the_screen():
    async with using(hang(snapshots.gil_deadlock())) as user:
        await user.press("up", "z")
        assert "clone3" in user.text() and "DEADLOCK" not in user.text()
        await user.press("escape")
        assert "DEADLOCK" in user.text()


@in_event_loop
async def test_everything_below_a_long_graph_can_be_reached():
    crowd = replace(scenes.crowd(), blind_spots=("process 9 uses RDMA",))
    async with using(hang(crowd)) as user:
        assert "Take the two mutexes" in user.text() and "RDMA" not in user.text()
        await user.press(*["down"] * 9)
        assert "RDMA" in user.text()
        await user.press("home")
        assert "Take the two mutexes" in user.text()


@in_event_loop
async def test_moving_through_time():
    async with using(hang(snapshots.gil_deadlock())) as user:
        for keys, time, verdict in (
            (["left"], "1:29.0", "HUNG"),
            (["left_square_bracket"], "1:19.0", "HUNG"),
            (["h"], "0:30.0", "HUNG"),
            (["left"], "0:29.0", "RUNNING"),
            (["less_than_sign", "left"], "0:00.0", "RUNNING"),
            (["t", *"1:05", "enter"], "1:05.0", "HUNG"),
            (["t", *"nan", "enter"], "1:05.0", "HUNG"),
            (["greater_than_sign", "right"], "1:30.0", "HUNG"),
        ):
            await user.press(*keys)
            assert f"paused {time}" in user.text() and verdict in user.lines()[0]


@pytest.mark.parametrize(("shows_at", "lands"), [(33.5, "0:34.0"), (89.0, "1:30.0")])
@in_event_loop
async def test_h_goes_on_until_the_stall_shows(shows_at, lands):
    async with using(hang(snapshots.gil_deadlock(), calm_until=shows_at)) as user:
        await user.press("less_than_sign", "h")
        assert f"paused {lands}" in user.text() and "HUNG" in user.lines()[0]
        assert "stopped at about 0:30.0" in user.text()


@in_event_loop
async def test_h_in_a_recording_that_began_after_the_hang():
    trace = ROOT / "tests/corpus/traces/python-lock_order+bystanders.ftx"
    async with using(ReplaySource([str(trace)])) as user:
        await user.press("h")
        playhead = user.app.playhead
        assert playhead.at < playhead.end and playhead.shown.findings[0].kind == "deadlock"
        assert "transfer" in user.selected()


@pytest.mark.parametrize("verdict", ["hung", "idle", "unknown"])
@in_event_loop
async def test_every_page_opens_on_the_users_thread(verdict):
    async with using(hang(scenes.launched(verdict))) as user:
        await user.until(lambda: user.app.timeline)
        assert user.lines()[0].split()[:3] == [verdict.upper(), "train.py", "job.ftx"]
        assert "batch = pipe.recv()" in user.selected() and "raised KeyError" in user.text()
        await user.press("2")
        assert "MainThread" in user.selected()
        await user.press("3")
        assert "train.py" in user.selected()


@in_event_loop
async def test_an_idle_job_opens_on_its_own_code_rather_than_on_who_waits_for_it():
    trace = ROOT / "tests/corpus/traces/python-ok-idle_pools+bystanders.ftx"
    async with using(ReplaySource([str(trace)])) as user:
        assert "healthy.py" in user.lines()[0] and "healthy.py:" in user.selected()
        assert "Waiting for another thread" not in user.text()


@in_event_loop
async def test_a_live_job_is_named_and_keeps_its_source_in_the_past():
    hung = scenes.launched()
    source = Injected(hung, live=True, calm=replace(hung, sources={}), calm_until=90)
    source.title = "4711"
    async with using(source) as user:
        await user.press("left")
        assert "4711" not in user.lines()[0] and "batch = pipe.recv()" in user.selected()


@in_event_loop
async def test_a_job_that_crashed_is_not_called_running():
    made = scenes.launched("running")
    processes = tuple(replace(each, ended="was killed by SIGKILL") for each in made.processes)
    crashed = replace(made, processes=processes, foreground=())
    async with using(Injected(crashed)) as user:
        assert user.lines()[0].split()[0] == "ENDED" and "KeyError" in user.text()
        for page in "12":
            await user.press(page)
            assert " ended " in user.selected() and not re.search("moving|blocked", user.text())


@in_event_loop
async def test_a_culprit_far_down_the_list_is_in_view():
    hung = scenes.launched()
    others = [snapshots.thread(2, 10 + n, f"t{n}", (), process="sh") for n in range(8)]
    hung = replace(hung, threads={each.id: each for each in others} | hung.threads)
    async with using(Injected(hung)) as user:
        await user.press("2")
        await user.until(lambda: "Source" in user.text() and "MainThread" in user.selected())


@in_event_loop
async def test_empty_pipes_that_nobody_waits_on_are_hidden():
    def pipes():
        return re.findall(r"pipe (\d)", user.text().partition("\n──────")[0])

    async with using(hang(scenes.launched())) as user:
        await user.press("4")
        assert pipes() == ["9", "7"] and "1 empty pipe" in user.text()
        await user.press("i")
        assert pipes() == ["9", "7", "8"]


@in_event_loop
async def test_source_and_deaths_stay_text():
    name = "".join(snapshots.HOSTILE_NAMES[:3])
    async with using(hang(scenes.launched_with_names(name)), (160, 50)) as user:
        for page in "12":
            await user.press(page)
            assert plain(name)[:12] in user.lines()[0]
            assert f"100    {plain(name)[:12]}" in re.sub(" {4,}", "    ", user.text())
            assert all(line.isprintable() for line in user.lines())


@in_event_loop
async def test_playing_follows_the_clock_and_stops_at_the_end():
    now = 0.0
    async with using(hang(snapshots.gil_deadlock()), clock=lambda: now) as user:
        await user.press("space")
        assert "RUNNING" in user.lines()[0]
        now = 45.0
        await user.sees("HUNG")
        await user.press("space")
        now = 60.0
        await user.press("space")
        assert "0:45.0" in user.text()
        now = 200.0
        await user.sees("paused 1:30.0")


@in_event_loop
async def test_the_timeline_zooms_and_groups_ranks():
    async with using(hang(snapshots.collective_mismatch(16))) as user:
        await user.press("3")
        await user.sees("LAST RAN")
        assert "train.py" in user.selected() and "rank 3" in user.selected()
        assert "▇" in user.selected()
        await user.press("plus")
        assert "zoom ×2" in user.text() and "▇" not in user.selected()
        await user.press("g")
        await user.press("g", "enter")
        assert "[2 Threads]" in user.text() and "1003" in user.selected()


@in_event_loop
async def test_the_timeline_groups_threads_by_process():
    async with using(hang(snapshots.gil_deadlock())) as user:
        await user.press("3")
        await user.sees("pool-0")
        await user.press("g")
        assert [line[3:].split()[0] for line in user.lines() if "┃" in line] == ["client", "server"]


@in_event_loop
async def test_live_pauses_looks_back_and_saves():
    hung = snapshots.gil_deadlock()
    source = Injected(replace(scenes.before_the_hang(hung), at=20.0), live=True)
    async with using(source) as user:
        assert "● live" in user.text()
        await user.press("space")
        source.put(Diagnosis(hung, 0.0, hung.at))
        await user.sees("1:30.0")
        assert "RUNNING" in user.lines()[0] and "paused 0:20.0" in user.text()
        await user.press("left")
        assert "paused 0:19.0" in user.text()
        await user.press("space")
        assert "HUNG" in user.lines()[0]
        await user.press("w")
        await user.sees("Saved job-1.ftx")
        assert source.saves == 1


@in_event_loop
async def test_the_selection_survives_a_refresh():
    hung = snapshots.gil_deadlock()
    source = Injected(hung, live=True)
    async with using(source) as user:
        await user.press("2", "end")
        source.put(Diagnosis(replace(hung, threads=dict(reversed(hung.threads.items()))), 0, 95))
        await user.sees("1:35.0")
        assert "8747" in user.selected()


@in_event_loop
async def test_the_cursor_goes_to_the_culprit_when_a_live_job_hangs():
    source = Injected(scenes.launched("idle"), live=True)
    async with using(source) as user:
        await user.press("down")
        assert "sh 2" in user.selected()
        source.put(Diagnosis(scenes.launched(), 0, 95))
        await user.sees("HUNG")
        await user.until(lambda: "culprit" in user.selected())


@in_event_loop
async def test_the_mouse():
    async with using(hang(scenes.several_findings())) as user:
        await user.click("GPU STALL")
        assert "shut_down" in user.selected()
        await user.click("shut_down", times=2)
        assert "[2 Threads]" in user.text() and "freer" in user.selected()
        await user.click("serve")
        await user.click('"reload"')
        assert "reload" in user.selected()
        await user.click("3 Timeline")
        await user.click("▇▇▇▇▇▇▇▇")
        assert "RUNNING" in user.lines()[0]
        await user.click("? help")
        assert "this help" in user.text()


@in_event_loop
async def test_copy_and_themes():
    async with using(hang(snapshots.gil_deadlock())) as user:
        before, dark = user.text(), next(iter(user.strips()[1])).style.bgcolor
        await user.press("c")
        assert user.app.clipboard == render_text(user.app.playhead.shown)
        await user.press("d")
        light = next(iter(user.strips()[1])).style.bgcolor
        assert user.text() == before
        assert sum(dark.triplet) < 200 and sum(light.triplet) > 600


@in_event_loop
async def test_a_long_load_shows_progress_and_an_error_ends_it():
    source = Injected(None, Progress("Opening", 0.5))
    async with using(source, wait=False) as user:
        await user.sees("50%")
        await user.press("2", "space", "left", "h", "enter", "c", "z", "question_mark")
        source.put(TraceError("It is not a trace."))
        await user.until(lambda: user.app.failure)
    assert user.app.failure.cause == "It is not a trace."


@in_event_loop
async def test_replay_of_a_trace_file(tmp_path):
    writer = TraceWriter(tmp_path / "bank.ftx")
    writer.write(snapshots.mutex_deadlock_events())
    writer.close()
    async with using(ReplaySource([str(writer.path)])) as user:
        assert "DEADLOCK (proven)" in user.text()
        await user.press("less_than_sign")
        assert "No findings" in user.text()
        await user.press("3")
        await user.sees("0:02.0")


@pytest.mark.parametrize("size", [(20, 5), (60, 16), (300, 90)])
@in_event_loop
async def test_any_size_of_terminal(size):
    async with using(hang(scenes.crowd(50))) as user:
        first_screen = user.text()
        await user.pilot.resize_terminal(*size)
        await user.press(*"234561")
        await user.pilot.resize_terminal(80, 24)
        await user.press("1")
        assert user.text() == first_screen


@pytest.mark.parametrize("name", snapshots.HOSTILE_NAMES, ids=range(len(snapshots.HOSTILE_NAMES)))
@in_event_loop
async def test_hostile_names_stay_text(name):
    hostile = snapshots.hostile(name)
    thread = next(iter(hostile.threads))
    flow = Flow(last_writer=thread, last_reader=name)
    hostile = replace(
        hostile,
        connections=(replace(hostile.connections[0], outbound=flow),),
        gpus=(GpuView(name, Gpu(0, name, name)),),
        driver_calls=(DriverCallView(thread, name, 1, True), DriverCallView(name, name, 1, False)),
    )
    source = hang(hostile)
    source.title = name
    async with using(source, (160, 50)) as user:
        await user.until(lambda: user.app.timeline)
        for page in "123456":
            await user.press(page)
            assert plain(name)[:12] in "\n".join(user.lines()[4:])
            assert all(line.isprintable() for line in user.lines())
        await user.press("1", "enter")
        await user.click("Needs", beyond=12)  # a link, which has the name in its thread id
        assert " 2 blocked" in user.selected()
