"""Which threads, handlers and descriptors the search of Python code rules out."""

import os
import signal
import time

import pytest

from futextrace.model.events import ProcessSample
from futextrace.record.sampler import Sampler
from tests.support.jobs import wait_until
from tests.support.pythons import MAIN, start, versions

BYSTANDERS = {"metrics", "acceptor", "ticker", "heartbeat", "joiner", "pool_0", "loop"}


class Watched:
    """A scenario of reach.py, and its latest sample with the threads by name."""

    def __init__(self, job, sampler):
        self.job, self._sampler = job, sampler
        self.waits, self._names = {}, {}

    def until(self, condition):
        def holds():
            events = self._sampler.round(time.monotonic(), [self.job.pid], peers=False)
            threads = [t for e in events if isinstance(e, ProcessSample) for t in e.threads]
            self.waits = {thread.name: thread.wait for thread in threads if thread.wait}
            self._names = {thread.tid: thread.name for thread in threads}
            return condition()

        wait_until(holds, "the threads to be searched", timeout=60)

    def strangers(self, name):
        return self._named(self.waits[name].strangers if name in self.waits else ())

    def reachers(self, name):
        return self._named(self.waits[name].reachers if name in self.waits else ())

    def files(self, name):
        return self.waits[name].files_in_reach if name in self.waits else None

    def _named(self, tids):
        return {self._names[tid] for tid in tids}


@pytest.fixture
def watch(jobs):
    sampler = Sampler()

    def watch(version, scenario):
        job = start(jobs, version, "reach.py", scenario)
        job.wait_for("ready")
        return Watched(job, sampler)

    yield watch
    sampler.close()


@versions(*MAIN)
def test_threads_are_ruled_out_whatever_they_do(watch, version):
    seen = watch(version, "bystanders")
    idle = BYSTANDERS | {"MainThread", "computer"}
    for name in ("lock", "futures", "mp_event"):
        seen.until(lambda name=name: seen.strangers(name) >= idle | {"producer", "get"})
    seen.until(lambda: seen.strangers("get") >= idle and "producer" in seen.reachers("get"))
    assert seen.reachers("get") == {"get", "producer"}
    assert seen.waits["get"].handler_reaches is False


@versions(*MAIN)
def test_a_server_reaches_what_its_handlers_do(watch, version):
    seen = watch(version, "services")
    servers = {"http", "xmlrpc", "task", "protocol", "queued_0", "builtin"}
    seen.until(lambda: seen.reachers("get") >= servers and "heartbeat" in seen.strangers("get"))


def test_grpc_servers(watch):
    pytest.importorskip("grpc")
    seen = watch(None, "grpc_servers")
    pipe = int(seen.job.wait_for("fd"))
    seen.until(lambda: "idle" in seen.strangers("get") and "feeding" in seen.reachers("get"))
    seen.until(lambda: seen.files("idle") is not None)
    assert pipe not in seen.files("idle")


@versions(*MAIN)
def test_every_waiting_thread_has_its_descriptors(watch, version):
    seen = watch(version, "descriptors")
    used = int(seen.job.wait_for("fd"))
    seen.until(lambda: used in (seen.files("relay") or ()))
    for name in BYSTANDERS:
        seen.until(lambda name=name: seen.files(name) is not None and used not in seen.files(name))


@versions(*MAIN)
def test_a_handler_reaches_only_what_its_code_does(watch, version):
    seen = watch(version, "handlers")
    seen.until(lambda: seen.reachers("fed") and seen.reachers("starved"))
    assert seen.waits["fed"].handler_reaches is True
    assert seen.waits["starved"].handler_reaches is False


def test_a_resource_that_is_handed_over_is_found_at_once(watch):
    seen = watch(None, "handover")
    seen.until(lambda: "taker" in seen.strangers("get") and "giver" in seen.reachers("get"))
    os.kill(seen.job.pid, signal.SIGUSR1)
    wait_until(lambda: len(os.listdir(f"/proc/{seen.job.pid}/task")) == 3, "the giver to end")
    seen.until(lambda: seen.reachers("get"))
    assert seen.reachers("get") == {"get", "taker"}


def test_an_unfinished_search_rules_nothing_out(watch):
    seen = watch(None, "too_large")
    seen.until(lambda: "hoarder" in seen.reachers("near") and "near" in seen.strangers("far"))
    assert "hoarder" not in seen.strangers("far") | seen.reachers("far")
