"""The corpus's scenarios as live processes, from the job to the report.

CI runs those that put every decoder to work. `-m slow` runs the rest, except the cases, which need
what only `./dev corpus` installs, and those that starve a CPU.
"""

import tempfile
from pathlib import Path

import pytest

from tests.corpus.expected_failures import EXPECTED_FAILURES
from tests.corpus.table import SCENARIOS
from tests.corpus.table.libraries import INSTALLED_FOR_THE_CORPUS
from tests.corpus.take import LiveTake
from tests.support.jobs import Jobs


def parameters():
    for name, scenario in SCENARIOS.items():
        left_out = name.startswith(("case-", "ray-", "dask-")) or any(
            package in name for package in INSTALLED_FOR_THE_CORPUS
        )
        left_out = left_out or name.endswith("+starved")
        if scenario.run and not left_out and name not in EXPECTED_FAILURES:
            marks = [pytest.mark.ebpf] if scenario.ebpf else []
            yield pytest.param(name, marks=marks if scenario.in_ci else [*marks, pytest.mark.slow])


@pytest.fixture
def jobs():
    """In a folder that servers' users can enter, and short enough for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="take-", ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o755)
        started = Jobs(Path(folder))
        yield started
        started.end_all()


@pytest.mark.parametrize("name", list(parameters()))
def test_scenario(jobs, name):
    scenario = SCENARIOS[name]
    scenario.run(LiveTake(jobs, scenario.answer))
