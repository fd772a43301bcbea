"""Traces written by futextrace 0.1.0. They are never recorded again, and lack all newer facts."""

from tests.corpus.scenario import Scenario
from tests.corpus.table import gil, mpi, native, python

NAMES = (
    "native-two_mutexes",
    "python-writer_died",
    "mpi-conditional_allreduce",
    "gil-recv-recorded",
    "python-ok-idle_pools",
)


def scenarios():
    for group in (native, python, mpi, gil):
        for scenario in group.scenarios():
            if scenario.name in NAMES:
                yield Scenario(f"released-{scenario.name}", None, scenario.answer)
