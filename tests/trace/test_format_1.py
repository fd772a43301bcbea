"""A real recording in format 1, which every later release must go on reading. Never remake it."""

from collections import Counter
from pathlib import Path

from futextrace.api import open_job
from tests.support.cli import report

TRACE = Path(__file__).with_name("format-1.ftx")


def test_it_opens_whole():
    job = open_job(TRACE)
    assert Counter(type(event).__name__ for _, _, event in job.events()) == {
        "Started": 1,
        "ProcessInfo": 1,
        "Executed": 1,
        "Spawned": 2,
        "ProcessSample": 10,
        "Activity": 8,
        "LongWait": 2,
        "Stopped": 1,
    }
    assert job.problems == []


def test_it_gives_its_finding():
    finding = report(TRACE).expect("deadlock", "deposit", "audit")
    assert finding["confidence"] == "proven"
    labels = {edge["resource"]["label"] for edge in finding["edges"]}
    assert {"mutex accounts", "mutex audit_log"} <= labels
