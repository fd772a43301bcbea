"""A job that reports having been disturbed."""

from typing import NamedTuple

import psutil

from futextrace.tracee import procfs
from tests.support.jobs import build, wait_until


class State(NamedTuple):
    interrupted_calls: int
    lost_signals: int
    wrong_results: int
    spinner_sleeps: int


class Canary:
    def __init__(self, jobs, *flags, signalled=False, wrapper=()):
        program = build("stacks/canary.c", *flags)
        self.job = jobs.start(*wrapper, program, *["signalled"] * signalled)
        self.pid = self.job.pid
        if wrapper:
            below = psutil.Process(self.pid).children(recursive=True)
            self.pid = next(each.pid for each in below if each.cmdline()[:1] == [str(program)])
        self._questions = 0

    def state(self):
        self._questions += 1
        self.job.tell()
        return State(*map(int, wait_until(self._answer, "the canary's answer").split()[1:]))

    def _answer(self):
        """Not `wait_for`, since the canary may have outlived its wrapper."""
        lines = [line for line in self.job.output().split("\n")[:-1] if line.startswith("state")]
        return lines[self._questions - 1] if len(lines) >= self._questions else None

    def thread_states(self):
        return {procfs.read_stat(self.pid, tid).state for tid in procfs.list_tids(self.pid)}

    def tracers(self):
        return {procfs.read_status(self.pid, t).tracer for t in procfs.list_tids(self.pid)} - {0}

    def assert_unharmed(self):
        wait_until(lambda: not self.tracers(), "the tracer to let go")
        wait_until(lambda: not self.thread_states() & {"T", "t"}, "every thread to be released")
        assert self.state()[:3] == (0, 0, 0)


def processes_marked(mark):
    """The live processes whose environment has MARK=mark: a program and what it started."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get("MARK") == mark]
