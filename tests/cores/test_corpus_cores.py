"""The corpus's jobs, from their cores: the same culprits as live, and no false alarm."""

from dataclasses import replace

import psutil
import pytest

from futextrace.api import open_job
from futextrace.monitor.post_mortem import judge
from futextrace.record.cores import read_cores
from tests.corpus.expected_failures import EXPECTED_FAILURES
from tests.corpus.table import SCENARIOS
from tests.corpus.take import LiveTake, Take, settle
from tests.support.cores import gcore

IN_CI = (
    "native-once_and_mutex",
    "python-logging_str",
    "python-writer_died",
    "native-ok-contention",
)


def parameters(wanted):
    for name, scenario in SCENARIOS.items():
        plain = name.startswith(("native", "python", "tasks", "waits")) and not name.endswith(
            "+starved"
        )
        usable = plain and scenario.run and not scenario.ebpf and name not in EXPECTED_FAILURES
        if usable and wanted(scenario.answer.verdicts):
            yield pytest.param(name, marks=() if name in IN_CI else pytest.mark.slow)


def culprits(snapshot):
    return [snapshot.threads[id] for id in snapshot.findings[0].culprits]


def fits_in_a_core(snapshot):
    """Whether the culprits are in one process, and wait only on its private memory."""
    threads = culprits(snapshot)
    waits = [thread.wait for thread in threads if thread.wait]
    private = all(wait.key.startswith(("mem:", "sleep:", "pause:")) for wait in waits)
    alone = {owner.pid for wait in waits for owner in wait.owners} | {t.pid for t in threads}
    stopped = any(thread.motion == "stopped" for thread in threads)
    return private and len(alone - {None}) == 1 and not stopped


def from_cores(pids, folder):
    paths = [gcore(pid, folder) for pid in pids]
    try:
        return judge(read_cores(list(map(str, paths))))
    finally:
        for path in paths:
            path.unlink()


@pytest.mark.parametrize("name", list(parameters(lambda verdicts: "hung" in verdicts)))
def test_same_culprits_as_live(jobs, name):
    scenario = SCENARIOS[name]
    if not fits_in_a_core(open_job(*scenario.traces).diagnose()):
        pytest.skip("it needs descriptors or other processes")
    take = LiveTake(jobs, replace(scenario.answer, checks=()))
    scenario.run(take)
    live = culprits(open_job(*take.traces).diagnose())
    dumped = from_cores([live[0].pid], jobs.folder)
    assert dumped.findings, dumped.summary
    assert {(t.tid, t.task) for t in culprits(dumped)} == {(t.tid, t.task) for t in live}, (
        dumped.summary
    )


class _CoreTake(Take):
    def look(self, *jobs, seconds=None):
        settle(jobs, limit=0.5)
        roots = [psutil.Process(job.pid) for job in jobs]
        family = [each for root in roots for each in (root, *root.children(recursive=True))]
        # gdb cannot attach to a process whose main thread has exited.
        alive = [each.pid for each in family if each.status() != psutil.STATUS_ZOMBIE]
        self.snapshot = from_cores(alive[:4], self.folder)


@pytest.mark.parametrize("name", list(parameters(lambda verdicts: "hung" not in verdicts)))
def test_a_healthy_job_is_not_hung(jobs, name):
    if name == "python-ok-workers_recycled":
        pytest.skip("its workers end before gdb can attach")
    if name in ("waits-dead_read", "waits-dead_page"):
        pytest.skip("gdb cannot stop a thread that a dead file system holds")
    take = _CoreTake(jobs)
    SCENARIOS[name].run(take)
    assert take.snapshot.threads
    assert take.snapshot.verdict != "hung", take.snapshot.summary
