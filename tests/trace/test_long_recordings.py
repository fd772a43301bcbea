"""Keyframes, seeking, dropping the past, and reading while the recorder writes."""

import os
import random
import sys

import pytest

from futextrace.trace import format
from futextrace.trace.memory import MemoryWriter
from futextrace.trace.reader import open_trace
from futextrace.trace.writer import TraceWriter
from tests.support.jobs import ROOT, wait_until
from tests.support.snapshots import started
from tests.trace.files import note


def noisy(t, size):
    return note(t, random.Random(t).randbytes(size // 2).hex())


def record(writer, seconds, size=200, state=2000):
    """Yields after each second, in which it wrote one event and perhaps a keyframe."""
    writer.write([started()])
    for now in range(101, 101 + seconds):
        writer.write([noisy(now, size)])
        writer.flush()
        if writer.wants_keyframe(now):
            writer.write_keyframe(float(now), [started(), noisy(now, state)])
        yield now


def finish(writer, seconds, **sizes):
    list(record(writer, seconds, **sizes))
    writer.close()
    return writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.ftx"


def test_a_seek_in_an_hour_reads_a_small_part(path, monkeypatch):
    finish(TraceWriter(path), 3600, size=10_000, state=100_000)
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, at: read.append(size) or pread(fd, size, at))
    recording = open_trace(path)
    assert sum(read) < 3700 * format.CHUNK_HEADER_SIZE
    read.clear()
    events = list(recording.events_for(3000.5))
    assert (events[0], events[-1].t) == (started(), 3000)
    assert sum(read) < 1 << 20 < path.stat().st_size / 10


def test_keyframes_are_a_small_part_of_an_idle_trace(path):
    finish(TraceWriter(path), 3600, size=20, state=20_000)
    keyframes = [chunk for chunk in open_trace(path).chunks if chunk.kind == format.KEYFRAME]
    assert 0 < sum(chunk.size for chunk in keyframes) < path.stat().st_size / 4


def test_events_come_once_although_keyframes_repeat_them(path):
    finish(TraceWriter(path), 1200)
    recording = open_trace(path)
    assert format.KEYFRAME in {chunk.kind for chunk in recording.chunks}
    assert [event.t for event in recording.events()] == list(range(100, 1301))


@pytest.mark.parametrize("in_memory", [False, True])
def test_keep_drops_only_what_is_older(path, in_memory):
    writer = MemoryWriter(keep=60) if in_memory else TraceWriter(path, keep=60)
    finish(writer, 300)
    recording = writer.recording() if in_memory else open_trace(path)
    assert 60 <= recording.end - recording.begin <= 90
    first, state, *later = recording.events()
    assert (first, state.t) == (started(), recording.begin)
    assert [event.t for event in later] == list(range(int(recording.begin) + 1, 401))
    assert not recording.problems


def test_max_size_is_never_passed(tmp_path, path):
    writer = TraceWriter(path, max_size=20_000)
    for now in record(writer, 600):
        assert writer.size == path.stat().st_size <= 20_000
        if now % 50 == 0:
            events = list(open_trace(path).events())
            assert (events[0], events[-1].t) == (started(), now) and len(events) > 10
    assert os.listdir(tmp_path) == ["job.ftx"]


def test_a_max_size_too_small_for_the_state_keeps_one_keyframe(path):
    finish(TraceWriter(path, max_size=1000), 200, state=10_000)
    assert path.stat().st_size < 10_000
    assert open_trace(path).started == started()


def test_a_reader_follows_chunks_that_the_recorder_has_moved(path):
    writer = TraceWriter(path, keep=40)
    seconds = record(writer, 200)
    while next(seconds) < 195:
        pass
    recording = open_trace(path)
    before = list(recording.events_for(195))
    while next(seconds) < 215:
        pass
    assert open_trace(path).begin > recording.begin
    assert list(recording.events_for(195)) == before
    assert next(recording.events()) == started()
    assert any("lost chunks" in problem for problem in recording.problems)


def test_a_writer_killed_at_any_moment_leaves_a_trace(jobs):
    program = (
        "import sys; from tests.trace.test_long_recordings import *\n"
        "for now in record(TraceWriter(sys.argv[1], max_size=8000), 10**7):\n"
        "    print('at', now)"
    )
    for attempt in range(5):
        path = jobs.folder / f"{attempt}.ftx"
        job = jobs.start(sys.executable, "-c", program, path, ready="at 200", cwd=ROOT)
        wait_until(lambda: open_trace(path).end > 250 + attempt * 7, "more")  # noqa: B023
        job.process.kill()
        job.process.wait()
        recording = open_trace(path)
        assert next(recording.events()) == started() and recording.end > 250
        assert len(recording.problems) == 1 and "incomplete" in recording.problems[0]
