"""What each kind of Python wait is decoded as, on real interpreters."""

import time

import psutil
import pytest

from futextrace.model.events import BlindSpot, ProcessSample
from futextrace.model.state import Owner
from futextrace.record.sampler import Sampler
from tests.support.jobs import wait_until
from tests.support.pythons import MAIN, OTHERS, start, versions
from tests.support.sampling import sample_until

GONE = "gone"


class Seen:
    """One round over a job, with the first process's threads by name."""

    def __init__(self, pid, events):
        failures = [e.text for e in events if isinstance(e, BlindSpot) and "could not" in e.text]
        assert not failures
        self.samples = {e.pid: e for e in events if isinstance(e, ProcessSample)}
        self.waits = {thread.name: thread.wait for thread in self.samples[pid].threads}
        self.names = {thread.tid: thread.name for thread in self.samples[pid].threads}

    def brief(self, name):
        wait = self.waits.get(name)
        owners = (
            (self.names.get(o.tid, o.pid) if o.pid else GONE for o in wait.owners) if wait else ()
        )
        return wait and (wait.kind, wait.nature, *owners)

    def strangers(self, name):
        return (
            {self.names[tid] for tid in self.waits[name].strangers} if self.waits[name] else set()
        )


def settle(job, expected, also=lambda seen: True):
    """Sample until these threads are in these waits: name -> (kind, nature, owners...)."""
    sampler, actual = Sampler(), {}

    def matches():
        pids = [job.pid, *(child.pid for child in psutil.Process(job.pid).children(True))]
        seen = Seen(job.pid, sampler.round(time.monotonic(), pids, peers=False))
        actual.update({name: seen.brief(name) for name in expected})
        return actual == expected and also(seen) and seen

    try:
        return wait_until(matches, "the threads to reach their waits", timeout=60)
    finally:
        sampler.close()
        assert actual == expected


@versions(*MAIN, "3.10", "3.13.0", "3.14t")
def test_locks(jobs, version):
    seen = settle(
        start(jobs, version, "waits.py", "locks"),
        {
            "with_waiter": ("py-lock", "lock", "with_holder"),
            "timed_waiter": ("py-lock", "lock", "with_holder"),
            "by_hand_waiter": ("py-lock", "lock", "by_hand_holder"),
            "slot_waiter": ("py-rlock", "lock", "rlock_holder"),
            "orphan_waiter": ("py-rlock", "lock", GONE),
            "generator_waiter": ("py-lock", "lock", "generator_holder"),
            "condition_sleeper": ("py-condition", "signal"),
            "condition_lock_waiter": ("py-lock", "lock", "condition_holder"),
            "parked_lock": ("py-lock", "sleep"),
            "signal_lock": ("py-lock", "lock"),
        },
        lambda seen: (
            {seen.brief("file_writer_1"), seen.brief("file_writer_2")}
            & {("py-lock", "lock", "file_writer_1"), ("py-lock", "lock", "file_writer_2")}
        ),
    )
    first, timed, by_hand = (seen.waits[f"{name}_waiter"] for name in ("with", "timed", "by_hand"))
    assert (first.label, first.evidence, first.timeout) == ("Lock table_lock", "memory", None)
    assert timed.key == first.key and 0 < timed.timeout <= 200
    assert (by_hand.label, by_hand.evidence) == ("Lock self._lock", "stack")


@versions(*MAIN)
def test_a_thread_that_takes_its_own_lock(jobs, version):
    reasons = {
        "MainThread": "signal handler",
        "recursion": "recursion",
        "finaliser": "finaliser",
        "weak_callback": "finaliser",
    }
    expected = {name: ("py-lock", "lock", name) for name in reasons}
    expected["coroutines"] = ("asyncio-loop", "lock", "coroutines")
    seen = settle(start(jobs, version, "waits.py", "reentries"), expected)
    assert {name: seen.waits[name].facts["reentered"] for name in reasons} == reasons
    assert "holds_across_await" in seen.waits["coroutines"].facts["detail"]


@versions(*MAIN, "3.12", "3.14t")
def test_conditions_and_queues(jobs, version):
    sleepers = {"heartbeat", "slow_producer", "past_producer", "later"}
    seen = settle(
        start(jobs, version, "waits.py", "conditions"),
        {
            "event": ("py-event", "signal"),
            "local_event": ("py-event", "signal"),
            "stop_event": ("py-event", "sleep"),
            "parked_event": ("py-event", "sleep"),
            "timer": ("py-event", "sleep"),
            "semaphore": ("py-semaphore", "signal"),
            "barrier": ("py-barrier", "result"),
            "get": ("py-queue-get", "signal"),
            "simple_get": ("py-queue-get", "signal"),
            "put": ("py-queue-put", "result"),
            "queue_join": ("py-queue-join", "result"),
            "join": ("thread-join", "end", "slow_producer"),
        },
        lambda seen: (
            sleepers <= seen.strangers("event") and all(map(seen.strangers, ("get", "put")))
        ),
    )
    assert seen.waits["get"].label == "an item from Queue inbox"
    assert sleepers - seen.strangers("get") == {"slow_producer"}
    assert sleepers - seen.strangers("put") == {"later"}


