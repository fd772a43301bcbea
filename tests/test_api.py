"""The public API, and the `export` command that is built on it."""

import json
import os
import re
import stat

import pytest

from futextrace import api
from futextrace.render.exports import FORMATS
from tests.support.cli import futextrace
from tests.support.jobs import ROOT
from tests.support.snapshots import mutex_deadlock_events
from tests.trace.files import write_trace


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "hang.ftx", mutex_deadlock_events())


def test_events_are_placed_in_the_job(trace):
    job = api.open_job(trace)
    expected = [(event.t - 100, "node1", event) for event in mutex_deadlock_events()]
    assert list(job.events()) == expected
    assert (job.begin, job.end, job.problems) == (0, 7, [])


def test_findings_at_the_end_and_earlier(trace):
    job = api.open_job(trace)
    assert [(each.kind, each.confidence) for each in job.findings()] == [("deadlock", "proven")]
    assert job.findings(at=1.0) == ()


def test_errors(trace, tmp_path):
    with pytest.raises(api.TraceError, match="No such file"):
        api.open_job(tmp_path / "missing.ftx")
    with pytest.raises(api.UsageError, match="No trace"):
        api.open_job()
    with pytest.raises(api.UsageError, match="outside the recording"):
        api.open_job(trace).diagnose(at=float("nan"))
    with pytest.raises(api.UsageError, match="perfetto, html"):
        api.open_job(trace).export("source")


def test_the_manuals_examples_run(trace, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.S)
    exec("\n".join(examples), {})
    assert "deadlock proven" in capsys.readouterr().out
    assert (tmp_path / "hang.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize("format", FORMATS)
def test_export_writes_a_private_file(trace, tmp_path, format):
    output = tmp_path / "out"
    result = futextrace("export", trace, "--format", format, "-o", output)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert output.read_bytes() == b"".join(api.open_job(trace).export(format))
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


def test_export_overwrites_only_with_force_and_never_the_trace(trace, tmp_path):
    output, before = tmp_path / "out", trace.read_bytes()
    output.write_text("precious")
    command = "export", trace, "--format", "dot", "-o"
    refused = futextrace(*command, output)
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert output.read_text() == "precious"
    assert futextrace(*command, output, "--force").returncode == 0
    assert output.read_text().startswith("digraph")
    assert futextrace(*command, trace, "--force").returncode == 2
    assert trace.read_bytes() == before


def test_export_of_a_bad_trace_leaves_no_file(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    result = futextrace("export", "notes.txt", "--format", "dot", "-o", "out", cwd=tmp_path)
    assert result.returncode == 1 and "not a futextrace trace" in result.stderr
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_export_to_standard_output_warns_of_damage_apart(trace):
    trace.write_bytes(trace.read_bytes()[:-10])
    result = futextrace("export", trace, "--format", "jsonl", "-o", "-")
    assert json.loads(result.stdout.splitlines()[0])["type"] == "Started"
    assert result.returncode == 0 and "incomplete" in result.stderr
