"""The real commands in a real terminal."""

import re
import signal

import psutil
import pytest

from futextrace.trace.writer import TraceWriter
from tests.support.cli import FUTEXTRACE, futextrace, report
from tests.support.jobs import build, wait_until
from tests.support.snapshots import HOSTILE_NAMES, mutex_deadlock_events
from tests.tui.tmux import Terminal

pytestmark = pytest.mark.live


@pytest.fixture
def program():
    return build("tui/deadlock_on_cue.c", name="bank")


def write_trace(path, name="transfer"):
    writer = TraceWriter(path)
    writer.write(mutex_deadlock_events(name))
    writer.close()
    return path


def recorders_in(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    here = [each for each in found if each.info["cwd"] == str(folder)]
    return [each for each in here if (each.info["cmdline"] or [])[:3] == list(FUTEXTRACE)]


def test_live_shows_a_command_as_it_hangs_and_leaves_it_running(program, tmp_path):
    cue, log = tmp_path / "cue", tmp_path / "job.log"
    with Terminal([*FUTEXTRACE, "live", "--log", log, "--", program, cue], tmp_path) as terminal:
        terminal.sees("● live")
        ready = wait_until(lambda: re.search(r"ready (\d+)\n", log.read_text()), "the job")
        job = psutil.Process(int(ready[1]))
        try:
            terminal.sees("No findings")
            cue.touch()
            screen = terminal.sees("DEADLOCK (proven)")
            assert "chatter" not in screen
            terminal.sees("┏▶")
            terminal.press("<")
            terminal.sees("No findings")
            terminal.sees("paused")
            terminal.press("Space")
            terminal.sees("DEADLOCK (proven)")
            terminal.press("3", "/", *"audit", "Enter")  # in one burst, as over ssh
            terminal.sees("/audit")
            terminal.press("w")
            terminal.sees("Saved")
            terminal.press("q")
            assert f"runs on as pid {job.pid}" in terminal.sees("exit status 0")
            terminal.close()
            wait_until(lambda: not recorders_in(tmp_path), "the recorder to go")
            written = log.stat().st_size
            wait_until(lambda: log.stat().st_size > written + 40, "the job to go on writing")
        finally:
            job.kill()
    (trace,) = tmp_path.glob("*.ftx")
    report(trace).expect("deadlock")


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "hang-up"])
def test_however_the_ui_ends_the_recorder_detaches(ending, program, jobs, tmp_path):
    (tmp_path / "cue").touch()
    job = jobs.start(program, tmp_path / "cue", ready="stuck")
    command = [*FUTEXTRACE, "live", "--backend", "ptrace", "-p", job.pid, "-o", "job.ftx"]
    with Terminal(command, tmp_path) as terminal:
        terminal.sees("DEADLOCK (proven)")
        ui = min(recorders_in(tmp_path), key=lambda process: len(process.parents()))
        if ending == "hang-up":
            terminal.close()
        else:
            ui.send_signal(getattr(signal, ending))
        wait_until(lambda: not recorders_in(tmp_path), "the recorder to go")
    saved = report(tmp_path / "job.ftx")
    saved.expect("deadlock")
    assert not [spot for spot in saved["blind_spots"] if "incomplete" in spot]
    job.wait_for("chatter", job.output().count("chatter") + 2)


def test_live_stays_open_on_a_job_that_has_ended(tmp_path):
    command = [*FUTEXTRACE, "live", "--backend", "ptrace", "--", "echo", "finished"]
    with Terminal(command, tmp_path) as terminal:
        terminal.sees("space play")
        terminal.press("C-c")
        assert "the command has ended" in terminal.sees("exit status 0")
    assert [log.read_text() for log in tmp_path.glob("echo-*.log")] == ["finished\n"]


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        (("replay", "missing.ftx"), "Cannot read missing.ftx", 1),
        (("live", "--log", "no/log", "--", "true"), "Cannot write no/log", 1),
        (("live", "--backend", "ptrace", "--", "./missing"), "Cannot run ./missing", 127),
    ],
)
def test_an_error_is_left_on_the_restored_screen(words, message, status, tmp_path):
    with Terminal([*FUTEXTRACE, *words], tmp_path) as terminal:
        screen = terminal.sees(f"exit status {status}")
    assert message in screen and "Traceback" not in screen
    assert not list(tmp_path.iterdir())


def test_replay_sends_no_colour_and_no_escape_from_the_trace(tmp_path):
    trace = write_trace(tmp_path / "job.ftx", HOSTILE_NAMES[0])
    with Terminal([*FUTEXTRACE, "replay", trace], tmp_path, env={"NO_COLOR": "1"}) as terminal:
        assert r"\x1b[2J" in terminal.sees("DEADLOCK (proven)")
        codes = re.findall(r"\x1b\[([\d;]*)m", terminal.screen("-e"))
    used = {int(number) for code in codes for number in code.split(";") if number}
    assert 1 in used
    assert not used & {*range(30, 39), *range(40, 49), *range(90, 108)}


@pytest.mark.parametrize("words", [("replay", "job.ftx"), ("live", "--", "touch", "ran")])
def test_without_a_terminal_it_points_to_report(words, tmp_path):
    result = futextrace(*words, cwd=tmp_path)
    assert result.returncode == 2
    assert "needs a terminal" in result.stderr and "report" in result.stderr
    assert not list(tmp_path.iterdir())
