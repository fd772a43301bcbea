"""One round over real processes in awkward states."""

import os
import pty
import signal
import sys
import time

import psutil
import pytest
from msgspec.structs import replace

from futextrace.model.events import (
    BlindSpot,
    Executed,
    Exited,
    ProcessInfo,
    ProcessSample,
    RunningStack,
)
from futextrace.record import reader, sampler
from futextrace.record.sampler import Sampler
from futextrace.tracee import procfs
from futextrace.tracee.stacks import NativeStacks
from tests.support.bank import deadlocked_bank
from tests.support.jobs import build, wait_until
from tests.support.sampling import sample_events, sample_once, sample_until


@pytest.fixture
def take():
    """Takes rounds with one sampler."""
    kept = Sampler()
    yield lambda *pids: kept.round(time.monotonic(), pids)
    kept.close()


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def functions(thread):
    return [frame.function for frame in thread.stack]


def await_state(pid, state):
    wait_until(lambda: procfs.read_stat(pid).state == state, f"state {state}")


def test_information_is_repeated_only_when_it_changes(jobs, take):
    script = "input('ready\\n'); import _sqlite3; input('loaded\\n')"
    (jobs.folder / "train.py").write_text(script)
    job = jobs.start(sys.executable, "-u", "-W", "ignore", "train.py", "--password=secret")
    (first,) = only(ProcessInfo, take(job.pid))
    assert (first.name, first.python) == ("train.py", sys.version.split()[0])
    assert "secret" not in repr(first)
    assert only(ProcessInfo, take(job.pid)) == []
    job.tell()
    job.wait_for("loaded")
    (second,) = only(ProcessInfo, take(job.pid))
    assert any("sqlite3" in path for path in set(second.libraries) - set(first.libraries))


def test_unmoved_threads_are_unwound_once_but_decoded_every_time(jobs, take, monkeypatch):
    job = deadlocked_bank(jobs)
    (first,) = only(ProcessSample, take(job.pid))
    monkeypatch.setattr(NativeStacks, "read", lambda *_: pytest.fail("unwound again"))
    (second,) = only(ProcessSample, take(job.pid))
    for before, after in zip(first.threads, second.threads, strict=True):
        assert replace(after, asleep_for=before.asleep_for) == before
    monkeypatch.setattr(reader, "decode_waits", lambda sample: ())
    (third,) = only(ProcessSample, take(job.pid))
    assert [thread.wait for thread in third.threads] == [None] * 9


def test_a_slow_round_does_not_date_its_later_samples_too_early(jobs, take, monkeypatch):
    pids = [jobs.start("sh", "-c", "echo ready; read line").pid for _ in range(2)]
    monkeypatch.setattr(reader, "decode_waits", lambda sample: time.sleep(0.5) or ())
    first, second = only(ProcessSample, take(*pids))
    assert second.t - first.t >= 0.5


def test_an_exec_of_the_same_program_is_noticed(jobs, take):
    script = "echo ready; read line; exec sh -c 'echo again; read line'"
    job = jobs.start("setarch", "--addr-no-randomize", "sh", "-c", script)
    take(job.pid)
    job.tell()
    job.wait_for("again")
    events = take(job.pid)
    assert [type(event) for event in events[:3]] == [Executed, ProcessInfo, ProcessSample]


def test_a_reused_pid_is_another_process(jobs):
    job = jobs.start("sh", "-c", "echo ready; read line")
    events = sample_events(job.pid)
    kept = Sampler()
    kept.round(0.0, [job.pid])
    kept._readers[job.pid].started -= 1  # as if it had read an earlier owner of the pid
    later = kept.round(1.0, [job.pid])
    kept.close()
    assert [type(event) for event in later] == [Exited, *map(type, events)]


