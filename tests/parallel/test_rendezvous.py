"""A rendezvous across machines. Those on one machine are in the corpus."""

import subprocess
import sys

import pytest

from tests.corpus.table.torch import JOINING, ON_LOOPBACK, wait_until_joining
from tests.parallel.launch import rank_pids, start_ranks
from tests.support.cli import FUTEXTRACE, report


@pytest.mark.slow
def test_a_rank_that_dials_localhost_on_another_machine(jobs, tmp_path):
    own_network = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    traces = []
    for rank in range(2):
        command = (*own_network, sys.executable, JOINING, f"{rank},2,tcp://127.0.0.1:29500")
        job = start_ranks(jobs, 1, *command, env=ON_LOOPBACK)
        wait_until_joining(rank_pids(job)[rank])
        traces.append((job, tmp_path / f"node{rank}.ftx"))
    for job, trace in traces:
        named = ("unshare", "--uts", "sh", "-c", f'hostname {trace.stem} && exec "$@"', "sh")
        why = (*FUTEXTRACE, "why", "-p", str(job.pid), "-o", trace)
        # Alone, either may only be early.
        assert subprocess.run((*named, *why), capture_output=True).returncode == 0
    finding = report(*(trace for _, trace in traces)).expect("collective-mismatch", "join")
    words = "nobody listens on 127.0.0.1:29500, while rank 0 listens on port 29500 of node0"
    assert finding["summary"].startswith("Rank 1 ") and finding["summary"].endswith(words)
