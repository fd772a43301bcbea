"""One run of a scenario: it starts its job, and ends with `look`, `stop` or `gather`."""

import contextlib
import os
import signal
import time

import psutil

from futextrace.api import TraceError, events, open_job
from tests.corpus.judge import diagnose, mistakes
from tests.support.cli import Recorder, futextrace
from tests.support.jobs import PATIENCE, wait_until

WINDOW = 3.0  # that of `why`


class Take:
    """Looks for a fixed time once the job is in position. No verdict has any say in it."""

    def __init__(self, jobs):
        self.jobs = jobs
        self.folder = jobs.folder
        self.start = jobs.start
        self.traces = []

    def look(self, *jobs, seconds=WINDOW):
        """Record as `why` does."""
        settle(jobs)
        trace = self._sample("why", jobs, "--window", seconds)
        last = [each.event for each in open_job(trace).events()][-1]
        if isinstance(last, events.Stopped) and last.reason == "hang":  # `why` stops at a proof
            self._sample("record", jobs, "--backend", "ptrace", "--duration", seconds)
        assert all(job.process.poll() is None for job in jobs), f"it ended:\n{jobs[0].output()}"
        self.traces = [trace]

    def record(self, job, *flags, **options):
        """Attach the probes. They see all that the job does after this returns."""
        return Recorder(self.jobs, "-p", job.pid, *flags, **options)

    def record_from_the_start(self, *command, flags=()):
        """For a program that prints "ready" and then waits for a line."""
        job = self.start(*command)
        recorder = self.record(job, *flags)
        job.tell()
        return job, recorder

    def stop(self, recorder, seconds=4.0):
        """End a recording `seconds` from now."""
        self._watch([recorder.trace], seconds)
        recorder.job.process.send_signal(signal.SIGINT)
        wait_until(lambda: recorder.job.process.poll() is not None, "the recorder to stop")
        assert "Traceback" not in recorder.job.output(), recorder.job.output()
        self.traces = [recorder.trace]

    def gather(self, pattern, seconds=6.0):
        """Take the traces of recorders that the job's own launcher has started."""
        self.traces = sorted(self.folder.glob(pattern))
        self._watch(self.traces, seconds)

    def _watch(self, traces, seconds):
        time.sleep(seconds)

    def _sample(self, command, jobs, *flags):
        trace = self.folder / "look.ftx"
        pids = ",".join(str(job.pid) for job in jobs)
        result = futextrace(command, "-p", pids, "-o", trace, "--force", *flags)
        assert result.returncode in (0, 3), result.stderr
        return trace


class LiveTake(Take):
    """Waits for the answer as a condition, so that a loaded machine only makes it slower."""

    def __init__(self, jobs, answer):
        super().__init__(jobs)
        self._answer = answer

    def look(self, *jobs, seconds=WINDOW):
        def again():
            self.traces = [self._sample("why", jobs, "--window", seconds)]
            assert all(job.process.poll() is None for job in jobs), jobs[0].output()
            return self.traces

        repeats = 1 if "hung" in self._answer.verdicts else int(os.environ.get("HEALTHY_RUNS", "1"))
        for _ in range(repeats):
            self._until_right(again)

    def _watch(self, traces, seconds):
        if "hung" not in self._answer.verdicts:
            time.sleep(seconds)
        self._until_right(lambda: traces)

    def _until_right(self, traces):
        deadline, wrong = time.monotonic() + PATIENCE, ["no trace could be read"]
        while time.monotonic() < deadline:
            with contextlib.suppress(TraceError):
                job = open_job(*traces())
                if not (wrong := mistakes(job, self._answer)):
                    return
                if "hung" not in self._answer.verdicts and diagnose(job).verdict == "hung":
                    break
            time.sleep(0.25)
        raise AssertionError("\n".join(wrong))


def settle(jobs, limit=2.0):
    """A program says "ready" just before it blocks: wait until it is quiet, unless it spins."""

    def used():
        total = 0.0
        for job in jobs:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(job.pid)
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        running = process.status() == psutil.STATUS_RUNNING
                        total += sum(process.cpu_times()[:2]) + running * time.monotonic()
        return total

    deadline, before = time.monotonic() + limit, used()
    while time.monotonic() < deadline:
        time.sleep(0.4)
        if abs(before - (before := used())) < 0.015:
            return
