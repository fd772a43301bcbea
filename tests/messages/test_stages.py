"""Each stage at which a message can stop, and the healthy exchanges that look the same."""

import sys

import pytest

from tests.support.cli import Recorder, why
from tests.support.jobs import PROGRAMS
from tests.support.watching import record_from_the_start, stop_when_hung, verdicts_throughout

EXCHANGE = (sys.executable, PROGRAMS / "messages" / "exchange.py")


def placed(jobs, *arguments):
    job = jobs.start(*EXCHANGE, *arguments)
    job.tell()
    job.wait_for("placed")
    return job


@pytest.mark.parametrize("family", ["tcp4", "unix"])
def test_never_accepted(jobs, family):
    finding = why(placed(jobs, "unaccepted", family)).expect(
        "lost-message", "wait_for_configuration"
    )
    assert finding["stage"] == "unaccepted"


@pytest.mark.parametrize("family", ["tcp4", "tcp6", "unix"])
def test_delivered_but_unread(jobs, family):
    report = why(placed(jobs, "unread", family))
    finding = report.expect("lost-message", "wait_for_configuration")
    assert finding["stage"] == "unread"
    assert finding["messages"] == "10 B delivered but unread."
    assert "call" in report.functions("victim")


def test_edge_triggered_reader_leaves_bytes_behind(jobs):
    finding = why(placed(jobs, "edge-triggered")).expect("lost-message", "serve_edge_triggered")
    assert finding["messages"] == "6 B delivered but unread."
    assert "EAGAIN" in finding["advice"]


@pytest.mark.ebpf
@pytest.mark.parametrize(
    ("mode", "family"),
    [("peer-died", "tcp4"), ("peer-died", "unix"), ("peer-closed", "tcp4"), ("peer-reset", "tcp4")],
)
def test_peer_leaves_a_request_unanswered(jobs, mode, family):
    _, recorder = record_from_the_start(jobs, *EXCHANGE, mode, family)
    finding = stop_when_hung(recorder).expect("lost-message", "call_through_future")
    assert finding["stage"] == "peer-closed"
    if mode == "peer-died":
        assert "SIGKILL" in str([finding["summary"], finding["details"], finding["last_events"]])


@pytest.mark.ebpf
def test_short_write_beside_a_listener_and_a_heartbeat(jobs):
    _, recorder = record_from_the_start(jobs, *EXCHANGE, "short-write")
    report = stop_when_hung(recorder)
    finding = report.expect(
        "deadlock", "call", "read_frames", bystanders=["accept_more", "heartbeat"]
    )
    assert finding["messages"].startswith("none lost: 115 B sent and read one way, 100 B the other")


@pytest.mark.ebpf
def test_the_probes_and_the_kernel_agree_on_the_ledger(jobs):
    totals = {}
    for family in ("tcp4", "unix"):  # the kernel counts the first, and only the probes the second
        job = jobs.start(*EXCHANGE, "unread", family)
        recorder = Recorder(jobs, "-p", job.pid, name=f"{family}.ftx")
        job.tell()
        [connection] = [
            c for c in stop_when_hung(recorder)["connections"] if c["far"] and c["inbound"]
        ]
        flows = (connection["outbound"], connection["inbound"])
        totals[family] = sorted((flow["written"], flow["unread"], flow["read"]) for flow in flows)
        assert all(flow["last_writer"] and flow["last_reader"] for flow in flows)
    assert totals["tcp4"] == totals["unix"] == [(100, 0, 100), (110, 10, 100)]


@pytest.mark.ebpf
@pytest.mark.parametrize(
    ("mode", "seconds"), [("slow", 7), ("log-stream", 4), ("keep-alive", 4), ("subscriber", 4)]
)
def test_healthy_exchanges_are_never_hung(jobs, mode, seconds):
    job, recorder = record_from_the_start(jobs, *EXCHANGE, mode)
    job.wait_for("placed")
    assert "hung" not in verdicts_throughout(recorder, seconds)
    assert why(job)["verdict"] != "hung"
