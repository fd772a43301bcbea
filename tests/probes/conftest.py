import contextlib

import pytest

from futextrace.record.ebpf.probes import Probes
from tests.probes.watch import Watch


@pytest.fixture(scope="package")
def probes():
    """Shared, because compiling takes many seconds under emulation."""
    with contextlib.closing(Probes(condvar=True)) as loaded:
        yield loaded


@pytest.fixture
def watch(probes, jobs):
    return Watch(probes, jobs)
