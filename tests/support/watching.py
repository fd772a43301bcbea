"""Records a program from before it acts until the analysis has had time to judge it."""

from futextrace.analysis.replay import Cursor
from futextrace.trace.merge import open_traces
from tests.support.cli import Recorder
from tests.support.jobs import wait_until


def record_from_the_start(jobs, *command, flags=()):
    """The program prints "ready" and waits for a line, so the probes see all that follows."""
    job = jobs.start(*command)
    recorder = Recorder(jobs, "-p", job.pid, *flags)
    job.tell()
    return job, recorder


def stop_when_hung(recorder):
    recorder.wait_for(lambda report: report["verdict"] == "hung", "a hang to be reported")
    return recorder.stop()


def verdicts_throughout(recorder, seconds):
    """Stop once `seconds` more have been recorded, and give the verdict at every quarter second."""
    until = Cursor(open_traces([recorder.trace])).end + seconds
    wait_until(lambda: Cursor(open_traces([recorder.trace])).end >= until, "the recording to grow")
    recorder.stop()
    cursor = Cursor(open_traces([recorder.trace]))
    snapshots = (cursor.seek(step / 4) for step in range(int(cursor.end * 4) + 2))
    return {snapshot.verdict: snapshot.summary for snapshot in snapshots}
