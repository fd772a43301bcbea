"""What can be checked of the GPU tests' programs without a GPU."""

import re
import runpy
import shutil
import subprocess

import pytest

from tests.gpu import runs
from tests.parallel import stand_ins
from tests.support.nvidia import DRIVERS, libcuda, libnccl


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_real_libraries_have_the_functions_that_are_called(driver):
    sources = runs.PROGRAM.read_text() + runs.PROGRAM.with_name("real_gpu_calls.c").read_text()
    names = set(re.findall(r"\b(?:cu|nccl)[A-Z]\w+", sources))
    listing = ["nm", "--dynamic", "--defined-only", libcuda(driver), libnccl()]
    assert {"cuInit", "ncclAllReduce"} < names
    assert names <= set(subprocess.check_output(listing, text=True).split())


@pytest.mark.skipif(not shutil.which("ptxas"), reason="the CUDA toolkit's ptxas is not installed")
def test_the_kernel_assembles(tmp_path):
    (tmp_path / "spin.ptx").write_bytes(runpy.run_path(str(runs.PROGRAM))["SPIN"])
    subprocess.run(["ptxas", "--gpu-name=sm_80", "spin.ptx"], cwd=tmp_path, check=True)


def test_the_nccl_mismatch_on_stand_ins(jobs):
    path = stand_ins.library_path(tail_jump=True, dwarf=True)
    variables = {"LD_LIBRARY_PATH": path, "STAND_IN_ENDLESS_SYNCHRONIZE": "4"}
    runs.nccl_mismatch_is_found(jobs, "libnccl.so.2", **variables)


@pytest.mark.slow
def test_the_training_loop_on_a_cpu(jobs):
    runs.training_is_left_alone(jobs, "cpu")


@pytest.mark.slow
def test_the_pytorch_mismatch_on_gloo(jobs):
    runs.torch_mismatch_is_found(jobs, "cpu")
