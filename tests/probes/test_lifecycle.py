import os
import signal
import sys

import psutil
import pytest

from futextrace.model.events import Activity, Executed, Exited, Spawned, Wakeups
from tests.probes.watch import lines
from tests.support.jobs import PROGRAMS, build, wait_until

pytestmark = pytest.mark.ebpf


def test_fork_exec_exit_and_kill(watch):
    job = watch.start("family.c")
    job.wait_for("done")
    watch.collect()
    (thread,) = watch.all(Spawned, pid=job.pid)
    assert (thread.parent_pid, thread.parent_tid) == (job.pid, job.pid)
    assert [event.tid for event in watch.all(Exited, pid=job.pid)] == [thread.tid]

    children = [e.pid for e in watch.all(Spawned, parent_pid=job.pid) if e.pid == e.tid]
    ends = [
        [(e.name, e.status, e.signal, e.parent) for e in watch.all(Exited, pid=pid, tid=None)]
        for pid in children
    ]
    assert ends == [
        [("family", 7, None, job.pid)],
        [("family", None, signal.SIGKILL, job.pid)],
        [("sh", 5, None, job.pid)],
    ]
    assert [len(watch.all(Spawned, pid=pid)) for pid in children] == [9, 9, 10]
    assert [(e.pid, e.name) for e in watch.all(Executed)] == [(children[2], "sh")]


def test_a_kill_from_outside_is_reported_before_the_parent_can_reap(watch):
    job = watch.start("sleeper.c", go=False)
    job.process.terminate()
    job.process.wait()
    (end,) = (e for e in watch.probes.drain() if isinstance(e, Exited) and e.pid == job.pid)
    assert (end.tid, end.status, end.signal, end.parent) == (None, None, 15, os.getpid())


def test_only_what_was_named_is_followed_and_never_ourselves(watch, jobs):
    watch.probes.follow(os.getpid())
    stranger = jobs.start(build("probes/family.c"))
    stranger.tell()
    stranger.wait_for("done")
    watch.collect()
    assert not [e for e in watch.events if getattr(e, "pid", 0) in (os.getpid(), stranger.pid)]


def test_following_twice_or_too_late_is_harmless(watch):
    job = watch.start("sleeper.c", go=False)
    tid = lines(job, "asleep")[0][0]
    watch.collect()
    watch.probes.follow(job.pid)
    watch.collect()
    assert len(watch.all(Activity, tid=tid)) == 1
    job.process.kill()
    job.process.wait()
    watch.probes.follow(job.pid)


def test_ids_in_a_nested_pid_namespace_are_ours(watch, jobs):
    job = jobs.start("unshare", "--pid", "--fork", "--mount-proc", build("probes/sleeper.c"))
    (inner,) = psutil.Process(job.pid).children()
    (sleeper,) = {thread.id for thread in inner.threads()} - {inner.pid}
    assert lines(job, "asleep")[0][0] == 2
    watch.probes.follow(inner.pid)
    job.tell("w")
    (event,) = watch.until(lambda: watch.all(Wakeups, tid=sleeper), "the wake-up")
    assert (event.pid, event.waker) == (inner.pid, inner.pid)


def test_a_new_pid_namespace_is_followed_into(watch, jobs):
    command = f"echo ready; read line; exec unshare --pid --fork {build('probes/family.c')}"
    job = jobs.start("sh", "-c", command)
    watch.probes.follow(job.pid)
    job.tell()
    job.wait_for("ready", 2)
    (inner,) = wait_until(psutil.Process(job.pid).children, "the child")
    job.tell()
    job.wait_for("done")
    watch.collect()
    assert watch.all(Spawned, pid=inner.pid, tid=inner.pid, parent_pid=job.pid)
    assert len(watch.all(Exited, tid=None, parent=inner.pid)) == 3


def test_times_are_on_our_clock_in_a_time_namespace(jobs):
    program = PROGRAMS / "probes/in_time_namespace.py"
    unshare = ("unshare", "--time", "--fork", "--monotonic", "86400")
    job = jobs.start(*unshare, sys.executable, program, ready=None)
    before, executed, after = map(float, job.wait_for("times").split())
    assert before < executed < after
