"""An ordinary user under Yama's scope 1, which is Ubuntu's default. Only a guest's is changed."""

import os
import platform
import tempfile
from pathlib import Path

import pytest

from futextrace.model.events import ProcessSample
from futextrace.trace.reader import open_trace
from tests.support.cli import FUTEXTRACE, report
from tests.support.jobs import PATIENCE

pytestmark = pytest.mark.skipif(
    not os.environ.get("FUTEXTRACE_VM") or platform.machine() != "aarch64",
    reason="runs only under vm/run-aarch64",
)
SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
AS_USER = {"user": 65534, "group": 65534, "extra_groups": []}
PROGRAM = "/programs/opposite_locks"


@pytest.fixture(autouse=True)
def scope_1():
    assert b"/init" in Path("/proc/1/cmdline").read_bytes().split(b"\0"), "this is not a guest"
    before = SCOPE.read_text()
    SCOPE.write_text("1")
    yield
    SCOPE.write_text(before)


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, 65534, 65534)
        yield Path(name)


def start(jobs, home, *arguments, **options):
    return jobs.start(*FUTEXTRACE, *arguments, cwd=home, **AS_USER, **options)


def test_record_reads_the_descendants_of_its_command_and_names_an_orphan(jobs, home):
    script = f"(sleep 9999 & echo $! >orphan); echo go | {PROGRAM}"
    command = (
        "record",
        "--until-hang",
        "--duration",
        20,
        "-o",
        "job.ftx",
        "--",
        "sh",
        "-c",
        script,
    )
    recorder = start(jobs, home, *command, ready=None)
    assert recorder.process.wait(PATIENCE) == 3, recorder.output()
    print(recorder.output())
    found = report(home / "job.ftx")
    assert found.expect("deadlock", "take_both")["confidence"] == "proven"
    (spot,) = [spot for spot in found["blind_spots"] if "ptrace_scope" in spot]
    assert f"process {int((home / 'orphan').read_text())}:" in spot
    assert "a parent exited: use sudo" in spot


def test_why_says_what_it_read_and_how_to_get_the_rest(jobs, home):
    job = jobs.start(PROGRAM, **AS_USER)
    job.tell()
    why = start(jobs, home, "why", "-p", job.pid, "--window", 1, "-o", "job.ftx", ready=None)
    assert why.process.wait(PATIENCE) == 1, why.output()
    print(why.output())
    shown = " ".join(why.output().split())
    for words in ("ptrace_scope is 1", "thread states", "open files", "record -- CMD", "sudo"):
        assert words in shown
    sample = [e for e in open_trace(home / "job.ftx").events() if isinstance(e, ProcessSample)][-1]
    assert [(thread.state, thread.stack) for thread in sample.threads] == [("S", ())] * 2
    assert [(file.fd, file.kind) for file in sample.files] == [(0, "pipe")]
