"""What is read from PyTorch's Flight Recorder in memory, against torch's own dump."""

import importlib.util
import pickle
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import asdict, replace

from futextrace.model.events import BlindSpot, ProcessSample
from futextrace.model.ranks import to_runs
from futextrace.record.sampler import Sampler
from futextrace.trace.reader import open_trace
from futextrace.waits.torch import ring
from tests.parallel.launch import SCRIPTS, rank_pids, start_ranks
from tests.support.cli import futextrace
from tests.support.cores import gcore
from tests.support.jobs import build
from tests.support.sampling import sample_events, sample_until
from tests.support.torch_layouts import layout_in_headers
from tests.support.torches import FOR_CPU, OWN, WHEELS, python_with_torch

PROGRAM = SCRIPTS / "logged_collectives.py"
RING = 50  # so that it has gone round
MEMBERS = {"0": [0, 1, 2], "1": [0, 2], "2": [0, 1, 2]}
OTHER_RELEASES = [pytest.param(each, marks=pytest.mark.slow) for each in (*FOR_CPU, WHEELS[-1])]


def environment(entries):
    sizes = dict.fromkeys(("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"), str(entries))
    return {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **sizes}


def hung_job(jobs, release):
    job = start_ranks(jobs, 3, python_with_torch(release), PROGRAM, env=environment(RING))
    for pid in rank_pids(job).values():
        sample_until(pid, lambda s: any(t.wait and t.wait.kind == "collective" for t in s.threads))
    return job


def with_nccl_entries(jobs, release, entries):
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(release != '2.5.1')}"
    stand_in = build("parallel/nccl_entries.cpp", "-shared", "-fPIC", "-std=c++17", abi)
    command = (python_with_torch(release), SCRIPTS / "logged_nccl.py", stand_in)
    return start_ranks(jobs, 3, *command, env=environment(entries))


def groups_in(trace, library):
    """By rank and name, as last seen."""
    events = list(open_trace(trace).events())
    spots = [each.text for each in events if isinstance(each, BlindSpot)]
    assert not [text for text in spots if "Flight Recorder" in text or "could not read" in text]
    samples = (each for each in events if isinstance(each, ProcessSample))
    states = [claim.rank for sample in samples for claim in sample.claims if claim.rank]
    return {s.rank: {g.name: g for g in s.groups if g.library == library} for s in states}


def read_by_why(folder, *target, library="gloo"):
    result = futextrace("why", *target, "-o", folder / "why.ftx", "--force")
    assert result.returncode in (0, 3), result.stderr
    return groups_in(folder / "why.ftx", library)


def as_dumped(operation):
    return {
        "record_id": operation.order,
        "retired": operation.done,
        "is_p2p": operation.transfer,
        "p2p_seq_id" if operation.transfer else "collective_seq_id": operation.number,
        "input_sizes": list(map(list, operation.shapes)),
        "output_sizes": list(map(list, operation.output_shapes)),
        "input_dtypes": list(operation.dtypes),
        "thread_id": operation.thread,
        "timeout_ms": operation.timeout * 1000,
    }


def callers_in(entry):
    frames = ((frame["name"], frame["filename"], frame["line"]) for frame in entry["frames"])
    return tuple(frame for frame in frames if "/torch/" not in frame[1])[:4]


def assert_equal(groups, dump):
    by_id = {entry["record_id"]: entry for entry in dump["entries"]}
    assert len(by_id) == RING < max(by_id)
    assert groups.keys() == {entry["process_group"][0] for entry in by_id.values()}
    for name, group in groups.items():
        theirs = [entry for entry in by_id.values() if entry["process_group"][0] == name]
        pending = [entry for entry in theirs if not entry["retired"]]
        assert group.entered == theirs[-1]["collective_seq_id"]
        assert group.completed == group.entered - len(pending)
        assert (group.description or "undefined") == theirs[-1]["process_group"][1]
        assert (group.members, group.size) == (to_runs(MEMBERS[name]), len(MEMBERS[name]))
        kept = theirs[-8 - len(pending) :]
        assert [each.order for each in group.recent] == [entry["record_id"] for entry in kept]
        for operation, entry in zip(group.recent, kept, strict=True):
            assert as_dumped(operation).items() <= entry.items()
            assert f"{group.library}:{operation.name}" == entry["profiling_name"]
            assert operation.site == callers_in(entry) != ()


def dumps_of(job, folder):
    (folder / "dump").touch()
    job.wait_for("dumped", 3)
    return {rank: pickle.loads((folder / f"dump-{rank}").read_bytes()) for rank in range(3)}


@pytest.mark.parametrize("release", [OWN, *OTHER_RELEASES])
def test_memory_equals_the_dump(jobs, tmp_path, release):
    job = hung_job(jobs, release)
    read = read_by_why(tmp_path, "-p", job.pid, "--window", 1)
    for rank, dump in dumps_of(job, tmp_path).items():
        assert_equal(read[rank], dump)
    assert [read[rank]["0"].entered - read[rank]["0"].completed for rank in range(3)] == [3, 1, 0]
    assert [read[rank]["1"].place for rank in (0, 2)] == [0, 1]


