import os
import signal

import pytest

from futextrace.model.state import Owner
from futextrace.tracee import procfs
from futextrace.tracee.live import live_process
from futextrace.waits.registry import decode_waits
from futextrace.waits.sample import Sample, SampledThread
from tests.support import native
from tests.support.jobs import build, wait_until
from tests.support.sampling import sample_until

# By thread: kind, nature, whether it has a timeout, and the kinds of its descriptors.
EXPECTED = {
    "kernel_waits": ("pause", "sleep", False, []),
    "pipe_read": ("pipe-read", "signal", False, ["read pipe"]),
    "pipe_write": ("pipe-write", "result", False, ["write pipe"]),
    "splicer": ("pipe-read", "signal", False, ["read pipe"]),
    "socket_read": ("socket-read", "signal", False, ["read socket"]),
    "socket_write": ("socket-write", "result", False, ["write socket"]),
    "acceptor": ("accept", "work", False, ["read socket"]),
    "event_read": ("eventfd", "signal", False, ["read eventfd"]),
    "terminal": ("terminal", "signal", False, ["read terminal"]),
    "timer_read": ("sleep", "sleep", True, []),
    "poller": ("poll", "signal", True, ["read pipe", "read socket"]),
    "poll_listener": ("poll", "work", False, ["read socket"]),
    "poll_nothing": ("sleep", "sleep", True, []),
    "selector": ("poll", "signal", True, ["read eventfd"]),
    "nested_epoll": ("poll", "signal", False, ["read pipe"]),
    "poll_pidfd": ("child", "end", False, []),
    "one_child": ("child", "end", False, []),
    "any_child": ("child", "end", False, []),
    "sigchld": ("child", "signal", False, []),
    "sleeper": ("sleep", "sleep", True, []),
    "until": ("sleep", "sleep", True, []),
    "futex_for": ("futex", "signal", True, []),
    "futex_until": ("futex", "signal", True, []),
    "futex_vector": ("futex", "signal", False, []),
    "whole_file": ("file-lock", "lock", False, []),
    "posix_range": ("file-lock", "lock", False, []),
    "ofd_range": ("file-lock", "lock", False, []),
    "fifo_open": ("fifo-open", "result", False, []),
}


def summarise(job):
    threads, sample = native.settled_waits(job.pid, len(EXPECTED))
    kinds = {file.fd: file.kind for file in sample.files}
    return threads, {
        name: (
            thread.wait.kind,
            thread.wait.nature,
            thread.wait.timeout is not None and 500 < thread.wait.timeout <= 1000,
            [f"{file.direction} {kinds[file.fd]}" for file in thread.wait.files],
        )
        for name, thread in threads.items()
    }


@pytest.fixture
def job(jobs):
    return native.start(jobs, "kernel_waits.c", "every_kind")


def test_every_kind(job):
    threads, summary = summarise(job)
    assert summary == EXPECTED
    first, second, locker = (
        Owner(int(job.wait_for(name))) for name in ("first", "second", "locker")
    )
    assert {name: thread.wait.owners for name, thread in threads.items() if thread.wait.owners} == {
        "poll_pidfd": (first,),
        "one_child": (second,),
        "any_child": (first, second, locker),
        "sigchld": (first, second, locker),
        "whole_file": (locker,),
        "posix_range": (first,),
        "ofd_range": (second,),
    }
    assert not threads["any_child"].wait.needs_all
    assert len({threads[name].wait.key for name in EXPECTED if name.startswith("futex")}) == 1


def test_calls_that_were_restarted_after_a_stop(job):
    summarise(job)
    os.kill(job.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    os.kill(job.pid, signal.SIGCONT)
    threads, summary = summarise(job)
    assert summary == EXPECTED
    assert {threads[name].syscall for name in ("poller", "sleeper", "futex_for")} == {
        "restart_syscall"
    }


def test_absolute_timeouts_in_a_time_namespace(jobs):
    program = build("native/kernel_waits.c")
    job = jobs.start("unshare", "--time", "--monotonic", "99999", "--fork", program, "every_kind")
    threads, _ = native.settled_waits(int(job.wait_for("ready")), len(EXPECTED))
    assert 500 < threads["futex_until"].wait.timeout <= 1000
    assert 500 < threads["until"].wait.timeout <= 1000


def test_the_wait_channel_gives_the_kind_when_the_call_is_unknown(job):
    threads, _ = summarise(job)
    sample = Sample(live_process(job.pid))
    sample.threads = [SampledThread(sample, other.tid, "S", None) for other in threads.values()]
    decode_waits(sample)
    waits = {name: thread.wait for name, thread in zip(threads, sample.threads, strict=True)}
    told_apart = ("pipe_read", "pipe_write", "socket_read", "acceptor", "poller", "sleeper")
    for name in (*told_apart, "futex_for", "whole_file", "any_child", "nested_epoll"):
        assert waits[name].kind == EXPECTED[name][0], waits[name]
    assert waits["any_child"].owners == threads["any_child"].wait.owners


def test_a_vfork_parent_waits_for_its_child(jobs):
    job = native.start(jobs, "kernel_waits.c", "vfork_child_waits")
    (parent,) = native.settled_waits(job.pid, 1)[1].threads
    assert (parent.state, parent.wait.kind) == ("D", "child")
    assert parent.wait.owners == (Owner(int(job.wait_for("ready"))),)


def test_state_d_names_its_wait_channel_and_does_not_trap_the_reader(jobs):
    job = native.start(jobs, "kernel_waits.c", "behind_a_splice")
    wait_until(lambda: procfs.read_stat(job.pid).state == "D", "state D")
    wait = native.settled_waits(job.pid, 1)[1].threads[0].wait
    assert wait.kind == wait.nature == "disk"
    assert "pipe" in wait.facts["wait_channel"]


def test_a_system_v_semaphore(jobs):
    job = jobs.start("unshare", "--ipc", build("native/kernel_waits.c"), "system_v_semaphore")
    wait = sample_until(job.pid, lambda sample: sample.threads[0].wait).threads[0].wait
    assert (wait.kind, wait.label, wait.timeout) == ("semaphore", "System V semaphore set 0", 1000)
