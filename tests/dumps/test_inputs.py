"""Folders, mixtures and strays, through the commands."""

import json
import os
import shutil
from pathlib import Path

import pytest

from futextrace.api import TraceError, open_job
from futextrace.cli.replay_source import ReplaySource
from futextrace.render.exports import FORMATS
from futextrace.tui.source import Diagnosis
from tests.dumps.reading import culprits, diagnosis, read
from tests.dumps.test_flight_recorder import job, stops
from tests.dumps.test_logs import late
from tests.support.cli import futextrace, report

CORPUS = Path(__file__).parents[1] / "corpus"


@pytest.fixture
def dumps(tmp_path):
    return job(tmp_path / "dumps", 9, stops)


@pytest.fixture
def trace(tmp_path):
    """Of a deadlock in one process."""
    (tmp_path / "traces").mkdir()
    return Path(
        shutil.copy(CORPUS / "traces/case-c-rust-mutex-order.ftx", tmp_path / "traces/a.ftx")
    )


def test_report_on_a_folder(dumps):
    found = report(dumps)
    assert (found["verdict"], found.first["culprit_ranks"]) == ("hung", [9])
    (culprit,) = (each for each in found.first["threads"] if each["role"] == "culprit")
    assert (culprit["id"], culprit["pid"]) == ("rank-9", None)


def test_every_export_takes_dumps(dumps):
    opened = open_job(dumps)
    exported = {format: b"".join(opened.export(format)) for format in FORMATS}
    events = map(json.loads, exported["jsonl"].splitlines())
    assert sum("flight-recorder" in event.values() for event in events) == 12
    assert b"rank 9" in exported["html"].lower() and b"rank 9" in exported["dot"].lower()


def test_replay_takes_dumps(dumps):
    (shown,) = (
        each for each in ReplaySource([str(dumps)]).updates() if isinstance(each, Diagnosis)
    )
    assert shown.snapshot.verdict == "hung"


def test_a_folder_of_traces_is_its_traces(trace):
    assert diagnosis(trace.parent) == diagnosis(trace)


def test_dumps_beside_a_trace_change_neither_its_times_nor_its_finding(dumps, trace):
    alone, both = open_job(trace), open_job(trace, dumps)
    assert (both.begin, both.end) == pytest.approx((alone.begin, alone.end))
    assert alone.findings()[0].kind in [finding.kind for finding in both.findings()]
    assert 9 in culprits(trace, dumps)


def test_a_damaged_trace_in_a_folder_is_stated(trace):
    (trace.parent / "b.ftx").write_bytes(trace.read_bytes()[:12])
    assert "b.ftx was left out: it is cut off" in read(trace.parent).blind_spots
    assert diagnosis(trace.parent)["verdict"] == "hung"


def test_whatever_else_is_in_a_folder_is_passed_over(dumps):
    (dumps / "model.pt").write_bytes(b"PK\x03\x04\0")
    (dumps / "legacy.pkl").write_bytes(b"\x80\x02ctorch\nTensor\n")
    (dumps / "data.jsonl").write_text('{"text": "a"}\n' * 1000)
    for huge in "model.pt", "legacy.pkl", "data.jsonl":
        os.truncate(dumps / huge, 1 << 40)
    (dumps / "config.json").write_text('{"backend": "NCCL", "entries": []}')
    (dumps / "stdout.log").touch()
    (dumps / "loop").symlink_to(dumps)
    (dumps / "dangling").symlink_to("nowhere")
    (dumps / "trace_99").symlink_to("/dev/zero")
    os.mkfifo(dumps / "pipe")
    found = read(dumps, dumps / "trace_3")
    assert (len(found.ranks), found.blind_spots) == (12, "")


def test_files_are_told_apart_by_content(tmp_path):
    (tmp_path / "trace_0.ftx").write_text("\n".join(late()))
    assert culprits(tmp_path) == [2]


@pytest.mark.parametrize("content", [b"", b"hello\n", b"\x7fELF\0", b"\x80\x02]q\0.", b"{}", None])
def test_a_file_of_no_kind_gets_what_is_accepted(tmp_path, content):
    path = tmp_path / "file"
    path.mkdir() if content is None else path.write_bytes(content)
    with pytest.raises(TraceError, match=r"traces.*Flight Recorder dumps.*RAS.*watchdog") as error:
        open_job(path)
    assert str(path) in error.value.cause


def test_a_stray_is_an_error_beside_traces_and_a_blind_spot_beside_dumps(dumps, trace, tmp_path):
    (stray := tmp_path / "notes.txt").write_text("hello")
    result = futextrace("report", trace, stray)
    assert result.returncode == 1 and "notes.txt is not a futextrace trace" in result.stderr
    assert "notes.txt was left out" in read(dumps, stray).blind_spots


def test_text_from_a_dump_stays_text(dumps):
    for path in dumps.iterdir():
        path.write_bytes(path.read_bytes().replace(b"TENSOR", b"\x1b[2J\x07X"))
    (dumps / "trace_\x1b[2J").write_bytes(b"\x80\x02pg_config")
    printed = futextrace("report", dumps).stdout
    assert "\x1b" not in printed and printed.count("\\x1b[2J") >= 2
