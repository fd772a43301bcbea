"""`record` on running jobs: what it finds, when it stops and what it leaves."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys

import pytest

from futextrace.model.events import Executed, ProcessInfo, Stopped
from futextrace.trace.reader import open_trace
from tests.support.bank import bank_program, deadlocked_bank
from tests.support.cli import FUTEXTRACE, Recorder, Report, futextrace, report
from tests.support.jobs import wait_until

BACKENDS = [pytest.param("ebpf", marks=pytest.mark.ebpf), "ptrace"]
# The holder will wake before long, so nothing but elapsed time suggests a hang.
STALLED = """
import threading, time
lock = threading.Lock()
def hold():
    with lock:
        print("ready")
        time.sleep(280)
threading.Thread(target=hold).start()
while not lock.locked():
    time.sleep(0.01)
lock.acquire()
"""


def stop_reason(trace):
    recording = open_trace(trace)
    *_, last = recording.events()
    assert isinstance(last, Stopped)
    assert not recording.problems
    return last.reason


def expect_proof(found):
    finding = found.expect("deadlock", "deposit", "withdraw", bystanders=["await_work"])
    assert finding["confidence"] == "proven"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_deadlock_from_before_the_attach_is_proven(jobs, backend):
    job = deadlocked_bank(jobs)
    arguments = ["-p", job.pid, "--until-hang", "--backend", backend, "--json"]
    printed = Report.of(futextrace("record", *arguments, cwd=jobs.folder))
    expect_proof(printed)
    assert printed["backend"] == backend
    (trace,) = jobs.folder.glob("*.ftx")
    assert report(trace) == printed
    assert stop_reason(trace) == "hang"
    assert job.process.poll() is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_deadlock_after_the_attach_is_proven(jobs, backend):
    job = jobs.start(bank_program(), "deadlock")
    recorder = Recorder(jobs, "-p", job.pid, "--until-hang", backend=backend)
    job.tell()
    expect_proof(recorder.finish())
    assert recorder.job.process.returncode == 3
    assert report(recorder.trace, "--at", 0)["verdict"] != "hung"


@pytest.mark.ebpf
@pytest.mark.parametrize(("mode", "verdict"), [("idle", "idle"), ("contended", "running")])
def test_healthy_jobs_are_left_alone(jobs, mode, verdict):
    job = jobs.start(bank_program(), mode)
    recorder = Recorder(jobs, "-p", job.pid, "--kill", "--duration", 4)
    assert recorder.finish()["verdict"] == verdict
    assert stop_reason(recorder.trace) == "duration"
    assert (recorder.job.process.returncode, job.process.poll()) == (0, None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_complete_trace(jobs, number):
    recorder = Recorder(jobs, "-p", jobs.start(bank_program(), "idle").pid, backend="ptrace")
    recorder.job.process.send_signal(number)
    assert recorder.finish()["verdict"] == "idle"
    assert (stop_reason(recorder.trace), recorder.job.process.returncode) == ("interrupted", 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_job_that_hung_and_was_killed_is_reported_as_it_hung(jobs, backend):
    job = jobs.start(bank_program(), "deadlock")
    recorder = Recorder(jobs, "-p", job.pid, backend=backend)
    job.tell()
    recorder.wait_for(lambda found: found["verdict"] == "hung", "the diagnosis")
    job.process.kill()
    expect_proof(recorder.finish())
    assert (stop_reason(recorder.trace), recorder.job.process.returncode) == ("job ended", 3)


def test_on_hang_runs_before_kill_and_the_neighbour_is_spared(jobs):
    job, neighbour = deadlocked_bank(jobs), deadlocked_bank(jobs)
    hook = 'grep State /proc/$FUTEXTRACE_PIDS/status; echo "$FUTEXTRACE_KIND $FUTEXTRACE_TRACE"'
    arguments = ["-p", job.pid, "--kill", "--on-hang", hook, "-o", "hang.ftx", "--json"]
    result = futextrace("record", "--backend", "ptrace", *arguments, cwd=jobs.folder)
    expect_proof(Report.of(result))
    assert f"S (sleeping)\ndeadlock {jobs.folder}/hang.ftx\n" in result.stderr
    assert job.process.wait(60) == -signal.SIGKILL
    assert neighbour.process.poll() is None


def test_on_hang_alone_runs_once_and_the_recording_goes_on(jobs):
    job = deadlocked_bank(jobs)
    recorder = Recorder(jobs, "-p", job.pid, "--on-hang", "echo hook", backend="ptrace")
    recorder.job.wait_for("hook")
    expect_proof(recorder.stop())
    assert stop_reason(recorder.trace) == "interrupted"
    assert recorder.job.output().count("hook\n") == 1


def test_a_stall_is_acted_on_only_after_hang_after(jobs):
    job = jobs.start(sys.executable, "-c", STALLED)
    patient = Recorder(jobs, "-p", job.pid, "--kill", "--duration", 3, backend="ptrace")
    assert patient.finish()["verdict"] == "stalled"
    assert job.process.poll() is None
    assert report(patient.trace, "--hang-after", 1)["verdict"] == "hung"
    arguments = ["-p", job.pid, "--kill", "--hang-after", 2]
    found = Recorder(jobs, *arguments, name="second.ftx", backend="ptrace").finish()
    assert found.expect("blocked-holder", "hold")["confidence"] == "likely"
    assert job.process.wait(60) == -signal.SIGKILL


def test_why_takes_hang_after_too(jobs):
    job = jobs.start(sys.executable, "-c", STALLED)
    found = Report.of(futextrace("why", "-p", job.pid, "--json", "--hang-after", 3.5))
    assert found.expect("blocked-holder", "hold")["confidence"] == "likely"


@pytest.mark.ebpf
def test_two_recorders_at_once_with_names_of_their_own(jobs):
    job = jobs.start(bank_program(), "deadlock")
    command = [*FUTEXTRACE, "record", "-p", job.pid, "--until-hang", "-o", "{host}-{pid}.ftx"]
    recorders = [jobs.start(*command, ready="futextrace: recording") for _ in range(2)]
    job.tell()
    for recorder in recorders:
        assert recorder.process.wait(120) == 3
        expect_proof(report(jobs.folder / f"{socket.gethostname()}-{recorder.pid}.ftx"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_all_means_all_but_futextrace_and_its_ancestors(jobs, backend):
    script = 'echo go | "$0" deadlock >/dev/null & sleep 999 & "$@"; exit $?'
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    record = ["record", "-a", "--until-hang", "--backend", backend, "-o", "all.ftx"]
    command = [*namespace, "sh", "-c", script, bank_program(), *FUTEXTRACE, *record]
    job = jobs.start(*command, ready="futextrace: recording")
    assert job.process.wait(120) == 3
    expect_proof(report(jobs.folder / "all.ftx"))
    events = open_trace(jobs.folder / "all.ftx").events()
    names = {event.pid: event.name for event in events if isinstance(event, ProcessInfo)}
    assert sorted(names.values()) == ["bank", "sleep"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_future_descendants_and_orphans_are_recorded(jobs, backend):
    script = 'echo ready; read line; (echo go | "$0" deadlock &); read line'
    job = jobs.start("sh", "-c", script, bank_program())
    recorder = Recorder(jobs, "-p", job.pid, "--until-hang", backend=backend)
    job.tell()
    expect_proof(recorder.finish())


def test_keep_drops_the_past_and_the_hang_is_still_diagnosed(jobs):
    job = jobs.start(bank_program(), "deadlock")
    recorder = Recorder(jobs, "-p", job.pid, "--keep", "1s", "--until-hang", backend="ptrace")

    def past_dropped():
        recording = open_trace(recorder.trace)
        return recording.begin > recording.started.t + 1

    wait_until(past_dropped, "the past to be dropped")
    job.tell()
    expect_proof(recorder.finish())


def test_the_status_line_is_for_terminals_and_keeps_out_of_the_report(jobs):
    job = jobs.start(bank_program(), "idle")
    master, terminal = pty.openpty()
    command = [*FUTEXTRACE, "record", "-p", job.pid, "--backend", "ptrace", "--json"]
    recorder = jobs.start(*command, ready=None, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    seen = b""
    while not re.search(rb"\r0:\d\d:\d\d  7 threads  \d+ events  0 dropped  \d+ kB", seen):
        seen += os.read(master, 4096)
    recorder.process.send_signal(signal.SIGINT)
    assert recorder.process.wait(60) == 0
    os.close(master)
    assert json.loads(recorder.output())["verdict"] == "idle"


def test_a_reader_that_goes_away_changes_nothing(jobs):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*FUTEXTRACE, "why", "-p", str(deadlocked_bank(jobs).pid)]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (result.returncode, result.stderr) == (3, b"")


@pytest.mark.ebpf
def test_all_sees_from_its_start_what_the_recorders_own_shell_starts(jobs):
    script = '"$@" & read line; echo go | "$0" deadlock >/dev/null & wait'
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    record = ["record", "-a", "--until-hang", "--backend", "ebpf", "-o", "all.ftx"]
    command = [*namespace, "sh", "-c", script, bank_program(), *FUTEXTRACE, *record]
    job = jobs.start(*command, ready="futextrace: recording")
    job.tell()
    job.wait_for("DEADLOCK")
    events = list(open_trace(jobs.folder / "all.ftx").events())
    assert "bank" in {event.name for event in events if isinstance(event, Executed)}
    assert 1 not in {getattr(event, "pid", None) for event in events}
