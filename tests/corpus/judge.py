"""Compares what futextrace makes of recordings with an answer."""

import bisect
import copy
import inspect
import json
import re

from futextrace.api import Job, render_json, render_text
from futextrace.diagnosis import final_snapshot
from tests.support.cli import Report


def diagnose(job, hang_after=None, at=None):
    """As if the recording had ended `at` seconds in."""
    if hang_after is None:
        return job.diagnose(at)
    recordings = [copy.copy(recording) for recording in job.recordings]
    for recording in recordings if at is not None else ():
        recording.end = min(recording.end, at - recording.offset)
    return final_snapshot(recordings, hang_after)


def every_quarter_second(job: Job, hang_after=None):
    """The snapshots, less those of quarters in which nothing was recorded."""
    steps = [step / 4 for step in range(int(job.end * 4) + 1) if step / 4 >= job.begin]
    steps.append(job.end)
    eventful = {min(bisect.bisect_left(steps, each.at), len(steps) - 1) for each in job.events()}
    return [diagnose(job, hang_after, steps[index]) for index in sorted(eventful)]


def report_of(snapshot):
    return Report(json.loads(render_json(snapshot)))


def mistakes(job, answer, hang_after=None):
    """A line for each way in which the diagnosis differs from the answer."""
    snapshot = diagnose(job, hang_after)
    report = report_of(snapshot)
    found = list(_in_report(report, answer))
    if answer.says:
        text = " ".join(render_text(snapshot).split())
        found += [f"it does not say {each!r}" for each in answer.says if not re.search(each, text)]
    if answer.history or "hung" not in answer.verdicts:
        snapshots = every_quarter_second(job, hang_after)
        found += filter(None, (_failure(check, snapshots) for check in answer.history))
        if "hung" not in answer.verdicts:
            alarms = (each for each in snapshots if each.verdict == "hung")
            found += [f"hung at {each.at:.2f} s: {each.summary}" for each in alarms][:1]
    if found:
        found.append(f"It says {report['verdict']}: {report['summary']}")
        found += [f"  {f['confidence']} {f['kind']}: {f['summary']}" for f in report["findings"]]
    return found


def _in_report(report, answer):
    if report["verdict"] not in answer.verdicts:
        yield f"the verdict is not {' or '.join(answer.verdicts)}"
    if answer.findings not in (None, len(report["findings"])):
        yield f"there are {len(report['findings'])} findings, not {answer.findings}"
    if report["findings"]:
        yield from _in_first_finding(report, answer)
    elif answer.kinds or answer.culprits or answer.summary:
        yield "there is no finding"
        return
    yield from filter(None, (_failure(check, report) for check in answer.checks))


def _in_first_finding(report, answer):
    first = report.first
    if answer.kinds and first["kind"] not in answer.kinds:
        yield f"the kind is not {' or '.join(answer.kinds)}"
    everyone, culprits = report.functions(), report.functions("culprit")
    kinds = {edge["resource"]["kind"] for edge in first["edges"]}
    for complaint, names in (
        ("no culprit is in", set(answer.culprits) - culprits),
        ("no victim is in", set(answer.victims) - report.functions("victim")),
        ("no thread of the finding is in", set(answer.involved) - everyone),
        ("it blames", set(answer.innocents) & culprits),
        ("it involves", set(answer.bystanders) & everyone),
        ("no edge is a", set(answer.edges) - kinds),
    ):
        if names:
            yield f"{complaint} {', '.join(sorted(names))}"
    for key, wanted in ("confidence", answer.confidence), ("stage", answer.stage):
        if wanted not in (None, first[key]):
            yield f"the {key} is {first[key]}, not {wanted}"
    for words in answer.summary:
        if words not in f"^{first['summary']}":
            yield f"the summary lacks {words!r}"
    if answer.advice and not re.search(answer.advice, first["advice"]):
        yield f"the advice does not match {answer.advice!r}: {first['advice']}"


def _failure(check, subject):
    try:
        if check(subject):
            return None
        why = "is false"
    except (AssertionError, LookupError, ValueError, TypeError) as error:
        why = f"raised {error!r}"
    return f"this check {why}: {' '.join(inspect.getsource(check).split())[:240]}"
