"""The watchdog outlives trouble with its own output, and leaves no mark on the job's."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from futextrace.model.events import ProcessSample
from futextrace.trace.reader import open_trace
from tests.support.bank import bank_program, deadlocked_bank
from tests.support.cli import FUTEXTRACE, Recorder, report
from tests.support.jobs import PATIENCE, wait_until
from tests.support.mounts import FileServer, fill, small_disk

RECORD = (*FUTEXTRACE, "record", "--backend", "ptrace")
# It starts short processes, whose events soon use up the trace's last page, and hangs when told to.
HANGS_WHEN_TOLD = """
(while sleep 0.1; do sleep 0.3; done) & echo ready; read line; kill $!; echo | "$0" deadlock
"""


def hangs_when_told(jobs):
    return jobs.start("sh", "-c", HANGS_WHEN_TOLD, bank_program())


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while os.write(writing, bytes(4096)):
            pass
    os.set_blocking(writing, True)
    yield writing
    os.close(reading)
    os.close(writing)


def test_a_full_stderr_holds_up_neither_the_hook_nor_the_kill_nor_the_report(jobs, full_pipe):
    job = deadlocked_bank(jobs)
    flags = ["--kill", "--json", "--on-hang", "echo acting; touch acted"]
    recorder = jobs.start(*RECORD, "-p", job.pid, *flags, ready=None, stderr=full_pipe)
    assert job.process.wait(PATIENCE) == -signal.SIGKILL
    assert (jobs.folder / "acted").exists()
    assert recorder.process.wait(PATIENCE) == 3
    assert json.loads(recorder.output())["verdict"] == "hung"


def test_the_wrapper_ends_with_its_command_though_stderr_is_full(jobs, full_pipe):
    wrapper = jobs.start(*RECORD, "--", "sh", "-c", "exit 7", ready=None, stderr=full_pipe)
    assert wrapper.process.wait(PATIENCE) == 7


@pytest.mark.parametrize("freed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_watching_goes_on_while_the_disk_is_full(jobs, freed):
    job = hangs_when_told(jobs)
    with small_disk(jobs.folder / "disk") as disk:
        recorder = Recorder(jobs, "-p", job.pid, "--kill", name="disk/job.ftx", backend="ptrace")
        filler = fill(disk)
        assert "No space left" in recorder.job.wait_for("futextrace: recording to memory")
        if freed:
            filler.unlink()
            recorder.job.wait_for("futextrace: the trace is being written again")
        job.tell()
        assert job.process.wait(PATIENCE) == -signal.SIGKILL
        assert recorder.job.process.wait(PATIENCE) == 3
        assert "DEADLOCK" in recorder.job.output()
        trace = open_trace(recorder.trace)
        assert any(isinstance(event, ProcessSample) for event in trace.events())
        assert ("the trace is not whole" in recorder.job.output()) == (not freed)
        assert (trace.problems == []) == freed


def test_a_dead_mount_holds_up_neither_the_hook_nor_the_kill(jobs):
    job = hangs_when_told(jobs)
    with FileServer(jobs) as server:
        flags = ["--kill", "--on-hang", "touch acted"]
        recorder = Recorder(jobs, "-p", job.pid, *flags, name="mount/job.ftx", backend="ptrace")
        server.stop()
        job.tell()
        assert job.process.wait(PATIENCE) == -signal.SIGKILL
        assert (jobs.folder / "acted").exists()
        assert recorder.job.process.wait(PATIENCE) == 3
    output = recorder.job.output()
    assert "DEADLOCK" in output and "does not answer" in output and "Saved" not in output


def test_a_dead_mount_does_not_keep_the_wrapper_from_ending(jobs):
    with FileServer(jobs) as server:
        command = ["sh", "-c", "echo ready; read status; exit $status"]
        wrapper = jobs.start(*RECORD, "-o", "mount/job.ftx", "--", *command)
        server.stop()
        wrapper.tell("5")
        assert wrapper.process.wait(PATIENCE) == 5


def test_a_binary_on_a_dead_mount_is_a_blind_spot_until_the_mount_is_back(jobs):
    with FileServer(jobs) as server:
        shutil.copy(bank_program(), server.store / "bank")
        job = jobs.start(server.mount / "bank", "deadlock")  # the recorder is the first to read it
        job.tell()
        server.stop()
        recorder = Recorder(jobs, "-p", job.pid, "--kill", backend="ptrace")
        seen = report(recorder.trace)
        assert any("did not return" in spot for spot in seen["blind_spots"])
        assert [thread["pid"] for thread in seen["foreground"]][:1] == [job.pid]
        server.resume()
        assert job.process.wait(PATIENCE) == -signal.SIGKILL
        assert recorder.finish()["verdict"] == "hung"


@pytest.mark.slow
def test_a_mount_that_comes_back_gets_the_whole_trace(jobs):
    job = hangs_when_told(jobs)
    with FileServer(jobs) as server:
        recorder = Recorder(jobs, "-p", job.pid, name="mount/job.ftx", backend="ptrace")
        server.stop()
        assert "does not answer" in recorder.job.wait_for("futextrace: recording to memory")
        server.resume()
        recorder.job.wait_for("futextrace: the trace is being written again")
        assert recorder.stop()["blind_spots"] == []


@pytest.mark.slow
def test_a_plain_recording_gives_up_on_a_disk_that_stays_full(jobs):
    job = hangs_when_told(jobs)
    with small_disk(jobs.folder / "disk", "4k"):
        recorder = Recorder(jobs, "-p", job.pid, name="disk/job.ftx", backend="ptrace")
        assert recorder.job.process.wait(2 * PATIENCE) == 1
    assert job.process.poll() is None


@pytest.mark.parametrize("fate", ["deleted", "moved"])
def test_the_report_says_what_became_of_the_trace(jobs, fate):
    recorder = Recorder(jobs, "-p", jobs.start(bank_program(), "idle").pid, backend="ptrace")
    moved = recorder.trace.rename(jobs.folder / "moved.ftx")
    if fate == "deleted":
        moved.unlink()
    recorder.job.process.send_signal(signal.SIGINT)
    status, output = recorder.job.process.wait(PATIENCE), recorder.job.output()
    if fate == "deleted":
        assert status == 1 and "no trace was saved" in output and "Saved" not in output
    else:
        assert status == 0 and "moved.ftx" in output and report(moved)["verdict"] == "idle"


@pytest.mark.parametrize(
    "backend", ["ptrace", pytest.param("ebpf", marks=[pytest.mark.ebpf, pytest.mark.slow])]
)
def test_the_job_can_unmount_the_binaries_that_it_has_done_with(jobs, backend):
    script = 'echo ready; read line; "$0" idle; echo done; read line'
    with small_disk(jobs.folder / "disk", "16m") as disk:
        program = shutil.copy(bank_program(), disk / "staged")
        job = jobs.start("sh", "-c", script, program)
        recorder = Recorder(jobs, "-p", job.pid, backend=backend)
        job.tell()

        def stacks_were_read():
            samples = (
                e for e in open_trace(recorder.trace).events() if isinstance(e, ProcessSample)
            )
            frames = (f for sample in samples for thread in sample.threads for f in thread.stack)
            return next((f for f in frames if f.module == "staged"), None)

        wait_until(stacks_were_read, "the binary to be read")
        psutil.Process(job.pid).children()[0].terminate()
        job.wait_for("done")
        os.unlink(program)
        unmount = ["umount", disk]
        wait_until(
            lambda: not subprocess.run(unmount, capture_output=True).returncode, "umount", 20
        )
    assert recorder.job.process.poll() is None
