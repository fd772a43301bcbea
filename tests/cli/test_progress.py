"""--progress in the trace, and when `why` stops looking."""

import sys

import pytest
from msgspec.structs import replace

from futextrace.api import open_job
from futextrace.model.events import ProcessSample, ProgressSample
from futextrace.model.snapshot import Finding, Snapshot
from futextrace.monitor.why_loop import is_settled, look_times
from tests.support.cli import futextrace


@pytest.mark.parametrize(
    "command", [("why", "--window", "1"), ("record", "--backend", "ptrace", "--duration", "2")]
)
def test_every_round_notes_the_progress_file(jobs, command):
    job = jobs.start(sys.executable, "-c", "input('ready\\n')")
    flags = ("-p", job.pid, "--progress", job.log.name, "-o", "job.ftx")
    result = futextrace(*command, *flags, cwd=jobs.folder)
    assert result.returncode == 0, result.stderr
    events = [each.event for each in open_job(jobs.folder / "job.ftx").events()]
    noted = [event for event in events if isinstance(event, ProgressSample)]
    rounds = [e for e in events if isinstance(e, ProcessSample) and e.pid == job.pid]
    assert len(noted) == len(rounds) > 1
    assert {event.path for event in noted} == {str(job.log)}
    # An overloaded machine can make an answer late.
    assert {event.size for event in noted} <= {len("ready\n"), None}


def test_why_stops_for_a_hang_that_is_already_old_enough():
    finding = Finding("abandoned-wait", "likely", "", "", (), still_for=700.0)
    hung = Snapshot(1.0, "hung", "", "ptrace", (finding,))
    assert is_settled(hung, 600.0)
    assert not is_settled(hung, 800.0)
    assert not is_settled(hung, None)
    assert not is_settled(replace(hung, verdict="stalled"), 600.0)
    assert is_settled(replace(hung, findings=(replace(finding, confidence="proven"),)), None)


def test_a_long_window_begins_with_early_looks():
    assert sum(at <= 2 for at in look_times(3600.0)) == 4
