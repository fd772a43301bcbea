"""The short cuts that keep a large pool cheap to read give what the long way gives."""

import os
import signal
import sys
import time

import psutil
import pytest
from msgspec.structs import replace

from futextrace.analysis.links import candidates
from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model.events import ProcessSample
from futextrace.record import reader
from futextrace.record.sampler import Sampler
from tests.support.jobs import wait_until
from tests.support.sampling import sample_once

# Past the number of pipes that are all measured, and of processes that are listed one by one.
POOL = """
import multiprocessing, os, time
lock = multiprocessing.Lock()
def take(_):
    lock.acquire()
    time.sleep(1e6)
pool = multiprocessing.get_context("fork").Pool(20)
input("ready\\n")
pool.map(take, range(19), chunksize=1)
"""

READER = """
import os
pipes = [os.pipe() for _ in range(40)]
os.write(pipes[0][1], b"abc")
print("ready", flush=True)
os.write(pipes[-1][1], bytes(1 << 20))
"""


@pytest.fixture
def pool(jobs):
    job = jobs.start(sys.executable, "-c", POOL)
    job.workers = [child.pid for child in psutil.Process(job.pid).children()]
    job.sampler = Sampler()
    yield job
    job.sampler.close()


@pytest.fixture
def decoded(monkeypatch):
    """The pids whose waits have been decoded."""
    pids, decode = [], reader.decode_waits
    monkeypatch.setattr(reader, "decode_waits", lambda s: pids.append(s.process.pid) or decode(s))
    return pids


def take(pool):
    return pool.sampler.round(time.monotonic(), [pool.pid, *pool.workers], peers=False)


def samples(events):
    return {event.pid: event for event in events if isinstance(event, ProcessSample)}


def come_to_rest(pool, decoded):
    def repeated():
        decoded.clear()
        found = samples(take(pool))
        return not set(decoded) & set(pool.workers) and found

    return wait_until(repeated, "a round that decodes no worker")


def timeless(sample):
    """Nor with its memory, since reading a worker can bring its pages in."""
    threads = [replace(thread, asleep_for=None) for thread in sample.threads]
    return replace(sample, t=0, memory=None, threads=threads)


def test_an_idle_worker_is_not_decoded_again_and_nothing_is_lost(pool, decoded, monkeypatch):
    repeated = come_to_rest(pool, decoded)
    monkeypatch.setattr(reader.Reader, "repeat", lambda *_: None)
    again = samples(take(pool))
    assert set(decoded) >= set(pool.workers)
    for pid in pool.workers:
        assert repeated[pid].threads[0].wait.nature == "work"
        assert timeless(repeated[pid]) == timeless(again[pid])


def test_a_worker_that_is_stopped_or_killed_at_rest_is_noticed(pool, decoded):
    come_to_rest(pool, decoded)
    stopped, killed = pool.workers[-2:]
    os.kill(stopped, signal.SIGSTOP)
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: samples(take(pool))[stopped].threads[0].state == "T", "the stop to show")
    wait_until(lambda: killed not in samples(take(pool)), "the death to show")


def test_a_hang_after_rest_is_found_and_shared_groups_change_nothing(pool, decoded, monkeypatch):
    come_to_rest(pool, decoded)
    pool.sampler.close()  # so that the store below hears of each process
    pool.tell()
    observed = Observations()

    def hung():
        for event in take(pool):
            observed.add(event)
        snapshot = diagnose([observed])
        return snapshot.findings and len(snapshot.findings[0].victims) >= 19 and snapshot

    shared = wait_until(hung, "the hang")
    monkeypatch.setattr(candidates, "_FEW", 1000)
    assert diagnose([observed]) == shared


def test_a_worker_that_gets_a_task_is_decoded_again(pool, decoded):
    come_to_rest(pool, decoded)
    pool.tell()

    def kinds():
        found = samples(take(pool))
        return [
            found[pid].threads[0].wait and found[pid].threads[0].wait.kind for pid in pool.workers
        ]

    wait_until(lambda: kinds().count("mp-lock") == 18, "the workers to wait for the lock")


def test_reading_a_worker_leaves_its_memory_shared(pool):
    def own():
        return sum(psutil.Process(pid).memory_full_info().uss for pid in pool.workers)

    wait_until(lambda: all(psutil.Process(p).status() == "sleeping" for p in pool.workers), "rest")
    before = own()
    take(pool)
    assert (own() - before) / len(pool.workers) < 150_000


def test_of_many_pipes_the_awaited_one_is_measured(jobs):
    job = jobs.start(sys.executable, "-c", READER)
    wait_until(lambda: sample_once(job.pid).threads[0].wait, "the write to block")
    sample = sample_once(job.pid)
    measured = {file.fd: file.queued for file in sample.files if file.queued is not None}
    assert measured == {sample.threads[0].wait.files[0].fd: 65536}
