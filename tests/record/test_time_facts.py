"""What judging progress needs: the age of a sleep, time without a CPU, freezers and --progress."""

import contextlib
import os
import signal
import sys
import time

import psutil
import pytest

from futextrace.model.events import BlindSpot, ProcessSample, ProgressSample, Resumed
from futextrace.record import progress
from futextrace.record.job import Job
from futextrace.record.progress import ProgressFile
from futextrace.record.sampler import Sampler
from futextrace.record.session import Options, Session
from futextrace.record.sleep_ages import SleepAges
from futextrace.record.threads import look_at
from futextrace.tracee import procfs
from futextrace.tracee.cpu_clocks import CpuClocks
from tests.support.freezers import FREEZERS, freezer
from tests.support.jobs import wait_until
from tests.support.sampling import sample_once, sample_until

needs_sched = pytest.mark.skipif(
    procfs.read_last_ran("thread-self") is None, reason="this kernel has no /proc/PID/sched"
)
WAITS_FOR_A_LOCK = (
    "import threading; lock = threading.Lock(); lock.acquire(); print('ready'); lock.acquire()"
)


@pytest.fixture
def take():
    """Samples a process with one sampler."""
    sampler = Sampler()

    def sample(job):
        events = sampler.round(time.monotonic(), [job.pid], peers=False)
        return next(event for event in events if isinstance(event, ProcessSample))

    yield sample
    sampler.close()


def age(sample):
    return sample.threads[0].asleep_for or 0


def asleep_since(sample):
    """No earlier than the truth, to the millisecond to which ages are rounded."""
    return sample.t - age(sample) + 0.001


def aged(take, job, seconds):
    return wait_until(lambda: age(sample := take(job)) >= seconds and sample, "an old sleep")


def echo(jobs):
    return jobs.start(sys.executable, "-c", "while True: input('ready\\n')")


@needs_sched
def test_a_first_look_knows_how_old_a_sleep_is(jobs):
    began = time.monotonic()
    job = echo(jobs)
    sample = sample_until(job.pid, lambda sample: age(sample) >= 1)  # each with a new sampler
    assert asleep_since(sample) >= began - 0.1


@needs_sched
@pytest.mark.parametrize("pause", [False, True], ids=["input", "SIGSTOP"])
def test_waking_or_a_pause_starts_the_age_again(jobs, take, pause):
    job = echo(jobs)
    aged(take, job, 0.5)
    if pause:
        job.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: procfs.read_stat(job.pid).state == "T", "the stop")
        aged(take, job, 0.5)
    woken = time.monotonic()
    if pause:
        job.process.send_signal(signal.SIGCONT)
    else:
        job.tell()
        job.wait_for("ready", 2)
    assert asleep_since(aged(take, job, 0.001)) >= woken - 0.1


@needs_sched
def test_a_sleep_is_read_once_and_never_lends_its_age_to_an_earlier_look(jobs, monkeypatch):
    job = echo(jobs)
    ages = SleepAges(job.pid, CpuClocks())

    def look():
        return look_at(job.pid, job.pid, may_trace=True)

    def measured():
        return ages.measure(time.monotonic(), [look()]).get(job.pid, 0)

    wait_until(lambda: measured() > 0.2, "an old sleep")
    earlier = look()
    with monkeypatch.context() as patch:
        patch.delattr(procfs, "read_last_ran")
        assert measured() > 0.2
    job.tell()
    job.wait_for("ready", 2)
    wait_until(lambda: measured() > 0.2, "another old sleep")
    assert SleepAges(job.pid, CpuClocks()).measure(time.monotonic(), [earlier]) == {job.pid: 0}


@needs_sched
def test_a_cpu_is_never_dated_by_another_cpus_clock():
    ours, clocks = min(os.sched_getaffinity(0)), CpuClocks()
    wait_until(lambda: clocks.read([ours]) or clocks.monotonic_time(ours, 0.001), "a reading")
    assert clocks.monotonic_time(ours + 1, 0.001) is None
    assert clocks.monotonic_time(ours, 1e12) is None


