"""Judges the recorded scenarios. No process is started or read."""

import re
from pathlib import Path

import pytest

from futextrace.api import events, open_job
from tests.corpus import rewrite
from tests.corpus.expected_failures import EXPECTED_FAILURES
from tests.corpus.judge import mistakes
from tests.corpus.scenario import TRACES
from tests.corpus.table import SCENARIOS
from tests.corpus.table.messages import TWINS
from tests.support.jobs import BUILT, PROGRAMS

QUESTIONS = {
    f"{name}:{limit}" if limit else name: (scenario, answer, limit)
    for name, scenario in SCENARIOS.items()
    for limit, answer in {None: scenario.answer, **scenario.hang_after}.items()
}
RECORDED = [name for name, scenario in SCENARIOS.items() if not scenario.borrows]


def marked(question):
    reason = EXPECTED_FAILURES.get(question)
    failure = pytest.mark.xfail(reason=reason, strict=True, raises=pytest.fail.Exception)
    return pytest.param(question, marks=[failure] if reason else [])


def job_of(name):
    return open_job(*SCENARIOS[name].traces)


@pytest.mark.parametrize("question", [marked(question) for question in QUESTIONS])
def test_answer(question):
    scenario, answer, limit = QUESTIONS[question]
    if wrong := mistakes(open_job(*scenario.traces), answer, limit):
        pytest.fail("\n".join(wrong), pytrace=False)


def gist(job):
    snapshot = job.diagnose()
    return snapshot.verdict, [(f.kind, f.confidence, set(f.culprits)) for f in snapshot.findings]


@pytest.mark.parametrize("name", RECORDED)
def test_renaming_changes_nothing(name):
    job = job_of(name)
    before = gist(job)
    for shift in (0, 2):
        assert gist(rewrite.renamed(job, shift)) == before


def test_renaming_reaches_the_users_names_and_no_others():
    def names(job):
        threads = job.diagnose().threads.values()
        functions = {frame.function.rpartition(".")[2] for t in threads for frame in t.stack}
        return functions | {thread.name for thread in threads}

    for name, kept in ("python-lock_order", "_bootstrap"), ("native-two_mutexes", "main"):
        before, after = names(job_of(name)), names(rewrite.renamed(job_of(name)))
        assert {"transfer", "audit"} <= before - after
        assert {kept, "run_nonstop", "shutdown"} <= after


def test_one_program_under_two_names_gets_one_answer():
    def outline(name):
        verdict, findings = gist(job_of(name))
        return verdict, [(kind, confidence, len(ids)) for kind, confidence, ids in findings]

    assert outline(TWINS[0]) == outline(TWINS[1])


def test_the_table_and_the_files_agree():
    assert {path for each in SCENARIOS.values() for path in each.traces} == set(TRACES.iterdir())
    assert EXPECTED_FAILURES.keys() <= QUESTIONS.keys()


# What is the same on every machine, or made up by `scrub`. The last is a gRPC service.
NEUTRAL = re.compile(r"/(job|scratch|opt|usr|lib|bin|dev|proc|run|var|etc|rustc|home/conda|Store)/")


@pytest.mark.parametrize("name", RECORDED)
def test_a_trace_is_whole_and_does_not_tell_where_it_was_recorded(name):
    job, texts = job_of(name), set()
    for each in job.events():
        assert each.host in (rewrite.HOST, "node1", "node2", "node3")
        rewrite.map_strings(each.event, texts.add)
    assert [problem for problem in job.problems if "clock" not in problem] == []
    paths = {path for text in texts for path in re.findall(r"(?<![\w.)>/-])/[\w.-]+/\S*", text)}
    assert {path for path in paths if not NEUTRAL.match(path)} == set()


def test_scrubbing_keeps_what_the_analysis_goes_by(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "gpu17.example.org")
    monkeypatch.setattr("sys.prefix", "/srv/ann/env")
    change = rewrite.scrubber(Path("/tmp/take-1"))
    for before, after in {
        "/srv/ann/env/lib/python3.11/site-packages/grpc/_server.py": (
            "/opt/venv/lib/python3.11/site-packages/grpc/_server.py"
        ),
        "/usr/lib/python3.11/queue.py": "/usr/lib/python3.11/queue.py",
        f"{PROGRAMS}/python/hangs.py": "/job/python/hangs.py",
        f"{BUILT}/0a1b/libcuda.so.1": "/job/build/libcuda.so.1",
        "the lock on /tmp/take-1/cache.lock": "the lock on /scratch/cache.lock",
        "/scratch/ompi.gpu17.0/socket": "/scratch/ompi.host.0/socket",
        "gpu17.example.org": "host",
    }.items():
        assert change(before) == after


def test_the_traces_keep_what_the_analysis_goes_by():
    past = [each.event for each in job_of("python-grpc_calls_itself").events()]
    samples = (event for event in past if isinstance(event, events.ProcessSample))
    files = {frame.file for each in samples for thread in each.threads for frame in thread.stack}
    libraries = next(event for event in past if isinstance(event, events.ProcessInfo)).libraries
    for pattern in r"/lib/python3\.\d+/threading\.py", r"/site-packages/grpc/", r"^/job/.*hangs":
        assert any(re.search(pattern, file or "") for file in files)
    assert any(re.fullmatch(r"/usr/lib/.*/libc\.so\.6", path) for path in libraries)


@pytest.mark.parametrize("lock", ["flock", "transaction"])
def test_a_thread_that_may_be_at_work_under_the_lock_is_no_standstill(lock):
    """The kernel names only the process, and the holder looks like a heartbeat."""
    snapshot = open_job(TRACES / f"library-ok-thread_works_under_a_{lock}.ftx").diagnose()
    assert snapshot.findings[0].still_for > 5 and snapshot.standstill < 2


@pytest.mark.parametrize("name", ["native-ok-locked_across_own_fork", "wakeup-ok-slow_worker"])
def test_a_native_loop_around_a_sleep_is_no_standstill(name):
    """Its counter may be in a register, which a sleeping thread does not show."""
    snapshot = job_of(name).diagnose()
    assert snapshot.verdict == "stalled" and snapshot.standstill == 0
    assert snapshot.unmeasured == snapshot.findings[0].culprits
