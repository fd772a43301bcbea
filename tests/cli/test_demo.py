"""`demo` and `doctor`."""

import json

import psutil
import pytest

from tests.support.cli import FUTEXTRACE, Report, futextrace, report
from tests.support.jobs import wait_until

EXPECTED = {
    "gil": ("deadlock", "recv_msg", "send_loop", "serve"),
    "locks": ("deadlock", "deposit", "withdraw"),
    "pipe": ("deadlock", "print_results", "collect_results"),
    "killed": ("abandoned-wait", "read_checkpoint"),
}


def processes_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


@pytest.mark.live
@pytest.mark.parametrize("name", EXPECTED)
def test_a_demo_explains_its_hang_and_cleans_up(tmp_path, name):
    result = futextrace("demo", name, "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    Report(json.loads(result.stdout)).expect(*EXPECTED[name])
    wait_until(lambda: not processes_in(tmp_path), "the demo's job to end")
    assert not list(tmp_path.iterdir())


@pytest.mark.live
def test_the_demo_can_keep_its_trace(tmp_path):
    result = futextrace("demo", "--backend", "ptrace", "-o", "demo.ftx", "--markdown", cwd=tmp_path)
    assert result.stdout.startswith("### ")
    report(tmp_path / "demo.ftx").expect(*EXPECTED["gil"])


def test_an_interrupted_demo_cleans_up(jobs):
    demo = jobs.start(*FUTEXTRACE, "demo", "--backend", "ptrace", ready="futextrace: recording")
    demo.process.terminate()
    assert demo.process.wait(60) in (0, 130)
    assert "Traceback" not in demo.output()
    wait_until(lambda: not processes_in(jobs.folder), "the demo's job to end")


@pytest.mark.ebpf
def test_doctor_finds_everything_working_for_root():
    result = futextrace("doctor")
    assert result.returncode == 0
    for check in ("platform", "stacks", "ptrace", "eBPF probes", "sockets"):
        assert f"\nok  {check}" in result.stdout
