"""What must not be tried on a machine that others use, or needs a kernel with kprobes."""

import contextlib
import os

import psutil
import pytest

from futextrace.model.events import Activity
from futextrace.record.ebpf import traffic
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.probes import Probes
from futextrace.trace.reader import open_trace
from tests.probes.test_traffic import KINDS, assert_exact_counts
from tests.probes.watch import Watch
from tests.support.cli import Recorder
from tests.support.jobs import build

pytestmark = [
    pytest.mark.ebpf,
    pytest.mark.skipif(not os.environ.get("FUTEXTRACE_VM"), reason="runs only under vm/run"),
]


def test_a_guest_kernel_has_a_source_of_traffic_that_misses_no_calls(probes):
    assert probes.traffic_source in ("tracepoints", "fexit")


def test_kprobes_count_the_same(jobs, monkeypatch):
    monkeypatch.setattr(KernelTypes, "has_tracepoint", lambda self, name: False)
    monkeypatch.delitem(traffic.FALLBACKS, "fexit")
    with contextlib.closing(Probes(uprobes=False)) as probes:
        assert probes.traffic_source == "kprobes"
        for kind in KINDS:
            assert_exact_counts(Watch(probes, jobs), kind)


def test_the_whole_machine_is_recorded_and_its_deadlock_found(jobs):
    bystander = jobs.start(build("probes/sleeper.c"))
    recorder = Recorder(jobs, "-a", "--until-hang")
    ours = psutil.Process(recorder.job.pid)
    job = jobs.start(build("probes/opposite_locks.c"))
    own_pids = {ours.pid, *(helper.pid for helper in ours.children(recursive=True))}
    job.tell()
    report = recorder.finish()
    assert report["backend"] == "ebpf"
    assert report.expect("deadlock", "take_both")["confidence"] == "proven"
    events = list(open_trace(recorder.trace).events())
    assert {bystander.pid, job.pid} <= {e.pid for e in events if isinstance(e, Activity)}
    assert not own_pids & {getattr(event, "pid", None) for event in events}