def test_threads_that_share_a_cpu_have_a_run_delay_and_no_age(jobs):
    if procfs.read_schedstat(os.getpid(), os.getpid()) is None:
        pytest.skip("this kernel has no schedstat")
    cpu, began = min(os.sched_getaffinity(0)), time.monotonic()
    script = f"import os; os.sched_setaffinity(0, [{cpu}]); print('ready')\nwhile True: pass"
    job, _ = (jobs.start(sys.executable, "-c", script) for _ in range(2))
    sample = sample_until(
        job.pid, lambda s: s.threads[0].state == "R" and s.threads[0].run_delay > 0.3
    )
    assert sample.threads[0].run_delay < time.monotonic() - began
    assert sample.threads[0].asleep_for is None


@pytest.fixture(params=FREEZERS)
def freezable(request, jobs):
    job = jobs.start(sys.executable, "-c", WAITS_FOR_A_LOCK)
    with freezer(request.param, [job]) as freeze:
        yield job, freeze


@needs_sched
def test_a_freeze_is_seen_and_does_not_age_a_wait(freezable, take):
    job, freeze = freezable
    assert not aged(take, job, 0.5).frozen
    freeze(True)
    assert take(job).frozen and sample_once(job.pid).frozen
    thawed = time.monotonic()
    freeze(False)
    sample = aged(take, job, 0.001)
    assert not sample.frozen and asleep_since(sample) >= thawed


@pytest.fixture
def log(tmp_path):
    """A path, and a function that gives one round's events for it."""
    path = tmp_path / "train.log"
    watched = ProgressFile(str(path))

    def events():
        watched.check()
        return watched.events(0.0)

    yield path, events
    watched.close()


def sizes(events):
    return [event.size for event in events if isinstance(event, ProgressSample)]


def worker(path):
    children = psutil.Process().children()
    return next(c for c in children if c.status() != "zombie" and str(path) in c.cmdline())


@pytest.mark.live
def test_a_missing_progress_file_is_one_blind_spot_until_it_appears(log, monkeypatch):
    monkeypatch.setattr(progress, "_WAIT", 100.0)
    path, events = log
    sample, spot = events()
    assert sample == ProgressSample(0.0, str(path), None, None)
    assert "No such file" in spot.text and "Check the path" in spot.text
    assert events() == [sample]
    path.write_text("step 1")
    assert events() == [ProgressSample(0.0, str(path), 6, path.stat().st_mtime_ns)]


@pytest.mark.live
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["blocks", "dies"])
def test_rounds_outlive_a_stat_that_never_returns(log, monkeypatch, fate):
    path, events = log
    path.write_text("1")
    wait_until(lambda: sizes(events()) == [1], "the first answer")
    stuck = worker(path)
    stuck.send_signal(fate)
    wait_until(lambda: stuck.status() in ("stopped", "zombie"), "the worker to fall silent")
    monkeypatch.setattr(progress, "_WAIT", 0.3)
    first = events()
    assert sizes(first) == [None] and isinstance(first[1], BlindSpot)
    path.write_text("22")
    if fate == signal.SIGSTOP:
        assert sizes(events()) == [None]
        stuck.resume()
    wait_until(lambda: sizes(events()) == [2], "answers to come again")


WATCHES_FOR_PAUSES = """
import sys, time
from futextrace.record.pauses import Pauses
pauses = Pauses()
print("ready")
while not pauses.take():
    time.sleep(0.05) if sys.argv[1] == "asleep" else sum(range(10**5))
print("paused")
"""


@pytest.mark.parametrize("doing", ["asleep", "at work"])
def test_the_recorder_notices_its_own_pause(jobs, doing):
    job = jobs.start(sys.executable, "-c", WATCHES_FOR_PAUSES, doing)
    job.process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    assert "paused" not in job.output()
    job.process.send_signal(signal.SIGCONT)
    job.wait_for("paused")


def test_a_freeze_between_two_rounds_is_noticed(freezable):
    job, freeze = freezable
    events = []
    recorded = Job.of_command("job", job.pid, None)
    with contextlib.closing(Session(recorded, events.extend, Options("ptrace"))) as recording:
        recording.attach()
        freeze(True)
        until = time.monotonic() + 2
        wait_until(lambda: recording.step() is None or time.monotonic() > until, "the freeze")
        freeze(False)
        events.clear()
        recording.round()
    assert [type(e) for e in events if isinstance(e, Resumed | ProcessSample)][-2:] == [
        Resumed,
        ProcessSample,
    ]
