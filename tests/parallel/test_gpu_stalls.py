"""GPU stalls and NCCL's collectives, on stand-in libraries that spin as the real ones do."""

import pytest

from futextrace.model.events import ProcessInfo
from futextrace.trace.reader import open_trace
from tests.parallel import stand_ins
from tests.parallel.launch import hang_of, ranks_in, verdict_on
from tests.support.cli import Recorder, why
from tests.support.healthy import assert_never_hung
from tests.support.jobs import wait_until


@pytest.fixture(autouse=True)
def a_busy_stand_in_gpu(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", stand_ins.library_path())
    monkeypatch.setenv("STAND_IN_USE", "100")


def recorded(jobs, scenario, ranks, prefix=()):
    """The libraries are loaded after the attach."""
    job = stand_ins.start(jobs, scenario, ranks, prefix)
    recorder = Recorder(jobs, "-p", job.pid)
    stand_ins.load_libraries(job, ranks)

    def all_noticed():
        infos = (e for e in open_trace(recorder.trace).events() if isinstance(e, ProcessInfo))
        return len({e.pid for e in infos if "libnccl" in str(e.libraries)}) == ranks

    wait_until(all_noticed, "the recorder to notice the libraries")
    stand_ins.begin_work(job, ranks)
    return job, recorder


def once_hung(recorder, words=""):
    recorder.wait_for(lambda r: r["verdict"] == "hung" and words in r["summary"], "the hang")
    return recorder.stop()


def test_abort_never_returns(jobs):
    job = stand_ins.run(jobs, "abort_never_returns", 3)
    report = wait_until(lambda: (r := why(job))["gpus"] and r, "NVML's answer")
    finding = report.expect("gpu-stall", "ncclCommAbort", "cuMemFree_v2", "cuStreamSynchronize")
    for words in ("cuMemFree_v2 under ncclCommAbort at watchdog", "GPU 0 is at 100%", "ranks 1, 2"):
        assert words in finding["summary"]
    labels = {edge["resource"]["label"] for edge in finding["edges"]}
    assert labels >= {"the whole device, in cuMemFree_v2", "a stream, in cuStreamSynchronize"}
    assert any("no NCCL collective was seen" in spot for spot in report["blind_spots"])
    assert len(report["findings"]) == 1


@pytest.mark.ebpf
def test_abort_never_returns_while_recorded(jobs):
    _, recorder = recorded(jobs, "abort_never_returns", 3)
    report = once_hung(recorder, "cuStreamSynchronize; GPU 0 is at 100%; ranks 1, 2")
    # The callers show that no return probe has cut the stacks short.
    finding = report.expect("gpu-stall", "watchdog", "read_loss", "cuMemFree_v2")
    assert "exited with status 0" in finding["summary"]
    details = " ".join(finding["details"])
    assert "ncclAllReduce #5 (1,024 float32)" in details
    assert "cuStreamSynchronize on stream 0x5eed" in details


def test_a_long_call_that_returns_is_not_hung(jobs):
    job = stand_ins.run(jobs, "long_kernel", 2)
    report = verdict_on(job)
    assert_never_hung(job)
    assert (report.first["kind"], report.first["confidence"]) == ("gpu-stall", "possible")
    assert "cuCtxSynchronize" in report.first["summary"]
    job.tell()
    job.wait_for("finished")
    assert not [f for f in why(job, "--window", "1.5")["findings"] if f["kind"] == "gpu-stall"]


@pytest.mark.ebpf
def test_a_long_call_in_a_container_is_timed(jobs, tmp_path):
    (tmp_path / "lib").mkdir()
    job, recorder = recorded(jobs, "long_kernel", 2, stand_ins.in_a_container(tmp_path / "lib"))
    recorder.wait_for(lambda report: report["findings"], "the stall")
    job.tell()
    job.wait_for("finished")
    recorder.wait_for(lambda report: not report["findings"], "the call's return")
    report = recorder.stop()
    (call,) = report["driver_calls"]
    assert (call["function"], call["under_way"], call["result"]) == ("cuCtxSynchronize", False, 0)
    assert report["verdict"] != "hung"


def test_a_fatal_xid_is_evidence(jobs, monkeypatch):
    monkeypatch.setenv("STAND_IN_XID", "79")
    finding = hang_of(stand_ins.run(jobs, "long_kernel", 1)).expect("gpu-stall")
    assert "Xid 79" in finding["summary"]


def test_locks_held_inside_the_driver_link_the_graphs(jobs):
    report = verdict_on(stand_ins.run(jobs, "holds_locks", 1))
    assert report.first["kind"] == "gpu-stall"
    assert {"needs_the_gil", "cuMemAlloc_v2"} <= report.functions("victim")
    assert {edge["resource"]["kind"] for edge in report.first["edges"]} >= {"cuda", "gil", "mutex"}


@pytest.mark.ebpf
def test_different_collectives_on_a_split_communicator(jobs):
    _, recorder = recorded(jobs, "different_collectives", 3)
    finding = once_hung(recorder, "ranks 0, 2").expect("collective-mismatch", "read_loss")
    assert finding["summary"].startswith(
        "Rank 1 enqueued ncclAllGather #4 (1,024 float32) "
        "where ranks 0, 2 enqueued ncclAllReduce #4"
    )


@pytest.mark.ebpf
def test_a_rank_that_left_one_collective_short(jobs):
    _, recorder = recorded(jobs, "left_early", 2)
    finding = once_hung(recorder).expect("collective-mismatch", "read_loss")
    assert finding["summary"].startswith("Rank 1 exited with status 0 after 3 collectives")


@pytest.mark.ebpf
def test_a_rank_that_is_one_collective_behind_is_a_straggler(jobs):
    _, recorder = recorded(jobs, "straggler", 2)
    recorder.wait_for(lambda report: report["findings"], "the straggler")
    report = recorder.stop()
    assert report["verdict"] != "hung"
    assert report.first["summary"].startswith("Rank 1 is a straggler")
    assert ranks_in(report.first, "victim") == [0]
