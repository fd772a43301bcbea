"""What each level of confidence needs."""

import signal

import pytest
from msgspec.structs import replace

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose, final_snapshot
from futextrace.model import events as ev
from futextrace.model.state import FileWait, Wait
from futextrace.trace.memory import MemoryWriter
from tests.analysis import scenes
from tests.analysis.scenes import deadlocked, diagnosis, heartbeat, mutex, ownerless, thread


def outcome(snapshot):
    return snapshot.verdict, [(finding.kind, finding.confidence) for finding in snapshot.findings]


def test_one_cause_is_one_finding_and_bystanders_are_not_in_it():
    others = (thread(3, mutex(1)), thread(4, mutex(3)), thread(5, ownerless("condvar")))
    snapshot = diagnosis(lambda t: (*deadlocked(), *others, heartbeat(6, t)))
    assert outcome(snapshot) == ("hung", [("deadlock", "proven")])
    assert snapshot.findings[0].victims == ("node/1/3", "node/1/4")


@pytest.mark.parametrize(
    ("timeout", "expected"),
    [(1800, ("hung", [("deadlock", "likely")])), (10, ("stalled", [("deadlock", "possible")]))],
)
def test_only_a_distant_timeout_counts_as_none(timeout, expected):
    threads = (thread(1, mutex(2, timeout=timeout)), thread(2, mutex(1)))
    assert outcome(diagnosis(lambda _: threads)) == expected


@pytest.mark.parametrize(("both_retry", "confidence"), [(False, "likely"), (True, "possible")])
def test_a_retried_wait_is_a_wait_if_its_own_lock_was_never_let_go(both_retry, confidence):
    def threads(t):
        retrying = [thread(tid, mutex(3 - tid, timeout=0.2), sleeps=int(t * 5)) for tid in (1, 2)]
        return retrying[0], retrying[1] if both_retry else thread(2, mutex(1))

    assert outcome(diagnosis(threads))[1] == [("deadlock", confidence)]


@pytest.mark.parametrize(("kind", "confidence"), [("file-lock", "likely"), ("mutex", "proven")])
def test_an_alarm_casts_doubt_only_on_waits_that_it_can_end(kind, confidence):
    threads = (thread(1, replace(mutex(2), kind=kind)), thread(2, mutex(1)))
    catches = scenes.info(1, caught_signals=1 << (signal.SIGALRM - 1))
    assert outcome(diagnosis(lambda _: threads, catches))[1] == [("deadlock", confidence)]


def behind_a_condvar(t):
    listener = Wait("accept", "work", "socket:9", "a connection", files=(FileWait(9, "read"),))
    return thread(1, ownerless("condvar")), thread(2, mutex(1)), thread(3, listener)


WOKEN_BY_2 = ev.Wakeups(0, 1, 1, 0x7000, waker=2, count=50, last=0, address=1)


@pytest.mark.parametrize(
    ("history", "confidence"),
    [((), "possible"), ((WOKEN_BY_2,), "likely"), ((WOKEN_BY_2, ev.Dropped(0, 7)), "possible")],
    ids=["no history", "history", "history with holes"],
)
def test_only_whole_history_rules_a_listener_out(history, confidence):
    assert outcome(diagnosis(behind_a_condvar, *history))[1] == [("deadlock", confidence)]


@pytest.mark.parametrize(("limit", "verdict"), [(None, "stalled"), (60, "stalled"), (2, "hung")])
def test_time_alone_makes_a_hang_only_past_the_users_limit(limit, verdict):
    snapshot = diagnosis(lambda t: (thread(1, mutex(2)), heartbeat(2, t)), hang_after=limit)
    assert (snapshot.verdict, snapshot.findings[0].kind) == (verdict, "blocked-holder")


def test_the_limit_does_not_apply_to_a_spinner_beside_a_worker():
    def threads(t):
        return thread(1, state="R"), thread(2, sleeps=int(t * 1000), state="R")

    assert outcome(diagnosis(threads, hang_after=2)) == ("running", [("busy", "possible")])
    assert diagnosis(lambda t: threads(t)[:1], hang_after=2).verdict == "hung"


def test_time_spent_suspended_does_not_count_towards_the_limit():
    spinning = (thread(1, state="R"),)
    before = scenes.watched(lambda _: spinning)
    after = [ev.ProcessSample(1000 + t, 1, spinning) for t in scenes.ROUNDS]
    assert diagnose([Observations(events=[*before, *after])], 600).verdict == "hung"
    resumed = [*before, ev.Resumed(1000), *after]
    assert diagnose([Observations(events=resumed)], 600).verdict == "busy"


def final(*later):
    writer = MemoryWriter()
    writer.write([*scenes.watched(lambda _: deadlocked()), *later])
    writer.close()
    return final_snapshot([writer.recording()])


def working(t):
    return ev.ProcessSample(t, 1, (thread(1, sleeps=t * 1000, state="R"),))


def test_a_job_that_cleaned_up_after_ctrl_c_is_reported_as_it_hung():
    snapshot = final(working(4), ev.Exited(5, 1, signal=2), ev.Stopped(6, "job ended"))
    assert outcome(snapshot) == ("hung", [("deadlock", "proven")])
    assert "SIGINT" in snapshot.ending


def test_the_wake_ups_of_its_ending_do_not_hide_a_hang():
    woken = ev.LongWait(4, 1, 1, ev.PastWait(0, 4, "futex", waker=2))
    snapshot = final(woken, ev.Exited(4.001, 1, tid=2), ev.Exited(4.002, 1, signal=2))
    assert outcome(snapshot) == ("hung", [("deadlock", "proven")])


def test_a_job_that_works_on_long_after_a_stuck_process_was_killed_is_running():
    others = [ev.ProcessSample(t, 7, (thread(7, sleeps=t * 1000, state="R"),)) for t in (99, 100)]
    assert outcome(final(ev.Exited(4, 1, signal=9), scenes.info(7), *others)) == ("running", [])


def test_a_job_that_recovered_and_finished_is_not():
    assert outcome(final(working(4), ev.Exited(5, 1, status=0))) == ("running", [])
