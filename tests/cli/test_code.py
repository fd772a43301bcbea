"""--code."""

import json

from futextrace.api import open_job
from tests.support.cli import futextrace


def test_it_is_recorded_and_reading_adds_to_it(jobs):
    job, trace = jobs.start("sleep", "1000", ready=None), jobs.folder / "job.ftx"
    (jobs.folder / "my code").mkdir()
    flags = ("--code", "my code/", "--code", "trainer.data", "--window", "0.3", "-o", trace)
    assert futextrace("why", "-p", job.pid, *flags, cwd=jobs.folder).returncode == 0
    recorded = (str(jobs.folder / "my code"), "trainer.data")
    assert open_job(trace).recordings[0].started.code == recorded
    export = futextrace("export", trace, "--format", "jsonl", "-o", "-", "--code", "/on/a/node")
    assert json.dumps([*recorded, "/on/a/node"]).replace(" ", "") in export.stdout.replace(" ", "")


def test_a_missing_folder_is_refused_before_the_command_runs(tmp_path):
    result = futextrace("record", "--code", "./scr", "--", "touch", "ran", cwd=tmp_path)
    assert result.returncode == 2
    assert f"--code {tmp_path}/scr does not exist" in result.stderr
    assert list(tmp_path.iterdir()) == []
