"""On a real GPU, with its own driver. These skip without one."""

import shutil
import subprocess
import sys

import pytest

from tests.gpu import runs
from tests.gpu.runs import PROGRAM
from tests.parallel.launch import verdict_on
from tests.support.cli import Recorder, why
from tests.support.jobs import build
from tests.support.nvidia import libnccl


def count_gpus():
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=120)
    return sum(line.startswith("GPU ") for line in listing.stdout.splitlines())


GPUS = count_gpus()
pytestmark = pytest.mark.skipif(not GPUS, reason="this machine has no NVIDIA GPU")
two_gpus = pytest.mark.skipif(GPUS < 2, reason="NCCL needs two NVIDIA GPUs")


def needs_torch():
    check = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(check, capture_output=True, timeout=120).returncode:
        pytest.skip("this PyTorch cannot use this CUDA driver")


def start(jobs):
    calls = build("parallel/real_gpu_calls.c", "-shared", "-fPIC")
    return jobs.start(sys.executable, PROGRAM, "spinning_kernel", calls)


def launch(job):
    job.tell()
    job.wait_for("launched")


def finish(job):
    job.tell()
    job.wait_for("finished")


def test_why_finds_a_synchronize_and_a_free_behind_a_spinning_kernel(jobs):
    job = start(jobs)
    launch(job)
    assert verdict_on(job)["verdict"] != "hung"  # it could be a long kernel
    report = why(job, "--window", "10")  # long enough for NVML to start
    assert report.first["kind"] == "gpu-stall"
    assert {"synchronize", "free"} <= report.functions()  # some drivers' frames have no names
    assert max(gpu["utilization"] or 0 for gpu in report["gpus"]) >= 90
    finish(job)
    assert not why(job)["findings"]


@pytest.mark.ebpf
def test_the_probes_time_those_calls(jobs):
    job = start(jobs)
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
    needs_torch()
    runs.training_is_left_alone(jobs, "cuda")


@two_gpus
def test_a_late_attach_finds_an_nccl_mismatch(jobs):
    runs.nccl_mismatch_is_found(jobs, libnccl())


@two_gpus
def test_a_late_attach_finds_a_mismatch_in_pytorch(jobs):
    needs_torch()
    runs.torch_mismatch_is_found(jobs, "cuda")
