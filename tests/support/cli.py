"""Runs futextrace as a user would, and reads its JSON."""

import json
import signal
import subprocess
import sys

from tests.support.jobs import PATIENCE, wait_until

FUTEXTRACE = (sys.executable, "-m", "futextrace")


def futextrace(*arguments, **options):
    command = [*FUTEXTRACE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, **options)


class Report(dict):
    """A JSON report."""

    @classmethod
    def of(cls, result):
        assert result.returncode in (0, 3), result.stderr
        parsed = cls(json.loads(result.stdout))
        assert (result.returncode == 3) == (parsed["verdict"] == "hung")
        return parsed

    @property
    def first(self):
        assert self["findings"], f"no findings: {self['verdict']}, {self['blind_spots']}"
        return self["findings"][0]

    def functions(self, role=None):
        """The functions on the first finding's stacks, with qualifiers and without."""
        threads = [t for t in self.first["threads"] if role in (None, t["role"])]
        names = {frame["function"] for thread in threads for frame in thread["stack"]}
        return names | {name.replace("::", ".").rpartition(".")[2] for name in names}

    def expect(self, kind, *culprits, verdict="hung", bystanders=()):
        """Assert the first finding's kind, its culprits' functions, and who is not blamed."""
        brief = [(f["kind"], f["confidence"], f["summary"]) for f in self["findings"]]
        assert (self["verdict"], self.first["kind"]) == (verdict, kind), brief
        assert not set(culprits) - self.functions("culprit"), brief
        assert not set(bystanders) & self.functions(), brief
        return self.first


def why(job, *arguments):
    return Report.of(futextrace("why", "-p", job.pid, "--json", *arguments))


def report(*arguments):
    return Report.of(futextrace("report", "--json", *arguments))


class Recorder:
    """`futextrace record` in the background. It has attached by the time this is made."""

    def __init__(self, jobs, *arguments, name="job.ftx", backend="ebpf"):
        self.trace = jobs.folder / name
        command = [*FUTEXTRACE, "record", "--backend", backend, "-o", self.trace, *arguments]
        self.job = jobs.start(*command, ready="futextrace: recording")

    def finish(self):
        """Wait for the recorder to stop by itself, and return the trace's report."""
        wait_until(lambda: self.job.process.poll() is not None, "the recorder to stop")
        assert "Traceback" not in self.job.output(), self.job.output()
        return report(self.trace)

    def stop(self):
        self.job.process.send_signal(signal.SIGINT)
        return self.finish()

    def wait_for(self, condition, what):
        """Wait until the report on the growing trace satisfies `condition`."""
        wait_until(lambda: condition(report(self.trace)), what)
