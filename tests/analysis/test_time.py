"""Which time counts towards --hang-after."""

import pytest
from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model import events as ev
from futextrace.model.state import FileWait, Owner, Wait
from tests.analysis import scenes
from tests.analysis.scenes import diagnosis, heartbeat, mutex, thread

NAP = Wait("sleep", "sleep", "sleep", "a sleep", timeout=3600)
LISTENING = Wait("accept", "work", "socket:9", "a connection", files=(FileWait(9, "read"),))


def join(tid):
    return Wait("thread-join", "end", f"mem:1:end{tid}", "a join", (Owner(1, tid),))


def worker(tid, t):
    return replace(thread(tid, sleeps=int(t * 1000), state="R"), cpu=t)


def aged(age):
    return lambda t: tuple(
        replace(each, asleep_for=seconds + t)
        for each, seconds in ((thread(1, mutex(2)), 2400), (thread(2, NAP), age))
    )


@pytest.mark.parametrize(("holders_age", "verdict"), [(2400, "hung"), (20, "stalled")])
def test_a_chain_is_as_old_as_its_youngest_wait(holders_age, verdict):
    snapshot = diagnosis(aged(holders_age), hang_after=600)
    assert (snapshot.verdict, snapshot.findings[0].still_for) == (verdict, holders_age + 3)


def test_an_age_does_not_reach_back_through_a_freeze():
    frozen = ev.ProcessSample(-1, 1, aged(2400)(-1), frozen=True)
    observed = Observations(events=scenes.watched(aged(2400), frozen))
    for each in observed, Observations(events=observed.keyframe()):
        snapshot = diagnose([each], 600)
        assert (snapshot.verdict, snapshot.findings[0].still_for) == ("stalled", 4)


def test_a_frozen_job_is_never_overdue():
    samples = [ev.ProcessSample(t, 1, aged(2400)(t), frozen=True) for t in (0, 50, 100)]
    snapshot = diagnose([Observations(events=[scenes.START, scenes.info(1), *samples])], 10)
    assert (snapshot.verdict, snapshot.standstill) == ("stalled", 0)
    assert "frozen" in snapshot.summary


@pytest.mark.parametrize(("delay", "verdict"), [(0, "hung"), (0.9, "busy")])
def test_waiting_for_a_cpu_does_not_count(delay, verdict):
    def spinner(t):
        return (replace(thread(1, state="R"), cpu=t * (1 - delay), run_delay=t * delay),)

    assert diagnosis(spinner, hang_after=2).verdict == verdict


def test_threads_off_the_chain_do_not_defeat_the_limit():
    def threads(t):
        return thread(1, mutex(2)), thread(2, NAP), worker(3, t), heartbeat(4, t)

    assert diagnosis(threads).verdict == "stalled"
    snapshot = diagnosis(threads, hang_after=2)
    assert (snapshot.verdict, snapshot.standstill) == ("hung", 3)
    assert snapshot.findings[0].assumptions[0].name == "overdue"


@pytest.mark.parametrize(("written", "verdict"), [(0, "hung"), (100, "running")])
def test_a_loop_around_a_sleep_advances_if_it_writes(written, verdict):
    def threads(t):
        return thread(1, join(2)), replace(heartbeat(2, t), io_bytes=int(t * written))

    assert diagnosis(threads, hang_after=2).verdict == verdict


def test_a_chain_that_ends_at_a_listener_is_idle():
    snapshot = diagnosis(lambda t: (thread(1, join(2)), thread(2, LISTENING)), hang_after=2)
    assert (snapshot.verdict, snapshot.findings) == ("idle", ())


def test_a_stuck_side_thread_is_no_standstill():
    snapshot = diagnosis(
        lambda t: (worker(1, t), thread(2, mutex(3)), thread(3, NAP)), hang_after=2
    )
    assert (snapshot.verdict, snapshot.standstill) == ("hung", 0)


