"""What holds for any graph, tried on generated ones."""

import signal

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.classifiers import CLASSIFIERS
from futextrace.analysis.graph import Way
from futextrace.analysis.job import Job
from futextrace.analysis.links.build import build_graph
from futextrace.analysis.observations import Observations
from futextrace.analysis.solver import Limit, Solver
from futextrace.analysis.stuck import Stuck
from futextrace.diagnosis import diagnose
from futextrace.model.state import FileWait, Owner, Wait
from tests.analysis import scenes
from tests.analysis.scenes import heartbeat, mutex, ownerless, thread

THREADS = 6
STRENGTH = {None: 0, "possible": 1, "likely": 2, "proven": 3}
GRADE = {"proven": "read", "likely": "inferred", "possible": "guessed"}
generated = settings(max_examples=300, deadline=None, derandomize=True, database=None)

tids = st.integers(1, THREADS)
waits = st.one_of(
    st.builds(mutex, tids, timeout=st.sampled_from((None, None, None, 5, 1000))),
    tids.map(lambda tid: Wait("thread-join", "end", f"mem:1:end{tid}", "a join", (Owner(1, tid),))),
    st.sampled_from(
        (
            ownerless("condvar"),
            ownerless("semaphore"),
            ownerless("std-future", "result"),
            ownerless("rwlock-write", "lock"),
            Wait("mutex", "lock", "mem:1:left", "a mutex", (Owner(tid=99),)),
            Wait("accept", "work", "socket:9", "a connection", files=(FileWait(9, "read"),)),
            Wait("sleep", "sleep", "sleep", "a sleep", timeout=3600),
            Wait("pause", "sleep", "pause", "a signal"),
        )
    ),
)
states = st.one_of(waits, waits, st.sampled_from(("ticking", "spinning", "working", "stopped")))
jobs = st.lists(states, min_size=THREADS, max_size=THREADS)


def observed(job, *more):
    def sample(tid, state, t):
        if isinstance(state, Wait):
            return thread(tid, state)
        if state == "ticking":
            return heartbeat(tid, t)
        sleeps = int(t * 1000) if state == "working" else 0
        return thread(tid, sleeps=sleeps, state="T" if state == "stopped" else "R")

    events = scenes.watched(lambda t: tuple(sample(*each, t) for each in enumerate(job, 1)), *more)
    return [Observations(events=events)]


def graph_of(job):
    return build_graph(Job(observed(job)))


def strongest(graph):
    found = Solver(graph, Limit()).conclusions()
    return STRENGTH[found[0].confidence if found else None]


@generated
@given(jobs, tids, st.none() | tids, st.none() | st.sampled_from(Assumption))
def test_another_way_out_never_raises_confidence(job, waiter, target, assumption):
    before, after = graph_of(job), graph_of(job)
    threads = after.job.processes[0].by_tid
    if link := after.links.get(threads[waiter]):
        link.ways.append(Way(threads.get(target), assumption))
    for grade in Grade:
        stuck = [{t.tid for t in Stuck(graph, grade).threads} for graph in (before, after)]
        assert stuck[1] <= stuck[0]
    # A way to another thread can pass a debt on to it, and so show a fault that was there already.
    if target is None:
        assert strongest(after) <= strongest(before)


@generated
@given(jobs, st.sampled_from(("ticking", "spinning", "working", "timeout", "alarm")), tids)
def test_a_bystander_a_timeout_or_an_alarm_never_makes_a_hang_surer(job, addition, tid):
    def sure(*arguments):
        findings = diagnose(observed(*arguments)).findings
        return max([STRENGTH["possible"], *(STRENGTH[each.confidence] for each in findings)])

    changed, more = list(job), []
    if addition == "alarm":
        more = [scenes.info(1, caught_signals=1 << (signal.SIGALRM - 1))]
    elif addition != "timeout":
        changed.append(addition)
    elif isinstance(job[tid - 1], Wait):
        changed[tid - 1] = replace(job[tid - 1], timeout=5)
    assert sure(changed, *more) <= sure(job)


@generated
@given(jobs, st.permutations(CLASSIFIERS))
def test_the_order_of_classifiers_does_not_matter(job, order):
    def outcome(classifiers):
        return [
            (type(c.cause), c.confidence, [t.id for t in c.culprits], [t.id for t in c.victims])
            for c in Solver(graph_of(job), Limit(), classifiers).conclusions()
        ]

    assert outcome(order) == outcome(CLASSIFIERS)


@generated
@given(jobs)
def test_a_finding_is_as_sure_as_its_weakest_assumption(job):
    for finding in diagnose(observed(job)).findings:
        assert finding.assumptions[0].grade == GRADE[finding.confidence]
        assert all(each.text.endswith(".") for each in finding.assumptions)
