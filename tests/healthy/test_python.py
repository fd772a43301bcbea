"""Python jobs that look hung, and must not be called so."""

import pytest

from tests.support.healthy import assert_never_hung
from tests.support.pythons import start

IDLE, WORKING, SLOW = ("idle", "running"), ("running", "busy"), ("idle", "running", "stalled")
JOBS = {
    "idle_pools": IDLE,
    "idle_workers": IDLE,
    "idle_asyncio": IDLE,
    "parked": IDLE,
    "until_terminated": IDLE,
    "server_outlives_main": SLOW,
    "shared_gil": WORKING,
    "long_computation": WORKING,
    "lock_contention": SLOW,
    "guarded_inversion": SLOW,
    "slow_peers": SLOW,
    "slow_tasks": SLOW,
    "lock_as_signal": SLOW,
    "flock_with_an_alarm": SLOW,
    "released_by_an_alarm": SLOW,
}
VERSIONS = ("3.11", *(pytest.param(each, marks=pytest.mark.slow) for each in ("3.8", "3.14")))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", JOBS)
def test_healthy(jobs, version, name):
    assert_never_hung(start(jobs, version, "healthy.py", name), verdicts=JOBS[name])


@pytest.mark.parametrize(("name", "verdicts"), [("idle_grpc", IDLE), ("slow_grpc", SLOW)])
def test_grpc(jobs, name, verdicts):
    assert_never_hung(start(jobs, None, "healthy.py", name), verdicts=verdicts)
