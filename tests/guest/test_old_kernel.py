"""Linux 5.10, on which the probes cannot load."""

import os
import platform

import pytest

from tests.support.cli import Recorder, futextrace

pytestmark = pytest.mark.skipif(
    not os.environ.get("FUTEXTRACE_VM") or not platform.release().startswith("5.10."),
    reason="runs only under vm/run-aarch64 5.10",
)


def test_record_falls_back_says_why_and_proves_the_deadlock(jobs):
    job = jobs.start("/programs/opposite_locks")
    job.tell()
    recorder = Recorder(jobs, "-p", job.pid, "--until-hang", "--duration", 20, backend="auto")
    found = recorder.finish()
    print(recorder.job.output())
    assert found["backend"] == "ptrace"
    assert found.expect("deadlock", "take_both")["confidence"] == "proven"
    assert "Linux 5.15" in recorder.job.wait_for("futextrace: using ptrace")


def test_asking_for_the_probes_fails_before_the_command_runs(jobs):
    result = futextrace("record", "--backend", "ebpf", "--", "touch", "ran", cwd=jobs.folder)
    assert (result.returncode, "Linux 5.15" in result.stderr) == (1, True), result.stderr
    assert not (jobs.folder / "ran").exists()
