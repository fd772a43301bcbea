"""The NVML worker, on a stand-in library."""

import contextlib
import ctypes.util
import sys
import time

import psutil
import pytest

from futextrace.model.gpu import Gpu
from futextrace.record.nvml import GpuWatcher
from tests.parallel import stand_ins
from tests.support.jobs import wait_until


@pytest.fixture
def watcher(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", stand_ins.library_path())
    with contextlib.closing(GpuWatcher(deadline=1000)) as watcher:
        yield watcher


def first_event(watcher):
    (event,) = wait_until(lambda: watcher.poll(time.monotonic()), "an answer")
    return event


def wedged_worker(note):
    return psutil.Process(int(wait_until(lambda: note.exists() and note.read_text(), "the worker")))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_devices_are_described(watcher, monkeypatch):
    for name, value in ("USE", "73"), ("XID", "79"), ("PID", "4242"):
        monkeypatch.setenv(f"STAND_IN_{name}", value)
    assert first_event(watcher).devices == (
        Gpu(0, "Stand-in GPU", "GPU-stand-in", 73, 20 << 30, 80 << 30, (4242,), (79,)),
    )


def test_no_driver_is_a_blind_spot(watcher, monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this machine has a driver")
    assert "NVML cannot be used" in first_event(watcher).text
    assert watcher.poll(time.monotonic() + 1e6) == []


def test_a_wedged_driver_is_given_up_on(watcher, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_WEDGED", str(tmp_path / "pid"))
    assert watcher.poll(0) == []
    worker = wedged_worker(tmp_path / "pid")
    assert watcher.poll(999) == []
    (spot,) = watcher.poll(1001)
    assert "may be wedged" in spot.text
    wait_until(lambda: has_ended(worker), "the worker to be ended")


def test_the_worker_dies_with_a_killed_recorder(jobs, tmp_path):
    script = "from futextrace.record.nvml import *; w = GpuWatcher(); w.poll(0); input()"
    environment = {
        "LD_LIBRARY_PATH": stand_ins.library_path(),
        "STAND_IN_WEDGED": str(tmp_path / "pid"),
    }
    recorder = jobs.start(sys.executable, "-c", script, env=environment, ready=None)
    worker = wedged_worker(tmp_path / "pid")
    recorder.process.kill()
    wait_until(lambda: has_ended(worker), "the worker to die")
