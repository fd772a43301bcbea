"""The user's code: --code and --save-source."""

import json
import sys

from futextrace.api import events, open_job
from tests.support.cli import futextrace
from tests.support.sampling import sample_until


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


def test_source_is_shown_live_and_stored_only_on_request(jobs):
    script, line = jobs.folder / "job.py", "time.sleep(1000)  # the user's line"
    script.write_text(f"import time\nprint('ready')\n{line}\n")
    job = jobs.start(sys.executable, script)
    sample_until(job.pid, lambda sample: sample.threads[0].wait)
    for name, flags in ("plain.ftx", ()), ("saved.ftx", ("--save-source",)):
        trace = jobs.folder / name
        assert line in futextrace("why", "-p", job.pid, "--window", 1, "-o", trace, *flags).stdout
        stored = [e for e in open_job(trace).events() if isinstance(e.event, events.SourceText)]
        assert len(stored) == len(flags)
        assert (line in futextrace("report", trace).stdout) == bool(flags)