def test_a_process_whose_main_thread_has_exited_is_still_read(jobs):
    job = jobs.start(build("cli/states.c"), "main-exits")
    await_state(job.pid, "Z")
    main, survivor = sample_until(job.pid, lambda s: s.threads[1].syscall == "read").threads
    assert (main.state, main.stack) == ("Z", ())
    assert "survive" in functions(survivor)
    assert survivor.wait.files[0].fd == 0


@pytest.mark.parametrize(
    ("ending", "status", "number"),
    [("exit 0", 0, None), ("exit 7", 7, None), ("kill $$", None, 15)],
)
def test_a_zombie_is_reported_once_with_its_status(jobs, take, ending, status, number):
    job = jobs.start("sh", "-c", ending, ready=None)
    await_state(job.pid, "Z")
    _, exited = take(job.pid)
    assert (exited.status, exited.signal, exited.parent) == (status, number, os.getpid())
    assert take(job.pid) == []


def test_a_process_that_vanished_has_an_unknown_status(jobs, take):
    job = jobs.start("sh", "-c", "echo ready; read line")
    take(job.pid)
    job.process.kill()
    job.process.wait()
    (exited,) = take(job.pid)
    assert (exited.name, exited.status, exited.signal) == ("sh", None, None)


def test_a_stopped_process_says_why_and_stays_stopped(jobs):
    job = jobs.start(build("cli/states.c"), "spin")
    job.process.send_signal(signal.SIGSTOP)
    await_state(job.pid, "T")
    sample = sample_once(job.pid)
    assert sample.stop_signal == signal.SIGSTOP
    assert "main" in functions(sample.threads[0])
    assert procfs.read_stat(job.pid).state == "T"


def test_sigttin_is_inferred_after_the_shell_has_collected_it(jobs):
    master, terminal = pty.openpty()
    script = 'set -m; cat & wait $!; echo "pid $!"; sleep 999'
    command = ["setsid", "--ctty", "bash", "-c", script]
    job = jobs.start(
        *command, ready="pid", stdin=terminal, stderr=terminal, start_new_session=False
    )
    assert sample_once(int(job.wait_for("pid"))).stop_signal == signal.SIGTTIN
    os.close(master)
    os.close(terminal)


def test_a_debugger_is_named(jobs):
    script = (
        "import ctypes, os, signal\n"
        "if (child := os.fork()) == 0:\n"
        "    ctypes.CDLL(None).ptrace(0, 0, 0, 0)\n"
        "    os.kill(os.getpid(), signal.SIGUSR1)\n"
        "os.waitpid(child, 0)\n"
        "input(f'pid {child}\\n')"
    )
    job = jobs.start(sys.executable, "-c", script, ready="pid")
    sample = sample_once(int(job.wait_for("pid")))
    assert (sample.tracer, sample.threads[0].state) == (job.pid, "t")


def test_a_spinner_is_profiled_and_our_stops_are_not_its_sleeps(jobs, take):
    job = jobs.start(build("cli/states.c"), "spin")
    wait_until(lambda: only(RunningStack, take(job.pid)), "a profile sample")
    rounds = [take(job.pid) for _ in range(10)]
    assert len({only(ProcessSample, events)[0].threads[0].sleeps for events in rounds}) == 1
    tops = {each.stack[0].function for events in rounds for each in only(RunningStack, events)}
    assert tops == {"spin"}


def test_no_stop_never_stops_a_spinner(jobs):
    job = jobs.start(build("cli/states.c"), "spin")
    before = procfs.read_status(job.pid, job.pid).sleeps
    for _ in range(5):
        assert sample_once(job.pid, may_stop=False).threads[0].state == "R"
    assert procfs.read_status(job.pid, job.pid).sleeps == before


def test_a_fast_poller_gets_its_wait_and_is_never_interrupted(jobs, take):
    job = jobs.start(build("cli/states.c"), "poll")
    threads = [only(ProcessSample, take(job.pid))[0].threads[0] for _ in range(60)]
    assert sum(thread.wait is not None for thread in threads) >= 45
    assert all("poll_often" in functions(thread) for thread in threads if thread.wait)
    assert "interrupted" not in job.output()


