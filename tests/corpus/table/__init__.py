"""Every scenario, by name."""

from tests.corpus.table import (
    any_mpi,
    cases,
    cuda,
    failures,
    gil,
    libraries,
    messages,
    mpi,
    native,
    native_waits,
    python,
    released,
    remote,
    servers,
    starved,
    tasks,
    torch,
)

_ALL = [
    scenario
    for group in (
        python,
        remote,
        libraries,
        tasks,
        native,
        native_waits,
        servers,
        messages,
        gil,
        mpi,
        any_mpi,
        torch,
        cuda,
        failures,
        starved,
        cases,
        released,
    )
    for scenario in group.scenarios()
]
SCENARIOS = {scenario.name: scenario for scenario in _ALL}
assert len(SCENARIOS) == len(_ALL), "two scenarios have one name"
