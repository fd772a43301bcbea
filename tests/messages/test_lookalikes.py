"""Hangs, and the healthy jobs that differ from them in one detail."""

import sys

import pytest

from tests.support.cli import why
from tests.support.healthy import assert_never_hung
from tests.support.jobs import PROGRAMS, wait_until

PROGRAM = (sys.executable, PROGRAMS / "messages" / "lookalikes.py")


@pytest.mark.parametrize(
    ("name", "kind", "culprit"),
    [
        ("background_child_keeps_the_pipe", "abandoned-wait", "background_child_keeps_the_pipe"),
        ("consumers_joined_without_a_sentinel", "deadlock", "get"),
        ("short_write_beside_a_heartbeat", "deadlock", "short_write_beside_a_heartbeat"),
        ("shutdown_without_a_sentinel", "abandoned-wait", "get"),
        ("events_awaited_crosswise", "deadlock", "meet"),
    ],
)
def test_hang(jobs, name, kind, culprit):
    job = jobs.start(*PROGRAM, name)
    report = wait_until(lambda: (found := why(job))["verdict"] == "hung" and found, "the hang")
    report.expect(kind, culprit, bystanders=["heartbeat"])


@pytest.mark.parametrize(
    "name",
    [
        "slow_child_keeps_the_pipe",
        "consumers_with_nothing_to_do",
        "lock_held_while_a_server_works",
        "subscriber_until_interrupted",
        "pool_joined_for_ever",
    ],
)
def test_healthy(jobs, name):
    assert_never_hung(jobs.start(*PROGRAM, name))
