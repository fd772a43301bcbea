"""The jobs of tests/programs/cases, with the answers in their case.json."""

import json
import os
import sys
from dataclasses import replace
from functools import partial

from tests.corpus.scenario import ANY_VERDICT, HUNG, NOT_HUNG, Answer, Scenario, healthy
from tests.support.jobs import CACHE, PROGRAMS, wait_until

INSTALLED = CACHE / "cases"  # by tests/corpus/needs.sh
SPARED_BY = (5, 8)  # values of --hang-after
# Long enough to see them advance, or an upload acknowledged.
SECONDS = {"c-ok-exit-drains-uploads": 10}
SPINNING = ("mpi", "libomp", "gpu-", "spins", "unpicklable", "ray", "dask", "main-process-first")


def start(folder, jobs):
    """It begins once it is told to."""
    environment = {
        "SCRATCH": str(jobs.folder),
        "LAB_PY": sys.executable,
        "MPICH": str(INSTALLED / "mpich"),
        "OMPI5": str(INSTALLED / "openmpi"),
        "LLVM_OMP": str(INSTALLED / "llvm-openmp"),
        "PYTHONPATH": str(INSTALLED / "site-packages"),
    }
    script = 'echo started; read -r _; exec "$0"'
    return jobs.start("bash", "-c", script, folder / "run", ready="started", env=environment)


def await_position(job, scratch):
    def in_position():
        assert job.process.poll() is None, f"it ended:\n{job.output()}"
        return os.path.exists(scratch / "ready")

    wait_until(in_position, "the case to be ready", timeout=600)


def run(folder, mode, seconds, take):
    job = start(folder, take.jobs)
    recorder = take.record(job) if mode == "record" else None
    job.tell()
    await_position(job, take.folder)
    if recorder:
        take.stop(recorder, seconds)
    else:
        take.look(job, seconds=seconds)


def answer_of(case):
    verdicts = ANY_VERDICT if case.get("may_be_slow") else HUNG if case["kinds"] else NOT_HUNG
    return Answer(
        [verdict for verdict in verdicts if verdict not in case.get("never", ())],
        kinds=case["kinds"],
        involved=case["blame"],
        innocents=case["innocent"],
        advice=case.get("advice"),
        says=case.get("says", ()),
    )


def scenarios():
    for path in sorted(PROGRAMS.glob("cases/*/case.json")):
        case, name = json.loads(path.read_text()), path.parent.name
        answer, limits = answer_of(case), {}
        if case.get("spared"):
            limits = dict.fromkeys(SPARED_BY, healthy())
        if limit := case.get("hung_after"):
            limits = {limit: replace(answer, verdicts=HUNG)}
        seconds = SECONDS.get(name, max(limits, default=1) + 3)
        yield Scenario(
            f"case-{name}",
            partial(run, path.parent, case["mode"], seconds),
            answer,
            limits,
            ebpf=case["mode"] == "record",
            alone=any(word in name for word in SPINNING),
        )
