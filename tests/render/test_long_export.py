"""The Perfetto export of a long recording is written as it goes, and loses nothing by that."""

import tracemalloc

import pytest
from msgspec.structs import replace

from futextrace.diagnosis import diagnose
from futextrace.model.events import (
    Activity,
    Exited,
    LongWait,
    PastWait,
    ProcessInfo,
    ProcessSample,
    Spawned,
    Traffic,
)
from futextrace.model.gpu import DriverCall
from futextrace.model.state import Frame, Socket, ThreadSample, Wait
from futextrace.render.exports import history, messages, perfetto
from tests.render.test_exports import Diagnosed, Perfetto, exported
from tests.support.snapshots import started


class Churning:
    """Each second a thread waits, a child comes and goes, and they talk on a new connection."""

    offset, begin, problems = -100.0, 100.0, ()
    started = replace(started(backend="ebpf"), traffic_source="tracepoints")

    def __init__(self, seconds):
        self.end = self.begin + seconds

    def events(self):
        yield ProcessInfo(self.begin, 10, 1, 1, "server")
        for n in range(int(self.end - self.begin)):
            t, child, port = self.begin + n, 1000 + n, f"127.0.0.1:{2000 + n}"
            wait = Wait("condvar", "signal", "mem:10:1", f"condition {n % 3}")
            thread = ThreadSample(
                10, 1, "main", "S", 0.0, n, 0, "futex", 64, (Frame("take"),), wait
            )
            ends = (
                Socket(2 * child, "tcp", "established", "127.0.0.1:1", port),
                Socket(2 * child + 1, "tcp", "established", port, "127.0.0.1:1"),
            )
            past = PastWait(t + 0.1, t + 0.5, "futex", 1, 0, False, child, 64)
            yield Spawned(t, child, child, 10, 10)
            yield ProcessSample(t + 0.2, 10, (thread,), sockets=ends)
            yield LongWait(t + 0.5, 10, 10, past)
            yield Activity(t + 0.6, 10, 10, n, n, 0, 0.4 * n, recent=(past,))
            yield Traffic(t + 0.6, child, child, 2 * child + 1, 9, 1, t + 0.3)
            yield Traffic(t + 0.6, 10, 10, 2 * child, received=9, last_received=t + 0.4)
            yield DriverCall(t + 0.7, 10, 10, "cuCtxSynchronize", t + 0.6, t + 0.7)
            yield Exited(t + 0.8, child, status=0)


@pytest.fixture
def source(monkeypatch):
    def of(seconds, held_back):
        monkeypatch.setattr(history, "_KEPT", held_back)
        monkeypatch.setattr(perfetto, "_HELD_BACK", held_back)
        monkeypatch.setattr(messages, "_HELD_BACK", held_back)
        monkeypatch.setattr(messages, "_REMEMBERED", 4 * held_back)
        made = Diagnosed(diagnose([]))
        made.recordings = [Churning(seconds)]
        return made

    return of


def test_writing_early_gives_the_same_slices_and_flows(source):
    early, late = (Perfetto(exported("perfetto", source(100, n))) for n in (8, 1000))
    assert len(late.slices) == 200
    assert outline(early) == outline(late)


def outline(trace):
    slices = sorted(tuple(each[:4]) for each in trace.slices)
    return slices, len(trace.instants), len(trace.tracks), sorted(trace.flows)


def test_memory_does_not_grow(source):
    def peak(seconds):
        tracemalloc.start()
        try:
            for _ in perfetto.export(source(seconds, 8)):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) * 1.5 > peak(300)