@pytest.mark.slow
def test_a_core_equals_the_dump(jobs, tmp_path):
    job = hung_job(jobs, OWN)
    core = gcore(rank_pids(job)[0], tmp_path)
    read = read_by_why(tmp_path, "--core", core)
    core.unlink()
    assert_equal(read[0], dumps_of(job, tmp_path)[0])


@pytest.mark.slow
@pytest.mark.parametrize("release", WHEELS)
def test_the_recorder_of_libtorch_cuda_equals_its_dump(jobs, tmp_path, release):
    """The recorder is the real one. What fills it is a stand-in, since NCCL needs a GPU."""
    job = with_nccl_entries(jobs, release, RING)
    groups = read_by_why(tmp_path, "-p", job.pid, "--window", 1, library="NCCL")[0]
    entries = pickle.loads((tmp_path / "dump-0").read_bytes())["entries"]
    by_id = {entry["record_id"]: entry for entry in entries}
    for operation in (each for group in groups.values() for each in group.recent):
        entry = by_id[operation.order]
        ours = as_dumped(operation) | {"retired": entry["retired"]}
        assert {key: ours[key] for key in ours if key in entry}.items() <= entry.items()
        assert entry["profiling_name"].startswith(f"nccl:{operation.name}")
        assert operation.site == callers_in(entry) != ()
    world, pipeline = groups["0"], groups["1"]
    assert (world.entered, world.completed, world.size, world.place) == (23, 22, 3, 0)
    assert [(each.name, each.done) for each in world.recent[-3:]] == [
        *(("all_reduce", True), ("broadcast", True), ("_all_gather_base", False))
    ]
    assert (pipeline.entered, pipeline.description, pipeline.members) == (
        0,
        "PIPELINE",
        to_runs([0, 2]),
    )
    assert [(each.name, each.number, each.peer, each.done) for each in pipeline.recent[-4:]] == [
        *(
            ("send", 20, 2, True),
            ("recv", 20, 2, True),
            ("send", 21, 2, False),
            ("recv", 21, 2, False),
        )
    ]


@pytest.mark.slow
def test_a_recorder_for_nccl_that_is_off_is_a_blind_spot(jobs):
    job = with_nccl_entries(jobs, WHEELS[-1], 0)
    spots = (each for each in sample_events(rank_pids(job)[0]) if isinstance(each, BlindSpot))
    assert any("TORCH_NCCL_TRACE_BUFFER_SIZE=2000 turns it on" in each.text for each in spots)


def test_a_ring_is_followed_as_it_grows_and_goes_round(jobs, tmp_path):
    """As in `record`. A group that has just moved has only its counters."""
    job = jobs.start(sys.executable, SCRIPTS / "logged_steps.py", env=environment(RING))
    sampler, total = Sampler(), 0

    def look():
        events = sampler.round(time.monotonic(), [job.pid], peers=False)
        (sample,) = (each for each in events if isinstance(each, ProcessSample))
        (group,) = next(claim.rank for claim in sample.claims if claim.rank).groups
        return group

    assert (look().entered, look().recent) == (0, ())
    for turn, steps in enumerate((3, 2, 20, 30, 4, 3 * RING), 1):
        job.tell(steps)
        job.wait_for("done", turn)
        total += steps
        moved, still = look(), look()
        assert (moved.entered, still.entered, still.completed) == (total, total, total)
        assert moved.recent == () or turn == 1
        numbers = range(max(1, total - 7), total + 1)
        assert [(each.number, each.shapes, each.site[0][0]) for each in still.recent] == [
            (number, ((number,),), "step") for number in numbers
        ]
    sampler.close()

    # As if the job ran a release that lays its entries out otherwise.
    table = ring.table()
    for change in (
        {"entry_size": 520},
        {"title": 104},
        {"sizes": 312},
        {"retired": 176},
        {"next_id": 80},
    ):
        others = tuple(
            replace(each, offsets=replace(each.offsets, **change)) for each in table.layouts
        )
        with mock.patch.object(ring, "table", return_value=replace(table, layouts=others)):
            events = sample_events(job.pid)
        spots = [each.text for each in events if isinstance(each, BlindSpot)]
        assert any("it is not laid out as in torch 2.5" in text for text in spots), change
        (sample,) = (each for each in events if isinstance(each, ProcessSample))
        (group,) = next(claim.rank for claim in sample.claims if claim.rank).groups
        assert (group.entered, group.recent, group.members) == (total, (), to_runs([0]))


@pytest.mark.slow
def test_the_stored_layout_is_that_of_the_headers():
    include = Path(importlib.util.find_spec("torch").origin).with_name("include")
    offsets, dtypes = layout_in_headers(include)
    (stored,) = (each.offsets for each in ring.table().layouts if OWN in each.releases)
    assert (asdict(stored), list(ring.table().dtypes[: len(dtypes)])) == (offsets, dtypes)
