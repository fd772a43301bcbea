"""On a real GPU, with its own driver. These skip without one."""

import shutil
import subprocess
import sys

import pytest

from tests.parallel.launch import verdict_on
from tests.support.cli import Recorder, why
from tests.support.healthy import assert_never_hung
from tests.support.jobs import PROGRAMS

PROGRAM = PROGRAMS / "parallel/real_gpu.py"


def succeeds(*command):
    return subprocess.run(command, capture_output=True, timeout=120).returncode == 0


pytestmark = pytest.mark.skipif(
    not (shutil.which("nvidia-smi") and succeeds("nvidia-smi", "--list-gpus")),
    reason="this machine has no NVIDIA GPU",
)


def launch(job):
    job.tell()
    job.wait_for("launched")


def finish(job):
    job.tell()
    job.wait_for("finished")


def test_why_finds_a_synchronize_and_a_free_behind_a_spinning_kernel(jobs):
    job = jobs.start(sys.executable, PROGRAM, "spinning_kernel")
    launch(job)
    assert verdict_on(job)["verdict"] != "hung"  # it could be a long kernel
    report = why(job, "--window", "10")  # long enough for NVML to start
    assert report.first["kind"] == "gpu-stall"
    assert {"cuStreamSynchronize", "cuMemFree_v2"} <= report.functions()
    assert max(gpu["utilization"] or 0 for gpu in report["gpus"]) >= 90
    finish(job)
    assert not why(job)["findings"]


@pytest.mark.ebpf
def test_the_probes_time_those_calls(jobs):
    job = jobs.start(sys.executable, PROGRAM, "spinning_kernel")
    recorder = Recorder(jobs, "-p", job.pid, "--hang-after", "2")
    recorder.wait_for(lambda report: report["gpus"], "the recorder to notice the driver")
    launch(job)
    recorder.wait_for(lambda report: report["verdict"] == "hung", "the stall")
    report = recorder.stop()
    report.expect("gpu-stall", "synchronize")
    calls = {call["function"]: call for call in report["driver_calls"] if call["under_way"]}
    assert calls["cuStreamSynchronize"]["stream"] == 0 and "cuMemFree_v2" in calls
    finish(job)  # the detach has done it no harm


def test_a_healthy_training_loop(jobs):
    if not succeeds(sys.executable, "-c", "import torch; assert torch.cuda.is_available()"):
        pytest.skip("this PyTorch was built without CUDA")
    assert_never_hung(jobs.start(sys.executable, PROGRAM, "training"))