def log(size_at):
    return [ev.ProgressSample(t, "log", size_at(t), size_at(t)) for t in scenes.ROUNDS]


def test_elapsed_time_is_no_hang_while_the_progress_file_changes():
    assert diagnosis(aged(2400), *log(lambda t: int(2 * t)), hang_after=2).verdict == "stalled"


def test_a_progress_file_that_stands_still_is_a_hang_whatever_the_threads_do():
    def threads(t):
        return thread(1, join(2)), worker(2, t)

    assert diagnosis(threads, *log(lambda _: 7), hang_after=5).verdict == "running"
    snapshot = diagnosis(threads, *log(lambda _: 7), hang_after=2)
    (finding,) = snapshot.findings
    assert (snapshot.verdict, snapshot.standstill, finding.still_for) == ("hung", 3, 3)
    assert (finding.culprits, finding.victims) == (("node/1/2",), ("node/1/1",))
    assert finding.assumptions[0].name == "progress-stopped"


def test_a_progress_file_that_cannot_be_read_decides_nothing():
    missing = log(lambda _: None)
    assert diagnosis(lambda t: (worker(1, t),), *missing, hang_after=2).verdict == "running"
    assert diagnosis(aged(2400), *missing, hang_after=2).verdict == "hung"


def test_a_pause_restarts_the_clock_of_the_progress_file():
    first, *rest = log(lambda _: 7)
    paused = ev.ProcessSample(0.2, 1, (thread(1, state="T"),))
    running = [ev.ProcessSample(each.t, 1, (worker(1, each.t),)) for each in rest]
    events = [scenes.START, scenes.info(1), first, paused, *rest, *running]
    assert diagnose([Observations(events=events)], 2.8).verdict == "running"
    assert diagnose([Observations(events=events)], 2.4).verdict == "hung"


def spinner(tid, t, wait=None, delay=0.0):
    return replace(thread(tid, wait, state="R"), cpu=t * (1 - delay), run_delay=t * delay)


def collective(*, counted):
    return Wait("cuda", "device", "cuda:1", "the GPU", version=7, restless=True, counted=counted)


@pytest.mark.parametrize(
    "threads",
    [
        lambda t: (spinner(1, t),),
        lambda t: (thread(1, join(2)), spinner(2, t)),
        lambda t: (spinner(1, t, collective(counted=False)),),
    ],
    ids=["main", "awaited", "same stack"],
)
def test_a_spinner_with_no_counter_is_reported_but_is_no_standstill(threads):
    snapshot = diagnosis(threads, hang_after=2)
    assert (snapshot.verdict, snapshot.standstill) == ("hung", 0)
    assert snapshot.unmeasured == snapshot.findings[0].culprits
    assert any("--progress" in spot for spot in snapshot.blind_spots)
    assert diagnosis(threads, *log(lambda _: 7), hang_after=2).standstill == 3


@pytest.mark.parametrize(("delay", "seconds"), [(0, 3), (0.5, 1.5), (1, 0)])
def test_a_counter_stands_still_only_while_its_thread_has_a_cpu(delay, seconds):
    spinlock = Wait("spinlock", "lock", "mem:1:8", "a spinlock", version=1, restless=True)
    assert diagnosis(lambda t: (spinner(1, t, spinlock, delay),)).standstill == seconds


def test_a_driver_call_that_slept_throughout_is_measured():
    snapshot = diagnosis(lambda t: (thread(1, collective(counted=False)),), hang_after=2)
    assert (snapshot.standstill, snapshot.unmeasured) == (3, ())


def test_a_main_thread_that_polls_for_a_computation_is_no_standstill():
    def threads(t):
        return heartbeat(1, t), spinner(2, t), thread(3, mutex(4)), thread(4, NAP)

    snapshot = diagnosis(threads, hang_after=2)
    assert (snapshot.verdict, snapshot.standstill) == ("hung", 0)
