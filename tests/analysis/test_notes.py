"""What a report admits that it cannot see."""

import pytest
from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model import events as ev
from futextrace.model.state import FileWait, OpenFile, Wait
from tests.analysis.scenes import ROUNDS, START, deadlocked, info, thread


def blind_spots(sample, *more):
    events = [START, info(1), *more, *(replace(sample, t=t) for t in ROUNDS)]
    return diagnose([Observations(events=events)]).blind_spots


def awaiting(kind, nature):
    wait = Wait("poll", nature, kind, kind, files=(FileWait(3, "read"),))
    return ev.ProcessSample(0, 1, (thread(1, wait),), files=(OpenFile(3, kind, kind),))


@pytest.mark.parametrize(("kind", "name"), [("rdma", "RDMA"), ("io_uring", "io_uring")])
def test_a_transport_that_is_not_counted_matters_only_to_a_finding(kind, name):
    expected = f"job 1: uses {name}, whose traffic is not counted"
    assert blind_spots(awaiting(kind, "result")) == (expected,)
    assert blind_spots(awaiting(kind, "work")) == ()


def test_a_deadlock_owes_nothing_to_an_idle_io_uring():
    files = awaiting("io_uring", "work").files
    assert blind_spots(ev.ProcessSample(0, 1, deadlocked(), files=files)) == ()


def test_shared_memory_counts_only_for_a_spinner_that_shares_it():
    def process(pid):
        return info(pid, shared_memory=("shared:0:5",)), ev.ProcessSample(3, pid, (thread(pid),))

    spinning = ev.ProcessSample(0, 1, (thread(1, state="R"),))
    assert blind_spots(spinning, process(1)[0]) == ()
    [spot] = blind_spots(spinning, process(1)[0], *process(2))
    assert "shared memory" in spot
