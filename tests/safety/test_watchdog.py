"""`--kill --hang-after` spares healthy jobs whatever befalls them, and every hang fires the hook.

The jobs mostly sleep, so several are tried at once.
"""

import contextlib
import json
import os
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

from futextrace.api import open_job
from futextrace.model.events import ProcessSample, Resumed
from tests.corpus.table import cases
from tests.support import pythons
from tests.support.cli import Recorder
from tests.support.freezers import freezer
from tests.support.jobs import PROGRAMS, Jobs, wait_until

pytestmark = pytest.mark.live
LIMIT = 8
PAUSE = LIMIT + 1
CASES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(PROGRAMS.glob("cases/*/case.json"))
}
SPARED = [name for name, case in CASES.items() if case.get("spared")]
HANGS = [name for name, case in CASES.items() if case["kinds"]]
# The second enters the driver as soon as it has loaded it, before a probe can see the call begin.
ONLY_SPINS = ("py-empty-shard-spins", "gpu-stall-beside-heartbeats")
SPIN = "echo ready; while :; do :; done"
CASE_MOMENTS = 5  # a case ends after two minutes


def start_case(name, jobs):
    if not cases.INSTALLED.is_dir():
        pytest.skip("the cases need tests/corpus/needs.sh")
    job = cases.start(PROGRAMS / "cases" / name, jobs)
    job.tell()
    cases.await_position(job, jobs.folder)
    return job


def start_steps(name, jobs):
    return jobs.start(sys.executable, PROGRAMS / "cli" / "steps.py", name)


def start_healthy(name, jobs):
    return pythons.start(jobs, None, "healthy.py", name)


STEPPING = {
    name: partial(start_steps, name)
    for name in ("results_from_a_thread", "replies_from_a_child", "join_of_a_logger")
}
ADVANCING = STEPPING | {
    name: partial(start_healthy, name)
    for name in (
        "chain_to_a_worker_that_advances",
        "lock_contention",
        "guarded_inversion",
        "loader_that_ticks",
        "event_loop_that_ticks",
    )
}
HEALTHY = ADVANCING | {name: partial(start_case, name) for name in SPARED}


def tree(job):
    root = psutil.Process(job.pid)
    return [root, *root.children(recursive=True)]


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Watched:
    def __init__(self, jobs, job, *flags, backend):
        self.jobs, self.job, self.acted = jobs, job, jobs.folder / "acted"
        flags = ["--hang-after", LIMIT, "--on-hang", "touch acted", *flags]
        self.recorder = Recorder(jobs, "-p", job.pid, *flags, backend=backend)

    def events(self, kind):
        events = (each.event for each in open_job(self.recorder.trace).events())
        return [event for event in events if isinstance(event, kind)]

    def check(self):
        ended = [each for each in (self.job, self.recorder.job) if each.process.poll() is not None]
        assert not ended and not self.acted.exists(), self.recorder.job.output()

    def watch(self, seconds):
        """Until the recorder has looked at the job that much later."""
        time.sleep(seconds)
        now = time.monotonic()
        wait_until(lambda: self.check() or self.events(ProcessSample)[-1].t > now, "another look")


def plain(watched, moments):
    watched.watch(2 * LIMIT)


def starved(watched, moments):
    """On one CPU beside a spinner, and at the least weight there is: 0.3% of the spinner's."""
    cpu = max(os.sched_getaffinity(0))
    threads = [thread.id for process in tree(watched.job) for thread in process.threads()]
    for tid in threads:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(tid, [cpu])
            os.sched_setscheduler(tid, os.SCHED_IDLE, os.sched_param(0))
    for process in tree(watched.job):  # where the kernel shares a CPU among sessions first
        with contextlib.suppress(OSError):
            Path(f"/proc/{process.pid}/autogroup").write_text("19")
    spinner = watched.jobs.start("taskset", "-c", cpu, "sh", "-c", SPIN)
    watched.watch(1.5 * LIMIT)
    spinner.process.kill()
    watched.watch(1)


