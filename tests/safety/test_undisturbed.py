"""Being read changes nothing for a job, whatever state it is in."""

import contextlib
import os
import signal
import sys

import pytest

from futextrace.model.events import BlindSpot, ProcessSample
from futextrace.record.sampler import Sampler
from futextrace.tracee import procfs, ptrace
from futextrace.tracee.stacks import NativeStacks
from tests.safety.canary import Canary
from tests.support.cli import Recorder, futextrace, why
from tests.support.jobs import PROGRAMS, build, wait_until
from tests.support.sampling import sample_once, sample_until
from tests.tracee.reading import blocked_frames, names, opened, thread_named


def functions(sample):
    return {frame.function for thread in sample.threads for frame in thread.stack}


def failures(texts):
    return [text for text in texts if "could not read" in text]


@pytest.mark.parametrize("flags", [(), ("-fno-omit-frame-pointer",)], ids=["without", "with"])
def test_why_interrupts_no_call_with_or_without_frame_pointers(jobs, flags):
    canary = Canary(jobs, *flags)
    before = canary.state().spinner_sleeps
    assert why(canary.job)["verdict"] != "hung"
    assert canary.state().spinner_sleeps > before  # the running thread was sampled
    assert {"wait_in_epoll", "wait_for_signal", "wait_on_socket"} <= functions(
        sample_once(canary.pid)
    )
    canary.assert_unharmed()


def test_the_canary_does_notice_a_stop(jobs):
    canary = Canary(jobs)
    calls = {"epoll_wait", "epoll_pwait", "rt_sigtimedwait", "recvfrom"}
    sample_until(canary.pid, lambda sample: sum(t.syscall in calls for t in sample.threads) == 3)
    os.kill(canary.pid, signal.SIGSTOP)
    wait_until(lambda: canary.thread_states() == {"T"}, "the stop")
    os.kill(canary.pid, signal.SIGCONT)
    wait_until(lambda: canary.state().interrupted_calls == 3, "three calls to fail")


def test_no_stop_stops_nothing(jobs):
    canary = Canary(jobs)
    before = canary.state()
    why(canary.job, "--no-stop")
    assert canary.state() == before


def test_a_busy_event_loop_is_not_interrupted(jobs):
    job = jobs.start(build("stacks/event_loop.c"))
    why(job, "--window", 2)
    assert "interrupted" not in job.output()


@pytest.mark.parametrize(("call", "allowed"), [("read", 0), ("getrandom", 1)])
def test_large_reads_are_not_cut_short(jobs, call, allowed):
    """/proc does not count getrandom, so only a stop can reveal it."""
    job = jobs.start(build("stacks/large_reads.c"), call)
    why(job, "--window", 2)
    assert job.output().count("short") <= allowed


def test_signals_that_arrive_during_holds_are_delivered(jobs):
    canary = Canary(jobs, signalled=True)
    spinner = procfs.list_tids(canary.pid)[-1]
    for _ in range(300):
        wait_until(lambda: ptrace.capture(canary.pid, spinner), "a hold")
    canary.assert_unharmed()


def test_a_thread_in_state_d_is_read_and_goes_on_afterwards(jobs):
    job = jobs.start(build("stacks/vfork_parent.c"))
    assert "spawn_slowly" in names(blocked_frames(job.pid, job.pid, "vfork", "clone"))
    assert procfs.read_stat(job.pid).state == "D"
    why(job, "--window", 0.5)
    job.tell()
    job.wait_for("resumed")


def test_a_thread_that_enters_state_d_as_it_is_seized_does_not_stop_later(jobs, monkeypatch):
    job = jobs.start(build("stacks/vfork_parent.c"))
    wait_until(lambda: procfs.read_stat(job.pid).state == "D", "state D")
    # Lose the race on purpose: the checks before the interrupt see a running thread.
    monkeypatch.setattr(ptrace, "_is_running", lambda fd, state: True)
    assert ptrace.capture(job.pid, job.pid) is None
    assert procfs.read_status(job.pid, job.pid).tracer == 0
    job.tell()
    job.wait_for("resumed")


def test_a_stopped_job_is_read_and_stays_stopped(jobs, monkeypatch):
    canary = Canary(jobs)
    os.kill(canary.pid, signal.SIGSTOP)
    wait_until(lambda: canary.thread_states() == {"T"}, "the stop")
    why(canary.job, "--window", 0.5)
    assert "spin" in functions(sample_once(canary.pid))
    assert canary.thread_states() == {"T"}
    # Also if the stop arrives just after the last check.
    monkeypatch.setattr(ptrace, "_is_running", lambda fd, state: True)
    assert ptrace.capture(canary.pid, procfs.list_tids(canary.pid)[-1])
    wait_until(lambda: canary.thread_states() == {"T"}, "the thread to stop again")
    os.kill(canary.pid, signal.SIGCONT)
    assert canary.state().wrong_results == 0


