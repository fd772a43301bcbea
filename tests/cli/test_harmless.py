"""Neither --kill nor the wrapper's own exit may end more than what is stuck."""

import os
import pty
import shutil
import signal
import sys
import uuid

import psutil
import pytest

from tests.support.bank import bank_program, deadlocked_bank
from tests.support.cli import FUTEXTRACE, Recorder, report
from tests.support.jobs import PATIENCE, wait_until

RECORD = (*FUTEXTRACE, "record", "--backend", "ptrace", "-o", "job.ftx")
RANK = {"RANK": "0", "WORLD_SIZE": "2"}
# Stuck behind a holder that goes on at SIGUSR1, and then at work.
RESUMABLE = """
import os, signal, threading, time
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
lock = threading.Lock()
def hold():
    with lock:
        print("ready")
        signal.sigtimedwait({signal.SIGUSR1}, 280)
threading.Thread(target=hold).start()
while not lock.locked():
    time.sleep(0.01)
lock.acquire()
with open(os.devnull, "wb", 0) as null:
    while null.write(b"."):
        time.sleep(0.01)
"""
# The wait for a vfork child ends only with a fatal signal, as one for a dead NFS server does.
STUCK_IN_THE_KERNEL = """
import ctypes, os, platform, signal
from futextrace.monitor.interrupts import Interrupts
interrupts = Interrupts()
clone = {"x86_64": 56, "aarch64": 220}[platform.machine()]
if ctypes.CDLL(None).syscall(clone, 0x4000 | signal.SIGCHLD, 0, 0, 0, 0) == 0:
    signal.pause()
"""


def alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_the_wrapper_waits_for_a_job_that_went_on_after_its_stuck_worker_was_killed(jobs):
    script = '"$0" deadlock </dev/null & echo "pid $!"; wait; echo on; read line'
    flags = ["--on-hang", "echo hook; kill -KILL $FUTEXTRACE_PIDS", "--duration", PATIENCE // 15]
    job = jobs.start(*RECORD, *flags, "--", "sh", "-c", script, bank_program())
    job.wait_for("DEADLOCK")
    job.wait_for("on")
    job.tell()
    assert job.process.wait(60) == 0
    assert job.output().count("hook\n") == 1
    assert "still there" not in job.output()


@pytest.mark.parametrize(("env", "status"), [(RANK, 0), ({}, 3)], ids=["launcher", "shell"])
def test_a_likely_hang_at_the_duration_leaves_a_launcher_its_job(jobs, env, status):
    command = ["sh", "-c", 'echo "ready $$"; kill -STOP $$']
    job = jobs.start(*RECORD, "--duration", 4, "--", *command, env=env)
    job.wait_for("futextrace: the job is still there")
    os.kill(int(job.wait_for("ready")), signal.SIGCONT)
    assert job.process.wait(60) == status


def test_the_wrapper_does_not_orphan_a_stopped_job(jobs):
    shell = ["bash", "-c", 'set -m; "$@" & wait $!', "bash"]
    command = ["sh", "-c", """sh -c 'echo "ready $$"; kill -STOP $$'; echo survived"""]
    job = jobs.start(*shell, *RECORD, "--duration", 4, "--", *command)
    job.wait_for("futextrace: waiting for the command")
    os.kill(int(job.wait_for("ready")), signal.SIGCONT)
    job.wait_for("survived")
    assert job.process.wait(60) == 0


def test_a_wrapper_that_leads_a_terminal_does_not_hang_it_up(jobs):
    master, terminal = pty.openpty()
    command = ["sh", "-c", 'echo "pid $$"; exec "$0" deadlock </dev/null', bank_program()]
    leader = ["setsid", "--ctty", *RECORD, "--until-hang", "--"]
    job = jobs.start(*leader, *command, stdin=terminal, start_new_session=False)
    job.wait_for("futextrace: waiting for the command")
    assert alive(int(job.wait_for("pid"))) and job.process.poll() is None
    os.kill(int(job.wait_for("pid")), signal.SIGKILL)
    assert job.process.wait(60) == 3
    os.close(master)
    os.close(terminal)


def test_leaving_under_a_launcher_says_what_follows(jobs):
    job = jobs.start(*RECORD, "--until-hang", "--", bank_program(), "deadlock", env=RANK)
    job.tell()
    assert job.process.wait(120) == 3
    assert "may now end the job" in job.output()


def test_kill_spares_earlier_children_and_what_the_hook_left(jobs):
    outer = ["sh", "-c", 'sleep 999 & echo "server $!"; exec "$@"', "sh"]
    hook = (
        'env -i sleep 999 & echo "upload $!"; setsid -f sh -c \'echo "daemon $$"; exec sleep 999\''
    )
    script = 'sleep 999 & echo "child $!"; exec "$0" deadlock'
    flags = ["--kill", "--on-hang", hook]
    job = jobs.start(*outer, *RECORD, *flags, "--", "sh", "-c", script, bank_program())
    job.tell()
    assert job.process.wait(120) == 3
    upload = psutil.Process(int(job.wait_for("upload")))
    try:
        wait_until(lambda: not alive(int(job.wait_for("child"))), "the job to be killed")
        assert all(alive(int(job.wait_for(name))) for name in ("server", "upload", "daemon"))
        assert "killed the job" in job.output()
    finally:
        upload.kill()


def test_kill_spares_a_healthy_job_of_the_same_name(jobs):
    program = shutil.copy(bank_program(), jobs.folder / uuid.uuid4().hex[:12])
    stuck, healthy = deadlocked_bank(jobs, program), jobs.start(program, "idle")
    recorder = Recorder(jobs, "-p", program.name, "--kill", backend="ptrace")
    assert recorder.finish()["verdict"] == "hung"
    assert stuck.process.wait(60) == -signal.SIGKILL
    assert f"no part of the hang: pid {healthy.pid}" in recorder.job.output()
    assert healthy.process.poll() is None


@pytest.mark.parametrize("resumed", [True, False])
def test_kill_looks_again_after_the_hook(jobs, resumed):
    job = jobs.start(sys.executable, "-c", RESUMABLE)
    hook = f"kill -USR1 {job.pid}" if resumed else "true"
    flags = ["--kill", "--hang-after", 2, "--on-hang", hook]
    recorder = Recorder(jobs, "-p", job.pid, *flags, backend="ptrace")
    assert recorder.finish()["verdict"] == "hung"
    if resumed:
        assert "no longer stuck" in recorder.job.output()
        assert job.process.poll() is None
    else:
        assert job.process.wait(60) == -signal.SIGKILL


def test_an_interrupt_during_the_hook_calls_the_kill_off(jobs):
    job = deadlocked_bank(jobs)
    flags = ["--kill", "--on-hang", "echo hook; sleep 999"]
    recorder = Recorder(jobs, "-p", job.pid, *flags, backend="ptrace")
    recorder.job.wait_for("hook")
    recorder.stop()
    assert "not killed: futextrace was interrupted" in recorder.job.output()
    assert job.process.poll() is None


def test_a_suspended_job_is_never_killed(jobs):
    job = jobs.start(bank_program(), "idle")
    job.process.send_signal(signal.SIGSTOP)
    flags = ["--kill", "--hang-after", 1, "--duration", 4]
    recorder = Recorder(jobs, "-p", job.pid, *flags, backend="ptrace")
    recorder.finish()
    assert report(recorder.trace).first["kind"] == "blocked-holder"
    assert "the job was not killed" in recorder.job.output()
    assert job.process.poll() is None


def test_a_second_signal_ends_a_recorder_that_is_stuck_in_the_kernel(jobs):
    tool = jobs.start(sys.executable, "-c", STUCK_IN_THE_KERNEL, ready=None)
    wait_until(psutil.Process(tool.pid).children, "the wait to begin")
    tool.process.terminate()
    tool.wait_for("futextrace: stuck in the kernel")
    tool.process.terminate()
    assert tool.process.wait(60) == 128 + signal.SIGTERM


def test_the_hook_is_not_run_for_a_job_that_is_stopped_as_a_whole(jobs):
    job = jobs.start(bank_program(), "idle")
    job.process.send_signal(signal.SIGSTOP)
    flags = ["--on-hang", "touch acted", "--hang-after", 1, "--duration", 4]
    assert Recorder(jobs, "-p", job.pid, *flags, backend="ptrace").finish()["verdict"] == "hung"
    assert not (jobs.folder / "acted").exists()


def test_a_spinner_is_killed_only_by_its_progress_file(jobs):
    (jobs.folder / "log").touch()
    job = jobs.start("sh", "-c", "echo ready; while :; do :; done")
    flags = ["-p", job.pid, "--kill", "--hang-after", 1, "--on-hang", "touch acted"]
    recorder = Recorder(jobs, *flags, backend="ptrace")
    assert "--progress" in recorder.job.wait_for("futextrace: --hang-after has passed")
    recorder.stop()
    assert job.process.poll() is None and not (jobs.folder / "acted").exists()
    Recorder(jobs, *flags, "--progress", "log", name="second.ftx", backend="ptrace").finish()
    assert job.process.wait(60) == -signal.SIGKILL and (jobs.folder / "acted").exists()
