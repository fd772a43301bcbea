"""`live --folder` in a real terminal."""

import pytest

from tests.support.cli import FUTEXTRACE, Recorder
from tests.support.jobs import build
from tests.tui.tmux import Terminal


@pytest.mark.slow
def test_the_ui_follows_a_folder_as_its_job_hangs(jobs):
    cue = jobs.folder / "cue"
    job = jobs.start(build("tui/deadlock_on_cue.c", name="bank"), cue)
    with Terminal([*FUTEXTRACE, "live", "--folder", jobs.folder], jobs.folder) as terminal:
        terminal.sees("Waiting for a trace")
        recorder = Recorder(jobs, "-p", job.pid, backend="ptrace")
        terminal.sees("No findings")
        cue.touch()
        terminal.sees("DEADLOCK (proven)")
        terminal.press("<")
        terminal.sees("No findings")
        recorder.stop()
        terminal.sees("The recorders have finished")
        terminal.press("q")
        terminal.sees("exit status 0")
