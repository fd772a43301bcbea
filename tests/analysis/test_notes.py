"""What a report admits that it cannot see."""

import pytest
from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model import events as ev
from futextrace.model.state import OpenFile
from tests.analysis.scenes import START, info, thread


def blind_spots(*events):
    return diagnose([Observations(events=[START, *events])]).blind_spots


@pytest.mark.parametrize(("kind", "name"), [("rdma", "RDMA"), ("io_uring", "io_uring")])
def test_a_transport_that_is_not_counted(kind, name):
    sample = ev.ProcessSample(0, 1, (thread(1),), files=(OpenFile(3, kind, kind),))
    assert blind_spots(info(1), sample) == (f"job 1: uses {name}, whose traffic is not counted",)
    assert blind_spots(info(1), replace(sample, files=())) == ()


def test_splice_is_remembered_after_the_call_has_returned():
    splicing = ev.ProcessSample(0, 1, (replace(thread(1), syscall="splice"),))
    [spot] = blind_spots(info(1), splicing, ev.ProcessSample(1, 1, (thread(1),)))
    assert "splice" in spot


def test_shared_memory_counts_only_if_somebody_shares_it():
    def process(pid):
        return info(pid, shared_memory=("shared:0:5",)), ev.ProcessSample(0, pid, (thread(pid),))

    assert blind_spots(*process(1)) == ()
    [spot] = blind_spots(*process(1), *process(2))
    assert "share memory" in spot
