"""Hangs that only history explains."""

import sys

import pytest

from tests.support.jobs import PROGRAMS, build
from tests.support.watching import record_from_the_start, stop_when_hung, verdicts_throughout

pytestmark = pytest.mark.ebpf


def test_a_message_read_with_nobody_woken(jobs):
    _, recorder = record_from_the_start(jobs, build("messages/startup.cpp"), "skip")
    report = stop_when_hung(recorder)
    finding = report.expect(
        "lost-message", "poll_network", "wait_for_peers", bystanders=["log_statistics"]
    )
    assert (finding["stage"], finding["confidence"]) == ("read-not-woken", "likely")
    assert finding["messages"] == "none lost: 32 B sent and read each way."
    assert any("last read" in event["text"] for event in finding["last_events"])
    assert len(report["findings"]) == 1


def test_a_start_up_that_completes_is_left_alone(jobs):
    job, recorder = record_from_the_start(jobs, build("messages/startup.cpp"), "signal")
    job.wait_for("started", 2)
    assert "hung" not in verdicts_throughout(recorder, 4)


def test_a_lost_wake_up_names_the_waiter_and_the_sleeping_worker(jobs):
    _, recorder = record_from_the_start(jobs, build("messages/job_queue.cpp"), "lose")
    report = stop_when_hung(recorder)
    finding = report.expect(
        "abandoned-wait", "fetch_batch", "wait_for_job", bystanders=["heartbeat"]
    )
    assert finding["edges"][0]["evidence"] == "history"
    assert finding["stage"] is None


def test_a_lost_wake_up_in_a_container_has_symbols_from_its_files(jobs):
    (jobs.folder / "inside").mkdir()
    program = build("messages/job_queue.cpp")
    script = f"mount -t tmpfs none inside && cp {program} inside/queue && exec inside/queue lose"
    container = ("unshare", "--pid", "--mount", "--net", "--fork", "--mount-proc", "--kill-child")
    _, recorder = record_from_the_start(jobs, *container, "sh", "-c", script)
    stop_when_hung(recorder).expect("abandoned-wait", "fetch_batch", "wait_for_job")


def test_the_condvar_probe_proves_that_the_notify_came_first(jobs):
    program = build("messages/job_queue.cpp")
    _, recorder = record_from_the_start(jobs, program, "lose", flags=["--probe", "condvar"])
    finding = stop_when_hung(recorder).expect("abandoned-wait", "fetch_batch", "wait_for_job")
    assert finding["stage"] == "lost-wakeup"
    assert "ms before" in finding["details"][0]


def test_a_worker_that_is_only_slow_is_left_alone(jobs):
    job, recorder = record_from_the_start(jobs, build("messages/job_queue.cpp"), "slow")
    job.wait_for("last")
    assert "hung" not in verdicts_throughout(recorder, 4)


def test_the_usual_waker_has_exited(jobs):
    _, recorder = record_from_the_start(jobs, build("messages/departed_waker.cpp"))
    finding = stop_when_hung(recorder).expect("abandoned-wait", "consume", bystanders=["heartbeat"])
    assert "('producer'), which used to end this wait, exited" in finding["details"][0]


def test_an_exchange_over_a_connection_for_each_direction(jobs):
    _, recorder = record_from_the_start(jobs, sys.executable, PROGRAMS / "messages" / "mesh.py")
    finding = stop_when_hung(recorder).expect("lost-message", "receive_greetings", "wait_for_peers")
    assert finding["stage"] == "read-not-woken"
