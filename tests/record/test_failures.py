"""Exceptions, reaped children and signal handlers, as read from live processes."""

import signal
import time
from pathlib import Path

import pytest

from futextrace.model.events import BlindSpot, Exited, ProcessInfo, Raised
from futextrace.record.sampler import Sampler
from tests.support import pythons
from tests.support.jobs import build, wait_until
from tests.support.sampling import sample_events, sample_until

SOURCE = (pythons.SCRIPTS / "failures.py").read_text().splitlines()
LINE = next(number for number, text in enumerate(SOURCE, 1) if "# the failure" in text)


def raised_by(jobs, version, name):
    pid = int(pythons.start(jobs, version, "failures.py", name).wait_for("ready"))
    sample_until(pid, lambda sample: all(each.wait for each in sample.threads))
    events = sample_events(pid)
    assert "secret" not in repr(events)
    assert not [event for event in events if isinstance(event, BlindSpot)]
    return [event for event in events if isinstance(event, Raised)]


def assert_is_the_failure(found):
    (raised,) = found
    frame = raised.stack[0]
    assert (raised.exception, raised.tid) == ("BadBatch", None)
    assert (frame.function, Path(frame.file).name) == ("Trainer.validate", "failures.py")
    assert frame.line == LINE


@pythons.versions(*pythons.MAIN)
def test_the_exception_of_a_process_that_lingers(jobs, version):
    assert_is_the_failure(raised_by(jobs, version, "joins_a_thread"))
    assert_is_the_failure(raised_by(jobs, version, "runs_atexit"))
    assert raised_by(jobs, version, "handled_as_pytest_does") == []


@pythons.versions(*pythons.MAIN)
def test_the_exception_of_a_multiprocessing_child(jobs, version):
    for name in "child_raises", "child_turns_it_into_exit":
        found = raised_by(jobs, version, name)
        if found or version in ("3.8", "3.9", "3.10", "3.11"):  # later ones free it first
            assert_is_the_failure(found)
    assert raised_by(jobs, version, "child_returns") == []
    assert raised_by(jobs, version, "child_exits") == []


@pythons.versions("3.11")
@pytest.mark.parametrize("seen_alive", [False, True])
def test_a_parent_remembers_how_its_children_ended(jobs, version, seen_alive):
    job = pythons.start(jobs, version, "failures.py", "reaps_children")
    worker, tool = map(int, job.wait_for("ready").split())
    sampler, events = Sampler(), []
    try:
        if seen_alive:
            events += sampler.round(time.monotonic(), [job.pid, worker], peers=False)
        job.tell()
        job.wait_for("reaped")
        for _ in range(3):
            events += sampler.round(time.monotonic(), [job.pid], peers=False)
    finally:
        sampler.close()
    exits = [e for e in events if isinstance(e, Exited) and (e.status or e.signal)]
    assert sorted((e.pid, e.status, e.signal, e.parent, e.remembered) for e in exits) == sorted(
        [(worker, None, 9, job.pid, not seen_alive), (tool, 1, None, job.pid, True)]
    )
    assert len({e.started for e in events if isinstance(e, ProcessInfo) and e.pid == worker}) == 1


@pytest.mark.parametrize(
    "flags", ["", "once", "mask", "mask,info", "nodefer,info", "user", "user,mask,info"]
)
def test_the_signal_that_a_thread_is_handling(jobs, flags):
    job = jobs.start(build("native/crash.c"), "sleeps", flags)
    sample = sample_until(
        job.pid, lambda sample: sample.threads[0].wait and sample.threads[0].stack
    )
    assert sample.threads[0].handling == (signal.SIGUSR1 if "user" in flags else signal.SIGSEGV)


def test_a_pool_shows_that_it_keeps_starting_workers(jobs):
    job = pythons.start(jobs, None, "failures.py", "initializer_raises")

    def turnover():
        wait = sample_until(job.pid, lambda sample: sample.threads[0].wait).threads[0].wait
        return wait.facts if wait.facts.get("newest_worker", 0) > 10 else None

    facts = wait_until(turnover, "workers to be restarted")
    assert (facts["pool_size"], facts["unfinished"], facts.get("max_tasks")) == (2, 1, None)


def test_a_handler_that_returns_is_told_from_one_that_does_not(jobs):
    stuck, pager = (jobs.start(build("native/crash.c"), mode) for mode in ("sleeps", "pages"))

    def checksum(job):
        sample = sample_until(job.pid, lambda sample: sample.threads[0].interrupted)
        return sample.threads[0].interrupted

    before = checksum(stuck), checksum(pager)
    wait_until(lambda: checksum(pager) != before[1], "the next fault")
    assert checksum(stuck) == before[0]
