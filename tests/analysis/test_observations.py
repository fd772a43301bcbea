"""The store stays bounded, and a keyframe rebuilds it."""

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model import events as ev
from tests.analysis.scenes import START, deadlocked, info, thread


def churn(rounds):
    """A process that deadlocks a third of the way in, while threads, sockets and children pass."""
    yield from (START, info(1))
    for t in range(rounds):
        passing = 1000 + t
        stuck = (
            deadlocked() if t >= rounds // 3 else (thread(1, sleeps=t + 1), thread(2, sleeps=t + 1))
        )
        yield ev.Spawned(t, 1, passing, 1, 1)
        yield ev.Traffic(t, 1, passing, inode=passing, sent=1, sends=1, last_sent=t)
        yield ev.Activity(t, 1, passing, 1, 1, 1, 0.1)
        yield ev.Wakeups(t, 1, passing, 0x7000, 1, 1, t, 0x10)
        yield ev.Exited(t, 1, passing)
        yield ev.Spawned(t, 10**6 + t, 10**6 + t, 1, 1)
        yield ev.Exited(t, 10**6 + t, status=0)
        yield ev.ProcessSample(t, 1, stuck)


def test_churn_does_not_grow_the_store():
    short, long = (len(Observations(events=churn(rounds)).keyframe()) for rounds in (600, 6000))
    assert short == long


def test_thinning_keeps_the_moment_at_which_the_job_stopped():
    [finding] = diagnose([Observations(events=churn(3000))]).findings
    assert finding.still_for == 1999


def test_a_keyframe_gives_the_same_diagnosis():
    observed = Observations(events=churn(300))
    assert diagnose([Observations(events=observed.keyframe())]) == diagnose([observed])


def test_a_reused_pid_inherits_nothing():
    events = [START, info(1), *(ev.ProcessSample(t, 1, deadlocked()) for t in (0, 1))]
    assert diagnose([Observations(events=events)]).verdict == "hung"
    events += [info(1, started=500), ev.ProcessSample(2, 1, deadlocked())]
    assert diagnose([Observations(events=events)]).verdict == "running"
