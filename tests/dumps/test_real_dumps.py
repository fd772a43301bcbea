"""Dumps that torch wrote: of gloo jobs that run here, and of NCCL jobs from a folder."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tests.dumps.reading import culprits, diagnosis, read
from tests.support.cli import Report, futextrace

PROGRAM = Path(__file__).parents[1] / "programs/parallel/dumping.py"
GLOO_CULPRITS = {
    "healthy": [],
    "never_arrived": [2],
    "another_operation": [1],
    "another_order": [3],
    "overlapping_groups": [3],
    "timed_out": [2],
}
# As labelled in tests/attribution/unit of NVIDIA's nvidia-resiliency-ext.
NCCL_CULPRITS = {
    "gpu_error_1st": [12],
    "gpu_error_2nd": [9, 14],
    "lock_gil_1st": [9, 14],
    "lock_gil_2nd": [10, 15],
}


@pytest.mark.live
def test_gloo_jobs(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    subprocess.run([sys.executable, PROGRAM, tmp_path], check=True, timeout=280)
    for form in "pickle", "json":
        assert {job: culprits(tmp_path / job / form) for job in GLOO_CULPRITS} == GLOO_CULPRITS
    assert diagnosis(tmp_path / "healthy")["verdict"] != "hung"

    folder = tmp_path / "never_arrived"
    pickled, as_json = (read(folder / form).group(0, "0").recent for form in ("pickle", "json"))
    assert [msgspec.structs.replace(each, site=()) for each in pickled] == list(as_json)
    assert pickled[-1].site[0][:2] == ("all_reduce", str(PROGRAM))
    assert read(folder) == read(folder / "pickle")

    (folder / "pickle/trace_2").unlink()
    assert culprits(folder / "pickle") == [2]


@pytest.mark.slow
@pytest.mark.parametrize("traced", [(0, 1), (3,)], ids=["victims", "the culprit"])
def test_traces_of_some_ranks_and_dumps_of_all_are_one_job(jobs, tmp_path, traced):
    jobs.start(sys.executable, PROGRAM, tmp_path, "overlapping_groups").wait_for("ready", count=4)
    folder = tmp_path / "overlapping_groups"
    for rank in traced:
        pid = (folder / f"pid{rank}").read_text()
        futextrace("why", "-p", pid, "-o", folder / f"pickle/{rank}.ftx")
    report = Report.of(futextrace("report", "--json", folder / "pickle"))
    assert [finding["culprit_ranks"] for finding in report["findings"]] == [[3]]
    assert ("stay" in report.functions("culprit")) == (3 in traced)


@pytest.mark.parametrize("name", NCCL_CULPRITS)
def test_nccl_jobs(name):
    folder = Path(os.environ.get("FUTEXTRACE_NCCL_DUMPS", "/nonexistent"), name)
    if not folder.is_dir():
        pytest.skip(f"FUTEXTRACE_NCCL_DUMPS names no folder with NVIDIA's {name}")
    report = Report.of(futextrace("report", "--json", folder))
    assert [finding["culprit_ranks"] for finding in report["findings"]] == [NCCL_CULPRITS[name]]
    assert len(futextrace("report", folder).stdout.splitlines()) < 25