def test_a_stack_is_never_paired_with_another_call(jobs, take):
    job = jobs.start(build("cli/states.c"), "alternate")
    pairs = []

    def enough():
        (thread,) = only(ProcessSample, take(job.pid))[0].threads
        if thread.stack:
            pairs.append(
                ("poll" in thread.syscall, *{"in_poll", "in_sleep"} & {*functions(thread)})
            )
        return len(pairs) >= 100 and len(set(pairs)) > 1

    wait_until(enough, "stacks from both calls")
    assert set(pairs) == {(True, "in_poll"), (False, "in_sleep")}


@pytest.mark.parametrize("step", ["merge_python_stacks", "read_files", "decode_waits"])
def test_an_unexpected_failure_is_a_blind_spot_and_the_rest_is_kept(jobs, take, monkeypatch, step):
    job = deadlocked_bank(jobs)
    monkeypatch.setattr(reader, step, lambda _: 1 // 0)
    events = take(job.pid)
    (spot,) = only(BlindSpot, events)
    assert "ZeroDivisionError" in spot.text
    assert any("deposit" in functions(t) for t in only(ProcessSample, events)[0].threads)
    assert only(BlindSpot, take(job.pid)) == []


def test_processes_that_come_and_go_cause_no_blind_spots(jobs, take):
    job = jobs.start("sh", "-c", "echo ready; while :; do sh -c 'exec env sleep 0.01'; done")
    events = []

    def enough():
        events.extend(take(job.pid, *procfs.read_children(job.pid)))
        return len(only(Exited, events)) >= 60

    wait_until(enough, "enough exits")
    assert only(BlindSpot, events) == []


CHAIN = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
onward = [socket.create_connection(("127.0.0.1", int(port))) for port in sys.argv[1:]]
print("port", listener.getsockname()[1])
connection = listener.accept()[0]
print("accepted")
(onward or [connection])[0].recv(1)
"""


@pytest.mark.parametrize("limit", [1, 32])
def test_peers_are_followed_from_one_to_the_next_up_to_a_limit(jobs, take, monkeypatch, limit):
    monkeypatch.setattr(sampler, "MAX_PEERS", limit)
    # Through a shell, because futextrace never reads its own children.
    relay = ("sh", "-c", '"$@"; :', "sh", sys.executable, "-c", CHAIN)
    far = jobs.start(*relay, ready="port")
    near = jobs.start(*relay, far.wait_for("port"), ready="port")
    client = jobs.start(*relay, near.wait_for("port"), ready="port")
    pids = [psutil.Process(job.pid).children()[0].pid for job in (client, near, far)]
    for job, pid in zip((near, far), pids[1:], strict=True):
        job.wait_for("accepted")
        sample_until(pid, lambda sample: sample.threads[0].syscall == "recvfrom")
    events = take(pids[0])
    read = [(info.pid, info.in_job) for info in only(ProcessInfo, events)]
    assert read == [(pids[0], True), (pids[1], False), (pids[2], False)][: limit + 1]
    assert len(only(BlindSpot, events)) == (limit == 1)


def test_a_peer_is_neither_held_nor_offered_to_uprobes_until_it_joins_the_job(jobs):
    peer = jobs.start(sys.executable, "-c", "print('ready')\nwhile True: pass")
    offered = []
    kept = Sampler(on_new_code=lambda process: offered.append(process.pid))
    kept.peers.add(peer.pid)

    def held(*job):
        kept.round(time.monotonic(), job)
        return procfs.read_status(peer.pid, peer.pid).sleeps > sleeps

    kept.round(time.monotonic(), ())
    sleeps = procfs.read_status(peer.pid, peer.pid).sleeps
    wait_until(lambda: held() or kept.has_spinners, "the spin to be seen")
    assert (held(), offered) == (False, [])
    wait_until(lambda: held(peer.pid), "a hold")
    assert offered == [peer.pid]
    kept.close()
