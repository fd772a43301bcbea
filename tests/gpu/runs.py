"""Jobs and their right answers, shared by the tests on a GPU and by their rehearsals."""

import sys

from tests.parallel.launch import start_ranks
from tests.support.cli import why
from tests.support.healthy import assert_never_hung
from tests.support.jobs import PROGRAMS, wait_until

PROGRAM = PROGRAMS / "parallel/real_gpu.py"
TORCH_PROGRAM = PROGRAMS / "parallel/real_gpu_torch.py"
# The tests' network namespace has nothing else.
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def training_is_left_alone(jobs, device):
    command = (sys.executable, TORCH_PROGRAM, "training", device)
    assert_never_hung(jobs.start(*command, env={"OMP_NUM_THREADS": "1"}))


def nccl_mismatch_is_found(jobs, library, **variables):
    command = (sys.executable, PROGRAM, "nccl_crossed", library)
    _expect_mismatch(start_ranks(jobs, 2, *command, env=LOOPBACK | variables), "nccl_crossed")


def torch_mismatch_is_found(jobs, device):
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2)
    command = (*launcher, "--master-addr", "127.0.0.1", TORCH_PROGRAM, "crossed", device)
    _expect_mismatch(start_ranks(jobs, 2, *command, env=LOOPBACK), "crossed")


def _expect_mismatch(job, function):
    report = wait_until(lambda: (seen := why(job))["verdict"] == "hung" and seen, "the hang")
    assert report.expect("collective-mismatch", function)["culprit_ranks"] == [0, 1]