def frozen(file_system, watched, moments, *, with_recorder=False):
    processes = tree(watched.job) + (tree(watched.recorder.job) if with_recorder else [])
    with freezer(file_system, processes) as freeze:
        for _ in range(moments):
            time.sleep(random.uniform(0, 3))
            freeze(True)
            time.sleep(PAUSE)
            freeze(False)
        watched.watch(1)
        assert watched.events(Resumed)


def suspended(watched, moments):
    """Every other stop waits for the recorder to be at work, which it seldom is."""
    recorder = psutil.Process(watched.recorder.job.pid)
    for moment in range(moments):
        time.sleep(random.uniform(0.5, 3))
        watched.check()
        everyone = tree(watched.recorder.job) + tree(watched.job)
        used = time.clock_gettime_ns(clock := ~recorder.pid << 3 | 2)
        give_up = time.monotonic() + 1
        while moment % 2 == 0 and time.clock_gettime_ns(clock) == used:
            if time.monotonic() > give_up:
                break
            time.sleep(0.0005)
        send(everyone, signal.SIGSTOP)
        time.sleep(PAUSE)
        send(random.sample(everyone, len(everyone)), signal.SIGCONT)
    watched.watch(1)
    assert watched.events(Resumed)


TROUBLES = {
    "plain": plain,
    "starved": starved,
    "frozen v1": partial(frozen, "cgroup"),
    "frozen v2": partial(frozen, "cgroup2"),
    "frozen v1 with the recorder": partial(frozen, "cgroup", with_recorder=True),
    "suspended": suspended,
}


def survive(folder, name, trouble, moments=1, backend="ptrace"):
    jobs = Jobs(folder / f"{name} {trouble}".replace(" ", "-"))
    jobs.folder.mkdir()
    try:
        watched = Watched(jobs, HEALTHY[name](jobs), "--kill", backend=backend)
        TROUBLES[trouble](watched, moments)
    finally:
        jobs.end_all()


def together(folder, trials):
    with ThreadPoolExecutor(len(trials)) as pool:
        runs = {trial: pool.submit(survive, folder, *trial) for trial in trials}
    errors = {trial: run.exception() for trial, run in runs.items() if run.exception()}
    skips = [error for error in errors.values() if isinstance(error, pytest.skip.Exception)]
    assert len(skips) == len(errors), "\n".join(f"{key}: {error}" for key, error in errors.items())
    if skips:
        raise skips[0]


def test_a_job_that_advances_survives_a_pause(tmp_path):
    troubles = ("frozen v1", "frozen v2", "frozen v1 with the recorder", "suspended")
    together(tmp_path, list(zip([*STEPPING, *STEPPING], troubles, strict=False)))


@pytest.mark.slow
@pytest.mark.ebpf
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("names", [ADVANCING, SPARED], ids=["advancing", "spared"])
def test_healthy_jobs_survive(tmp_path, names, trouble):
    moments = 1
    if trouble == "suspended":
        moments = CASE_MOMENTS
        if names is ADVANCING:  # the rest of the 200
            moments = -((CASE_MOMENTS * len(SPARED) - 200) // len(ADVANCING))
    # The probes matter most where they count calls into a driver.
    backends = {name: "ebpf" if name.startswith(("gpu", "replies")) else "ptrace" for name in names}
    together(tmp_path, [(name, trouble, moments, backends[name]) for name in names])


@pytest.fixture
def jobs():
    """In a folder with a short name, since Ray makes sockets there."""
    with tempfile.TemporaryDirectory() as folder:
        started = Jobs(Path(folder))
        yield started
        started.end_all()


@pytest.mark.slow
@pytest.mark.ebpf
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", HANGS)
def test_every_hang_fires_the_hook(jobs, name):
    if not cases.INSTALLED.is_dir():
        pytest.skip("the cases need tests/corpus/needs.sh")
    flags = ["--progress", "job-0.log"] if name in ONLY_SPINS else []
    job = cases.start(PROGRAMS / "cases" / name, jobs)
    if from_the_start := CASES[name]["mode"] == "record":
        watched = Watched(jobs, job, *flags, backend="ebpf")
    job.tell()
    cases.await_position(job, jobs.folder)
    if not from_the_start:
        watched = Watched(jobs, job, *flags, backend="ptrace")
    wait_until(watched.acted.exists, "the hook")
