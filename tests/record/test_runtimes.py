"""What a process is, and how large."""

import psutil
import pytest

from futextrace.model.events import ProcessInfo
from tests.support.jobs import build
from tests.support.sampling import sample_events, sample_once


@pytest.mark.parametrize(
    ("flags", "name", "runtime"),
    [
        (["-DGO_SECTION", "-s"], "server", "go"),
        (["-DEXPORT=node_module_register", "-rdynamic", "-s"], "server", "node"),
        (["-DEXPORT=enif_make_atom", "-rdynamic", "-s"], "server", "beam"),
        ([], "java", None),
    ],
)
def test_a_runtime_is_known_by_its_marks_and_not_by_its_name(jobs, flags, name, runtime):
    job = jobs.start(build("cli/marked.c", *flags, name=name))
    (info,) = (each for each in sample_events(job.pid) if isinstance(each, ProcessInfo))
    assert info.runtime == runtime


def test_a_sample_has_the_resident_size(jobs):
    job = jobs.start(build("cli/marked.c"))
    sample = sample_once(job.pid)
    assert not sample.denied
    assert 32 << 20 < sample.memory < psutil.Process(job.pid).memory_info().vms / 2