def test_a_job_under_gdb_is_read_and_gdb_keeps_it(jobs):
    job = jobs.start(build("stacks/shapes.c"), "spin")
    tid = thread_named(job.pid, "lock")
    blocked_frames(job.pid, tid, "futex")
    offline = ["-nx", "-q", "-iex", "set debuginfod enabled off"]
    gdb = jobs.start("gdb", *offline, "-p", job.pid, "-ex", r"echo \nready\n")
    why(job, "--window", 0.5)
    assert "take_lock" in functions(sample_once(job.pid))
    assert procfs.read_stat(job.pid).state == "t"
    gdb.tell("continue")
    clock = thread_named(job.pid, "clock")
    wait_until(lambda: procfs.read_stat(job.pid, clock).state == "R", "gdb to continue")
    sample_until(job.pid, lambda sample: "take_lock" in functions(sample))
    assert opened(job.pid).part(NativeStacks).read(clock, None, may_stop=True) == ()
    assert procfs.read_status(job.pid, clock).tracer == gdb.pid


@pytest.mark.parametrize("backend", ["ptrace", pytest.param("ebpf", marks=pytest.mark.ebpf)])
def test_two_recorders_at_once(jobs, backend):
    canary = Canary(jobs, signalled=True)
    both = [Recorder(jobs, "-p", canary.pid, name=f"{n}.ftx", backend=backend) for n in "ab"]
    why(canary.job, "--window", 2)
    for recorder in both:
        result = recorder.stop()
        assert result["verdict"] != "hung"
        assert not failures(result["blind_spots"])
    canary.assert_unharmed()


@pytest.mark.parametrize("backend", ["ptrace", pytest.param("ebpf", marks=pytest.mark.ebpf)])
def test_a_job_that_forks_execs_and_exits_while_it_is_recorded(jobs, backend):
    job = jobs.start(build("stacks/churn.c"))
    recorder = Recorder(jobs, "-p", job.pid, backend=backend)
    for result in (why(job, "--window", 2), recorder.stop()):
        assert result["verdict"] != "hung"
        assert not failures(result["blind_spots"])
    job.tell()
    assert job.wait_for("failures") == "0"


def test_threads_that_exec_and_exit_while_they_are_held(jobs):
    job = jobs.start(build("stacks/churn.c"))
    held = set()

    def hold_everything():
        for child in procfs.read_children(job.pid):
            with contextlib.suppress(OSError):
                while procfs.read_stat(child).threads > 1:
                    held.update(child for t in procfs.list_tids(child) if ptrace.capture(child, t))
        return len(held) >= 20

    wait_until(hold_everything, "holds of twenty short-lived processes")
    job.tell()
    assert job.wait_for("failures") == "0"


def test_holding_our_own_child_leaves_its_exit_status(jobs):
    job = jobs.start(sys.executable, "-c", "print('ready'); sum(range(10**7)); exit(42)")
    while procfs.read_stat(job.pid).state != "Z":
        ptrace.capture(job.pid, job.pid)
    assert job.process.wait() == 42


def test_a_recorded_command_that_spins_keeps_its_exit_status(jobs, tmp_path):
    spin = "import time\nwhile time.process_time() < 2: pass\nexit(42)"
    arguments = ["--backend", "ptrace", "-o", tmp_path / "job.ftx"]
    assert futextrace("record", *arguments, "--", sys.executable, "-c", spin).returncode == 42


def test_a_reused_pid_is_a_new_process(jobs):
    shell = jobs.start(sys.executable, PROGRAMS / "stacks" / "same_pid.py", ready=None)
    sampler = Sampler()

    def functions_of(pid):
        events = sampler.round(0.0, [pid], peers=False)
        assert not failures(e.text for e in events if isinstance(e, BlindSpot))
        return {name for e in events if isinstance(e, ProcessSample) for name in functions(e)}

    shell.tell(build("stacks/shapes.c"))
    pid = int(shell.wait_for("started"))
    wait_until(lambda: "take_lock" in functions_of(pid), "the first program's stacks")
    shell.tell(build("stacks/names.cpp"))
    assert int(shell.wait_for("started", 2)) == pid
    sleeper = "(anonymous namespace)::Sleeper::operator()"
    seen = wait_until(lambda: sleeper in (found := functions_of(pid)) and found, "the second's")
    assert "take_lock" not in seen
    sampler.close()
