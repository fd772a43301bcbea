"""The native scenarios on other releases of glibc, and on musl."""

from dataclasses import replace

import pytest

from futextrace.api import events, open_job
from tests.corpus.expected_failures import EXPECTED_FAILURES
from tests.corpus.judge import mistakes
from tests.corpus.table import SCENARIOS
from tests.corpus.table import native as table
from tests.corpus.take import LiveTake, Take
from tests.support import libcs, native

pytestmark = pytest.mark.slow

# These load this machine's own libraries, which need its glibc.
TIED = ("native-llvm_member_needs_masters_lock", "native-two_libpythons")
# With musl's allocator, exit and dlclose these programs do not hang.
ONLY_ON_GLIBC = (
    "native-malloc_in_handler",
    "native-exit_lock_over_fork",
    "native-join_under_dlclose",
)
NAMES = [
    each.name
    for each in table.scenarios()
    if "+" not in each.name and each.name not in (*TIED, *EXPECTED_FAILURES)
]


def use(monkeypatch, libc):
    for module in (native, table):
        monkeypatch.setattr(module, "build", libcs.builder(libc))


def libraries(take):
    seen = (each.event for each in open_job(*take.traces).events())
    return " ".join(" ".join(e.libraries) for e in seen if isinstance(e, events.ProcessInfo))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("version", libcs.GLIBCS)
def test_glibc(jobs, monkeypatch, version, name):
    if (version, name) == ("2.17", "native-exit_lock_over_fork"):
        pytest.skip("this glibc has no lock on its exit handlers, so the program does not hang")
    use(monkeypatch, version)
    scenario = SCENARIOS[name]
    take = LiveTake(jobs, scenario.answer)
    scenario.run(take)
    assert f"/libcs/{version}/" in libraries(take)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ONLY_ON_GLIBC])
@pytest.mark.parametrize("libc", libcs.MUSLS)
def test_musl_is_never_blamed_wrongly(jobs, monkeypatch, libc, name):
    use(monkeypatch, libc)
    scenario, take = SCENARIOS[name], Take(jobs)
    scenario.run(take)
    job, answer = open_job(*take.traces), scenario.answer
    assert ("musl" in libraries(take)) == (libc == "musl")
    assert "libc.so.6" not in libraries(take)
    if "hung" not in answer.verdicts or job.diagnose().verdict != "unknown":
        verdicts = (*answer.verdicts, "stalled")
        right = replace(answer, verdicts=verdicts, kinds=(), edges=(), advice=None, checks=())
        assert not mistakes(job, right)
