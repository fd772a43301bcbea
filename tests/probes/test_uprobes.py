import os

import pytest

from futextrace.model.events import CondvarUse
from futextrace.record.ebpf import uprobes
from futextrace.record.ebpf.probes import Probes
from futextrace.tracee.live import live_process
from futextrace.tracee.symbols import Symbols
from tests.probes.watch import Watch, numbers
from tests.support.jobs import build

pytestmark = pytest.mark.ebpf


def read_process(job):
    process = live_process(job.pid)
    process.refresh()
    return process


def probed_code(job):
    process = read_process(job)
    try:
        return process.memory.read(process.part(Symbols).address_of("pthread_cond_signal"), 4)
    finally:
        process.close()


def assert_early_notify_is_seen(watch, job):
    for _ in range(2):
        watch.probes.notice(read_process(job))
    job.tell()
    notifier, address = numbers(job.wait_for("notified"))
    (use, *_) = watch.until(lambda: watch.all(CondvarUse, waiter=job.pid), "the wait")
    assert (use.pid, use.address, use.notifier) == (job.pid, address, notifier)
    assert use.notified < use.waited


def test_a_notify_before_the_wait_is_seen(watch):
    assert_early_notify_is_seen(watch, watch.start("early_notify.c", go=False))


def test_a_static_program_is_probed(watch, jobs):
    job = jobs.start(build("probes/early_notify.c", "-static"))
    watch.probes.follow(job.pid)
    assert_early_notify_is_seen(watch, job)


@pytest.mark.parametrize("batches", ["if supported", "unbatched"])
def test_only_the_job_gets_breakpoints_and_close_leaves_nothing(jobs, monkeypatch, batches):
    if batches == "unbatched":
        monkeypatch.setattr(uprobes, "can_attach_in_batches", lambda: False)
    job, stranger = (jobs.start(build("probes/early_notify.c")) for _ in range(2))
    original, descriptors = probed_code(job), set(os.listdir("/proc/self/fd"))
    probes = Probes(condvar=True)
    try:
        probes.follow(job.pid)
        assert_early_notify_is_seen(Watch(probes, jobs), job)
        assert probed_code(job) != original == probed_code(stranger)
    finally:
        probes.close()
    assert probed_code(job) == original
    assert set(os.listdir("/proc/self/fd")) <= descriptors