@versions(*MAIN)
def test_futures_loops_and_imports(jobs, version):
    on_the_worker = ("py-future", "result", "busy_0")
    seen = settle(
        start(jobs, version, "waits.py", "executors"),
        {
            **dict.fromkeys(("running", "queued", "wait", "as_completed", "map"), on_the_worker),
            "polls": on_the_worker,
            "polls_and_works": ("sleep", "sleep"),
            "polls_for_a_while": ("sleep", "sleep"),
            "park_on_event": ("poll", "sleep"),
            "park_on_future": ("poll", "sleep"),
            "stuck_tasks": ("poll", "signal"),
            "idle_0": ("executor-idle", "work"),
            "bare": ("py-future", "result"),
            "idle_loop": ("poll", "work"),
            "coroutine": ("py-future", "result", "loop"),
            "own_loop": ("asyncio-loop", "result", "own_loop"),
        },
        lambda seen: (
            {seen.brief("importer_1"), seen.brief("importer_2")}
            & {("import-lock", "lock", "importer_1"), ("import-lock", "lock", "importer_2")}
        ),
    )
    assert seen.waits["running"].needs_all and not seen.waits["queued"].needs_all
    assert seen.waits["polls"].restless and seen.waits["polls"].key == seen.waits["running"].key
    detail = seen.waits["stuck_tasks"].facts["detail"]
    assert "starved (waits.py:" in detail and "stuck_tasks (waits.py:" in detail


@versions(*MAIN)
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(jobs, version, method):
    job = start(jobs, version, "waits.py", "processes", method)
    holder, sleeper, *workers = map(int, job.wait_for("pids").split())

    def workers_settled(seen):
        waits = [seen.samples[pid].threads[0].wait for pid in workers]
        natures = sorted(wait.nature for wait in waits if wait)
        return natures == ["sleep", "work", "work"] and seen.waits["pool"] and seen.waits["future"]

    seen = settle(
        job,
        {
            "lock": ("mp-lock", "lock"),
            "join": ("child", "end", holder),
            "timed_join": ("child", "end", holder),
            "popen": ("child", "end", sleeper),
            "get": ("mp-queue-get", "signal"),
            "put": ("mp-queue-put", "result"),
            "big_put": ("mp-queue-put", "result"),
            "event": ("py-event", "signal"),
            "barrier": ("py-barrier", "result"),
            "half_message": ("pipe-read", "result"),
        },
        workers_settled,
    )

    def claims(name):
        every = ((pid, claim) for pid, sample in seen.samples.items() for claim in sample.claims)
        return {pid: claim.held for pid, claim in every if claim.key == seen.waits[name].key}

    assert claims("lock")[holder] and not claims("lock")[job.pid]
    assert sum(claims("lock").values()) == 1
    assert claims("put") == {}  # a queue with room for one counts with a semaphore, not a lock
    pool, future = seen.waits["pool"], seen.waits["future"]
    assert (pool.kind, pool.needs_all) == ("mp-pool-result", False)
    assert {Owner(pid) for pid in workers} <= set(pool.owners)
    assert future.kind == "py-future"
    assert len([owner for owner in future.owners if owner.pid != job.pid]) == 1


@versions(*MAIN, *OTHERS)
def test_the_gil(jobs, version):
    job = start(jobs, version, "reader.py", "gil_held", env={"PYTHON_GIL": "1"})
    held_by_main = ("gil", "lock", "MainThread")

    def both_wait(seen):
        return [seen.brief(name) for name in seen.waits].count(held_by_main) == 2

    seen = settle(job, {"wants_it": held_by_main, "MainThread": ("pause", "sleep")}, both_wait)
    wait = seen.waits["wants_it"]
    assert wait.restless and wait.timeout is None
    assert settle(job, {"wants_it": held_by_main}).waits["wants_it"].version == wait.version


@versions(*MAIN)
def test_a_gil_whose_holder_did_not_survive_a_fork(jobs, version):
    job = start(jobs, version, "reader.py", "gil_over_fork", env={"PYTHON_GIL": "1"})
    (child,) = wait_until(psutil.Process(job.pid).children, "the fork")
    settle(child, {"MainThread": ("gil", "lock", GONE)})
    sample_until(child.pid, lambda s: (w := s.threads[0].wait) and w.facts.get("forked"))


@pytest.mark.parametrize("enabled", ["0", "1"])
def test_a_free_threaded_build_has_a_gil_only_when_asked(jobs, enabled):
    job = start(jobs, "3.14t", "healthy.py", "shared_gil", env={"PYTHON_GIL": enabled})
    kinds = []

    def look(seen):
        kinds.extend(t.wait.kind for t in seen.samples[job.pid].threads if t.wait)
        return "gil" in kinds if enabled == "1" else kinds.count("sleep") >= 5

    settle(job, {"MainThread": ("sleep", "sleep")}, look)
    assert ("gil" in kinds) == (enabled == "1")


@versions(*MAIN)
def test_a_heartbeat_cannot_reach_a_pipe(jobs, version):
    job = start(jobs, version, "waits.py", "descriptors")
    used = int(job.wait_for("fd"))
    names = ("heartbeat", "reporter")
    seen = settle(
        job,
        dict.fromkeys((*names, "foreign"), ("sleep", "sleep")),
        lambda seen: all(seen.waits[name].files_in_reach is not None for name in names),
    )
    assert used in seen.waits["reporter"].files_in_reach
    assert used not in seen.waits["heartbeat"].files_in_reach
    assert seen.waits["foreign"].files_in_reach is None


def test_nine_hundred_threads(jobs):
    def all_decoded(seen):
        (sample,) = seen.samples.values()
        waits = [thread.wait for thread in sample.threads if thread.wait]
        held = [wait for wait in waits if wait.kind == "py-lock" and wait.owners]
        return len(held) == 300 == [wait.kind for wait in waits].count("py-queue-get")

    settle(start(jobs, None, "waits.py", "crowd"), {"holder": ("sleep", "sleep")}, all_decoded)
