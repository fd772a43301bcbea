"""futextrace may be killed at any moment, and the job must not notice."""

import contextlib
import ctypes
import os
import random
import signal
import sys
import time
import uuid

import psutil
import pytest

from futextrace.trace.reader import open_trace
from tests.safety.canary import Canary, processes_marked
from tests.support.cli import FUTEXTRACE, futextrace
from tests.support.jobs import wait_until

HOLD_WITHOUT_PAUSE = """
import sys
from futextrace.tracee import procfs, ptrace
pid = int(sys.argv[1])
spinner = procfs.list_tids(pid)[-1]
while not ptrace.capture(pid, spinner):
    pass
print("ready")
while True:
    ptrace.capture(pid, spinner)
"""


def probe_programs(pid):
    """The ids of the eBPF programs that a process has open."""
    found = set()
    for fd in os.listdir(f"/proc/{pid}/fdinfo"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/fdinfo/{fd}") as info:
            found |= {int(line.split()[1]) for line in info if line.startswith("prog_id:")}
    return found


def is_loaded(program_id):
    fd = ctypes.CDLL("libbpf.so.1").bpf_prog_get_fd_by_id(program_id)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def kill_at_random_moments(jobs, count, *arguments):
    canary, moments = Canary(jobs, signalled=True), random.Random(count)
    unheld, span = canary.state().spinner_sleeps, None
    for attempt in range(count):
        trace, mark = jobs.folder / f"{attempt}.ftx", uuid.uuid4().hex
        command = [*FUTEXTRACE, *arguments, "-p", canary.pid, "-o", trace]
        tool = jobs.start(*command, ready=None, env={"MARK": mark})
        wait_until(trace.exists, "the trace to be created")
        if span is None:
            # The first run shows how long this machine takes to get as far as holding a thread.
            began = time.monotonic()
            wait_until(lambda: canary.state().spinner_sleeps > unheld, "a thread to be held")
            span = 1 + min(1.5 * (time.monotonic() - began), 10)
        else:
            time.sleep(moments.uniform(0, span))
        programs = probe_programs(tool.pid)
        tool.process.kill()
        assert tool.process.wait() == -signal.SIGKILL, tool.output()
        canary.assert_unharmed()
        wait_until(lambda mark=mark: not processes_marked(mark), "futextrace's workers to end")
        wait_until(lambda ids=programs: not any(map(is_loaded, ids)), "the probes to be unloaded")
        if trace.stat().st_size:
            problems = open_trace(trace).problems
            assert all("is incomplete" in p or "holds no events" in p for p in problems), problems
            result = futextrace("report", trace)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "share", [1, pytest.param(10, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
@pytest.mark.parametrize(
    ("count", "arguments"),
    [
        pytest.param(8, ["why", "--window", "600"], id="why"),
        pytest.param(6, ["record", "--backend", "ptrace"], id="ptrace"),
        pytest.param(6, ["record", "--backend", "ebpf"], id="ebpf", marks=pytest.mark.ebpf),
    ],
)
def test_killed_at_random_moments(jobs, count, share, arguments):
    kill_at_random_moments(jobs, count * share, *arguments)


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.timeout(1800)
def test_the_wrapper_killed_at_random_moments(jobs, count):
    """Its supervisor, its recorder, or every process of it at once."""
    moments = random.Random(count)
    for attempt in range(count):
        wrapper = [*FUTEXTRACE, "record", "--backend", "ptrace", "--kill", "--hang-after", 8]
        canary = Canary(jobs, signalled=True, wrapper=[*wrapper, "-o", f"{attempt}.ftx", "--"])
        time.sleep(moments.uniform(0, 2))
        supervisor, command = psutil.Process(canary.job.pid), psutil.Process(canary.pid)
        job = {command, *command.children(recursive=True)}
        ours = {supervisor, *supervisor.children(recursive=True)} - job
        for process in ([supervisor], [command.parent()], ours)[attempt % 3]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        canary.assert_unharmed()
        assert open_trace(jobs.folder / f"{attempt}.ftx").started
        command.kill()
        canary.job.process.wait(60)


def test_killed_while_holding_a_thread(jobs):
    """Random moments almost never fall in a hold, so freeze the tracer until one does."""
    canary = Canary(jobs, signalled=True)
    for _ in range(5):
        tracer = psutil.Process(
            jobs.start(sys.executable, "-c", HOLD_WITHOUT_PAUSE, canary.pid).pid
        )

        def frozen_in_a_hold(tracer=tracer):
            tracer.resume()
            time.sleep(random.uniform(0, 0.002))
            tracer.suspend()
            wait_until(lambda: tracer.status() == psutil.STATUS_STOPPED, "the tracer to freeze")
            return "t" in canary.thread_states()

        wait_until(frozen_in_a_hold, "a hold")
        tracer.kill()
        canary.assert_unharmed()
