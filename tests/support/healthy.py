"""Checks that a healthy job is left alone. HEALTHY_RUNS repeats each check."""

import os

from tests.support.cli import why


def assert_never_hung(job, *arguments, verdicts=("running", "idle", "busy", "stalled")):
    """Ask `why` about a job that is still alive, and return the last report."""
    for _ in range(int(os.environ.get("HEALTHY_RUNS", "1"))):
        report = why(job, *arguments)
        brief = [(f["kind"], f["confidence"], f["summary"]) for f in report["findings"]]
        assert report["verdict"] != "hung", brief
        assert report["verdict"] in verdicts, (report["verdict"], brief)
        assert job.process.poll() is None, f"the job has ended:\n{job.output()}"
    return report
