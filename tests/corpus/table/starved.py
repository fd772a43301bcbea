"""Jobs that share their one CPU with 20 spinners, and so are mostly waiting to run."""

import os
from dataclasses import replace

from tests.corpus.scenario import DEADLOCK, Scenario, healthy, hung
from tests.corpus.table.python import HANGS
from tests.support import native, pythons

SPINNERS = 20


def starve(take, start):
    """The job inherits one CPU, and is in position before the spinners join it there."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(allowed)])
    try:
        job = start(take.jobs)
    finally:
        os.sched_setaffinity(0, allowed)
    for _ in range(SPINNERS):
        take.start("taskset", "-c", max(allowed), "sh", "-c", "while :; do :; done", ready=None)
    return job


def python(script, *arguments):
    return lambda jobs: pythons.start(jobs, "3.11", script, *arguments)


def compiled(source, *arguments):
    return lambda jobs: native.start(jobs, source, *arguments)


def looked_at(start, seconds=3):
    return lambda take: take.look(starve(take, start), seconds=seconds)


def long_recording(take):
    job = starve(take, python("hangs.py", "writer_died", "--heartbeat"))
    take.stop(take.record(job, backend="ptrace"), 35)


def never_running(snapshots):
    """Once it has been watched for long enough to tell."""
    return all(snapshot.verdict != "running" for snapshot in snapshots if snapshot.at > 5)


def scenarios():
    def scenario(name, run, answer, *limits):
        return Scenario(f"{name}+starved", run, answer, *limits, alone=True)

    for name in ("lock_order", "writer_died_under_a_ticking_main"):
        run = looked_at(python("hangs.py", name, "--heartbeat"))
        yield scenario(f"python-{name}", run, replace(HANGS[name], bystanders=["heartbeat"]))
    answer = replace(HANGS["writer_died"], bystanders=["heartbeat"], history=[never_running])
    yield scenario("python-writer_died", long_recording, answer)
    answer = hung(DEADLOCK, "transfer", "audit", bystanders=["heartbeat"], confidence="proven")
    yield scenario(
        "native-two_mutexes", looked_at(compiled("cxx_hangs.cpp", "two_mutexes")), answer
    )
    for name in ("lock_contention", "shared_gil"):
        yield scenario(f"python-ok-{name}", looked_at(python("healthy.py", name)), healthy())
    for name in ("contention", "spinlock_contention"):
        yield scenario(f"native-ok-{name}", looked_at(compiled("healthy.c", name)), healthy())
    name = "chain_to_a_worker_that_advances"
    run = looked_at(python("healthy.py", name), 5)
    yield scenario(f"python-ok-{name}", run, healthy(), {3: healthy()})
