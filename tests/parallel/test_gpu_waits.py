"""What is read from jobs on the stand-in driver and NCCL. Their verdicts are in the corpus."""

import contextlib
import time

import pytest

from futextrace.model.events import BlindSpot
from futextrace.record.ebpf.probes import Probes
from futextrace.tracee.live import live_process
from tests.parallel import stand_ins
from tests.support.jobs import build


@pytest.fixture
def read(jobs, monkeypatch):
    def read(scenario, ranks, dwarf=True, **variables):
        for name, value in {
            "LD_LIBRARY_PATH": stand_ins.library_path(dwarf=dwarf),
            **variables,
        }.items():
            monkeypatch.setenv(name, value)
        return stand_ins.rank_states(stand_ins.run(jobs, scenario, ranks), jobs.folder)

    return read


def test_only_communicators_that_can_be_compared_are_groups(read):
    states, spots = read("several_communicators", 3, STAND_IN_UNLAUNCHED="1")
    assert [(state.rank, state.size) for state in states] == [(0, 3), (1, 3), (2, 3)]
    assert len({state.launch for state in states}) == 1
    for state in states:
        assert sorted((g.size, g.place, g.entered, g.counts) for g in state.groups) == [
            (2, state.rank % 2, 2, {"all_reduce": 2}),
            (3, state.rank, 4, {"all_reduce": 3, "all_gather": 1}),
        ]
    assert "CUDA graph" in str(spots) and "several ranks of a communicator" in str(spots)


@pytest.mark.parametrize(
    ("dwarf", "reason"), [(True, "one of them is damaged"), (False, "no debug information")]
)
def test_what_cannot_be_read_is_a_blind_spot(read, dwarf, reason):
    states, spots = read("damaged_communicator", 2, dwarf)
    assert [state.groups for state in states] == [(), ()]
    assert reason in str(spots)


@pytest.mark.ebpf
def test_a_driver_with_nothing_to_probe_is_a_blind_spot(jobs):
    other = build("parallel/stand_in_nvml.c", "-shared", "-fPIC", "-w", name="libcuda.so.1")
    job = jobs.start("sh", "-c", "echo ready; read _", env={"LD_PRELOAD": str(other)})
    with (
        contextlib.closing(Probes()) as probes,
        contextlib.closing(live_process(job.pid)) as process,
    ):
        process.refresh()
        probes.notice(process)
        (spot,) = [e for e in probes.totals(time.monotonic()) if isinstance(e, BlindSpot)]
    assert spot.text.startswith("GPU calls in libcuda.so.1 are not probed: it exports none")
