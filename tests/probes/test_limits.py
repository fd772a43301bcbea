"""Maps and a ring buffer that are far too small, so that each limit is met."""

import contextlib

import pytest

from futextrace.model.events import Activity, Dropped, Exited, Spawned, Traffic, Wakeups
from futextrace.record.ebpf.probes import Probes
from tests.probes.watch import Watch

pytestmark = pytest.mark.ebpf

ENTRIES = 64


@pytest.fixture(scope="module")
def small_probes():
    with contextlib.closing(Probes(uprobes=False, entries=ENTRIES, ring_bytes=65536)) as loaded:
        yield loaded


@pytest.fixture
def small(small_probes, jobs):
    watch = Watch(small_probes, jobs)
    for _ in range(2):  # frees what an earlier test left
        watch.collect()
    return watch


def test_churn_far_beyond_the_maps_loses_nothing(small):
    rounds, each = 40, 4
    job = small.start("churn.c", each, go=False)
    for done in range(1, rounds + 1):
        job.tell()
        job.wait_for("done", done)
        small.collect()
    total = rounds * each
    assert total > 2 * ENTRIES and not small.all(Dropped)

    sockets = small.newest(Traffic, "inode", pid=job.pid).values()
    assert sorted((e.sent, e.received) for e in sockets) == [(0, 1)] * total + [(1, 0)] * total
    threads = {event.tid for event in small.all(Spawned, pid=job.pid)}
    assert len(threads) == len(small.all(Exited, tid=None, parent=job.pid)) == total
    assert {event.waker for event in small.all(Wakeups, tid=job.pid)} == threads
    assert all(small.all(Activity, tid=tid)[-1].wakes >= 1 for tid in threads)


def test_full_maps_are_counted_as_dropped(small):
    job = small.start("churn.c", 40)  # fits the ring buffer, but 80 sockets do not fit their map
    job.wait_for("done")
    small.collect()
    assert len(small.all(Spawned, parent_pid=job.pid)) == 80
    assert len(small.all(Traffic, pid=job.pid)) <= ENTRIES
    assert small.all(Dropped)[-1].count >= 80 - ENTRIES


def test_a_ring_overflow_is_counted_and_then_passes(small):
    job = small.start("churn.c", 120)
    job.wait_for("done")
    small.collect()
    missing = 240 - len(small.all(Spawned, parent_pid=job.pid))
    assert 0 < missing <= small.all(Dropped)[-1].count
    job.process.kill()
    small.until(lambda: small.all(Exited, pid=job.pid, tid=None), "records to flow again")
