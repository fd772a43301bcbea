"""What must hold for the default text report of every recorded job."""

import re

import pytest

from futextrace.api import open_job, render_text
from tests.corpus.expected_failures import EXPECTED_FAILURES
from tests.corpus.judge import diagnose
from tests.corpus.scenario import TRACES
from tests.corpus.table import SCENARIOS
from tests.support.jobs import ROOT

PYTHON_ADVICE = r"communicate\(|'spawn'|daemon threads|cv\.wait_for"
CXX_ADVICE = r"std::scoped_lock|RAII"


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_report(name):
    job, answer = open_job(*SCENARIOS[name].traces), SCENARIOS[name].answer
    snapshot = job.diagnose()
    text = render_text(snapshot)
    assert len(text.splitlines()) <= 40
    assert "nothing suggests" not in text
    for paragraph in text.split("\n\n")[1:2] if snapshot.findings else ():
        # A line that is wrapped goes on below; a sentence that leans on the next thread does not.
        assert not re.search(r"(which needs|such as|held by)( +\[.*)?\n [│└]. \S", paragraph)

    if name not in EXPECTED_FAILURES and snapshot.findings:
        first = snapshot.findings[0]
        stacks = (snapshot.threads[id].stack for id in (*first.culprits, *first.victims))
        users = {frame.function for stack in stacks for frame in stack if frame.user}
        blamed = {*answer.culprits, *answer.involved}
        blamed = {each for each in blamed if any(re.search(rf"\b{each}$", f) for f in users)}
        assert {each for each in blamed if each not in text} == set()

    assert not any(snapshot.threads[id].idle for id in snapshot.foreground)
    for finding in snapshot.findings:
        pids = {snapshot.threads[id].pid for id in finding.culprits}
        python = any(p.python for p in snapshot.processes if p.pid in pids)
        assert finding.advice.endswith(".")
        assert not re.search(CXX_ADVICE if python else PYTHON_ADVICE, finding.advice)
        if "fork" in finding.advice:
            assert "fork" in finding.summary or "pipe" in finding.summary
    for finding in diagnose(job, hang_after=3600).findings:
        assert "--hang-after" not in finding.advice


def test_the_manual_has_every_kind_of_wait_and_every_fact():
    used = set()
    for path in TRACES.iterdir():
        for each in open_job(path).diagnose().threads.values():
            used.update((each.wait.kind, *each.wait.facts) if each.wait else ())
    manual = (ROOT / "docs/waits.md").read_text(encoding="utf-8")
    assert used - set(re.findall(r"`([\w-]+)`", manual)) == set()
