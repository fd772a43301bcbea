"""The trace behind its backlog."""

import os

import pytest

from futextrace.model.events import BlindSpot
from futextrace.monitor import spool
from futextrace.monitor.spool import Spool
from futextrace.trace.reader import open_trace
from tests.support.jobs import wait_until
from tests.support.mounts import FileServer, fill, small_disk
from tests.support.snapshots import started
from tests.trace.files import note

pytestmark = pytest.mark.live


def write(writer, times):
    for t in times:
        writer.write([note(t, os.urandom(4000).hex())])
        writer.flush()
        if t % 5 == 0:
            writer.write_keyframe(t, [started()])


def test_a_backlog_that_outgrows_its_limit_leaves_a_stated_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MAX_BACKLOG", 50_000)
    with small_disk(tmp_path / "disk") as disk:
        writer = Spool(str(disk / "job.ftx"))
        writer.write([started()])
        writer.settle()
        filler = fill(disk)
        write(writer, range(101, 203))
        wait_until(lambda: writer.problem, "a write to fail")
        assert writer.size < 100_000
        filler.unlink()
        writer.close()
        trace = open_trace(writer.path)
        assert (writer.problem, trace.problems, trace.end) == (None, [], 202)
        assert any("is missing" in e.text for e in trace.events() if isinstance(e, BlindSpot))


def test_the_past_is_dropped_and_an_earlier_view_stays_readable(tmp_path):
    writer = Spool(str(tmp_path / "job.ftx"), keep=10)
    writer.write([started()])
    write(writer, range(101, 110))
    writer.settle()
    earlier = writer.recording()
    write(writer, range(110, 151))
    writer.close()
    assert (open_trace(writer.path).begin, os.listdir(tmp_path)) == (140, ["job.ftx"])
    assert len(list(earlier.events())) == 10 and earlier.problems == []


def test_the_end_of_a_recording_is_read_without_its_mount(jobs, monkeypatch):
    with FileServer(jobs) as server:
        writer = Spool(str(server.mount / "job.ftx"))
        writer.write([started()])
        write(writer, range(101, 123))
        writer.settle()
        server.stop()
        monkeypatch.setattr(spool, "PATIENCE", 0.2)
        writer.close()
        assert [event.t for event in writer.recording().events_for(122)][1:] == [121, 122]
        assert writer.path is None and "does not answer" in str(writer.problem)
