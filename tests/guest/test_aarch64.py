"""Real hangs on aarch64, recorded with the probes. vm/run-aarch64 builds the programs."""

import json
import os
import platform

import pytest

from futextrace.model.events import Activity
from futextrace.trace.reader import open_trace
from futextrace.tracee import procfs
from tests.support.cli import Recorder, Report, futextrace

pytestmark = [
    pytest.mark.ebpf,
    pytest.mark.skipif(
        not os.environ.get("FUTEXTRACE_VM") or platform.machine() != "aarch64",
        reason="runs only under vm/run-aarch64",
    ),
]

# scenario -> its program, the finding, a wait in it, and the culprits
HANGS = {
    "two_mutexes": ("cxx_hangs", "deadlock", "mutex", "transfer", "audit"),
    "promise_left_unset": ("cxx_hangs", "abandoned-wait", "std-future", "await_answer"),
    "static_and_mutex": ("cxx_hangs", "deadlock", "static-guard", "load_registry", "second_user"),
    "member_needs_masters_lock": ("openmp", "deadlock", "openmp-team", "store_result"),
    "rwlock_and_mutex": ("hangs", "deadlock", "rwlock-read", "rebuild_table", "look_up"),
    "join_at_exit": ("hangs", "deadlock", "thread-join", "stop_flusher", "flush_cache"),
    "relocked_by_handler": ("hangs", "deadlock", "mutex", "on_signal"),
}
DEMOS = {"gil": ("recv_msg", "send_loop", "serve"), "locks": ("deposit", "withdraw")}


def waits(found):
    return {thread["wait"]["kind"] for thread in found.first["threads"] if thread["wait"]}


def shown(found):
    """Prints the stacks, which pytest shows if the test fails."""
    for thread in (thread for finding in found["findings"] for thread in finding["threads"]):
        print(thread["wait"], [frame["function"] for frame in thread["stack"]])
    assert (found["backend"], found["blind_spots"]) == ("ebpf", [])
    return found


@pytest.mark.parametrize("scenario", HANGS)
def test_a_native_hang(jobs, scenario):
    program, kind, wait, *culprits = HANGS[scenario]
    command = (f"/programs/{program}", scenario)
    recorder = Recorder(jobs, "--until-hang", "--duration", 20, "--", *command)
    found = shown(recorder.finish())
    found.expect(kind, *culprits, bystanders=["heartbeat"])
    assert wait in waits(found)
    assert any(isinstance(event, Activity) for event in open_trace(recorder.trace).events())


def test_a_spinning_thread_is_read_and_goes_on(jobs):
    job = jobs.start("/programs/healthy", "join_of_computation")
    found = shown(Recorder(jobs, "-p", job.pid, "--duration", 3).finish())
    found.expect("busy", "long_computation", verdict="busy")
    assert procfs.read_stat(job.pid, procfs.list_tids(job.pid)[-1]).state == "R"


def test_a_uprobe_sees_a_lost_wake_up(jobs):
    job = jobs.start("/programs/job_queue", "lose")
    recorder = Recorder(jobs, "-p", job.pid, "--probe", "condvar")
    recorder.wait_for(lambda found: found["processes"], "the first look, which attaches uprobes")
    job.tell()
    recorder.wait_for(lambda found: found["verdict"] == "hung", "the hang")
    assert shown(recorder.stop()).expect("abandoned-wait", "wait_for_job")["stage"] == "lost-wakeup"


@pytest.mark.parametrize("name", DEMOS)
def test_a_demo(jobs, name):
    result = futextrace("demo", name, "--backend", "ebpf", "--json", cwd=jobs.folder)
    assert result.returncode == 0, result.stdout + result.stderr
    found = shown(Report(json.loads(result.stdout)))
    found.expect("deadlock", *DEMOS[name])
    assert ("gil" in waits(found)) == (name == "gil")
