"""The sign of progress that needs no layout, on real shared memory."""

import mmap
import sys
import tempfile
from pathlib import Path

import pytest

from futextrace.analysis.progress import Sighting, judge
from futextrace.model.events import ProcessSample
from futextrace.model.ranks import RankState
from futextrace.model.state import Claim, ThreadSample
from futextrace.tracee.live import live_process
from futextrace.tracee.live_memory import LiveMemory
from futextrace.tracee.shared_pages import read_rdma_packets
from futextrace.waits.mpi import segments
from futextrace.waits.mpi.traffic import read_traffic
from futextrace.waits.sample import Sample
from tests.parallel.launch import SCRIPTS
from tests.support.jobs import CACHE


class Pair:
    """Two processes that share some files of 256 pages."""

    def __init__(self, jobs, *paths):
        for path in paths:
            with open(path, "wb") as file:
                file.truncate(256 * mmap.PAGESIZE)
        self._job = jobs.start(sys.executable, SCRIPTS / "share_memory.py", *paths)
        self.processes = [
            live_process(self._job.pid),
            live_process(int(self._job.wait_for("ready"))),
        ]
        self._writes = 0

    def write(self, path, page):
        self._writes += 1
        self._job.tell(f"{path} {page}")
        self._job.wait_for("done", self._writes)

    def look(self, which=0):
        self.processes[which].refresh()
        return read_traffic(Sample(self.processes[which]))


@pytest.fixture
def shm():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read of a target's memory."""
    sizes, read = [], LiveMemory.read_some

    def counting(self, address, size):
        sizes.append(size)
        return read(self, address, size)

    monkeypatch.setattr(LiveMemory, "read_some", counting)
    return sizes


def test_only_a_page_that_both_have_can_carry_a_message(jobs, shm):
    pair = Pair(jobs, queue := shm / "queue")
    assert [pair.look().moves, pair.look().moves] == [0, 0]
    for count in (1, 2):
        pair.write(queue, 0)
        assert [pair.look().moves, pair.look().moves] == [count, count]
    pair.write(queue, 200)
    assert (pair.look().moves, pair.look().unmeasured) == (2, None)


def test_no_page_is_allocated(jobs, shm):
    pair = Pair(jobs, queue := shm / "queue")
    blocks = queue.stat().st_blocks
    assert pair.look().unmeasured is None
    assert queue.stat().st_blocks == blocks < 256 * mmap.PAGESIZE // 512


def test_a_page_is_read_once_a_round(jobs, shm, reads, monkeypatch):
    monkeypatch.setattr(segments, "_ROUND_GAP", 3600)
    pair = Pair(jobs, queue := shm / "queue")
    for count in range(3):
        reads.clear()
        assert [pair.look(0).moves, pair.look(1).moves] == [count, count]
        assert reads == [mmap.PAGESIZE]
        pair.write(queue, 0)


def test_a_heartbeat_beside_the_queues_is_neither_progress_nor_stillness(jobs, shm):
    pair = Pair(jobs, queue := shm / "sm_segment.0", beat := shm / "heartbeat")
    assert pair.look().unmeasured is None
    pair.write(beat, 0)
    for traffic in (pair.look(), pair.look()):
        assert traffic.moves == 0 and "outside the library's queues" in traffic.unmeasured
    pair.write(queue, 0)
    assert (pair.look().moves, pair.look().unmeasured) == (1, None)


def test_a_file_on_a_disk_is_not_read_and_so_not_measured(jobs, reads):
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        pair = Pair(jobs, Path(folder, "queue"))
        mounts = pair.processes[0].target.mounts(pair.processes[0].pid)
        if [m.type for m in mounts if folder.startswith(m.point)][-1] == "tmpfs":
            pytest.skip("the checkout is in memory")
        assert "not in memory" in pair.look().unmeasured and not reads


def test_no_transport_in_sight_is_no_stillness(jobs):
    assert "not found" in Pair(jobs).look().unmeasured


def test_too_much_memory_is_not_read(jobs, shm, reads, monkeypatch):
    monkeypatch.setattr(segments, "_MOST_READ", mmap.PAGESIZE - 1)
    assert "more shared memory" in Pair(jobs, shm / "queue").look().unmeasured and not reads


def test_rdma_ports_count_unless_they_are_missing_or_full(tmp_path):
    """The folder stands in for an adapter's."""
    with pytest.raises(OSError, match="no packets"):
        read_rdma_packets(str(tmp_path))
    counters = tmp_path / "sys/class/infiniband/mlx5_0/ports/1/counters"
    counters.mkdir(parents=True)
    for name, value in {"port_rcv_packets": 5, "port_xmit_packets": 7, "symbol_error": 1}.items():
        (counters / name).write_text(f"{value}\n")
    assert read_rdma_packets(str(tmp_path)) == 12
    (counters / "port_rcv_packets").write_text(f"{2**32 - 1}\n")
    with pytest.raises(OSError, match="no packets"):
        read_rdma_packets(str(tmp_path))


@pytest.mark.parametrize(("step", "stalled_for"), [(3, 2.0), (100, 20.0)])
def test_a_computing_rank_is_stalled_only_since_its_last_message(step, stalled_for):
    def sighting(t):
        thread = ThreadSample(7, 1, "solver", "R", float(t), 0, 0)
        claim = Claim("rank", held=False, rank=RankState("", 0, 2, exchanges=t // step))
        return Sighting(float(t), thread, ProcessSample(float(t), 7, (thread,), claims=(claim,)))

    movement = judge([sighting(t) for t in range(21)], None, -1.0, None, python=False)
    assert (movement.motion, movement.stalled_for) == ("busy", stalled_for)
