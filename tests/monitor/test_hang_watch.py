"""When --until-hang stops, and when --kill may act."""

import pytest
from msgspec.structs import replace

from futextrace.model.snapshot import AssumptionView, Finding, Snapshot
from futextrace.monitor.hang_watch import HangWatch


def seen(confidence, still_for=1.0, culprit="host/1/1", standstill=None):
    finding = Finding("deadlock", confidence, "", "", (culprit,), still_for=still_for)
    verdict = "stalled" if confidence == "possible" else "hung"
    standstill = still_for if standstill is None else standstill
    return Snapshot(still_for, verdict, "", "ebpf", (finding,), standstill=standstill)


def after(snapshots, hang_after=None):
    watch = HangWatch(hang_after)
    for now, snapshot in snapshots.items():
        watch.consider(snapshot, now)
    return watch.hung, watch.may_kill


def test_proof_is_acted_on_at_once():
    assert after({0: seen("proven")}) == (True, True)


def test_a_likely_finding_stops_after_ten_seconds_and_never_kills():
    assert after({0: seen("likely"), 9: seen("likely")}) == (False, False)
    assert after({0: seen("likely"), 10: seen("likely")}) == (True, False)


def test_brief_scares_do_not_add_up():
    running = Snapshot(0, "running", "", "ebpf")
    assert after({0: seen("likely"), 5: running, 11: seen("likely")}) == (False, False)
    assert after({0: seen("likely"), 11: seen("likely", culprit="host/2/2")}) == (False, False)


def test_a_stall_counts_only_after_the_limit_that_the_user_gave():
    assert after({0: seen("possible"), 999: seen("possible", 999)}) == (False, False)
    assert after({0: seen("likely", 30)}, hang_after=30) == (True, True)


def test_it_asks_for_a_look_when_the_limit_will_be_reached():
    watch = HangWatch(hang_after=60)
    watch.consider(seen("possible", 45), 0)
    assert watch.look_again_in == 15


def test_time_does_not_kill_a_job_that_advances_beside_a_stuck_thread():
    assert after({0: seen("likely", 90, standstill=0)}, hang_after=30) == (True, False)


def test_a_wait_that_is_older_than_the_recording_is_watched_before_anything_is_done():
    assert after({0: replace(seen("likely", 90, standstill=2), at=2)}, 30) == (False, False)


@pytest.mark.parametrize(("unmeasured", "hung"), [("host/1/1", False), ("host/2/2", True)])
def test_time_alone_proves_nothing_against_a_thread_that_was_not_measured(unmeasured, hung):
    snapshot = seen("likely", 90, standstill=0)
    overdue = replace(snapshot.findings[0], assumptions=(AssumptionView("overdue", "guessed", ""),))
    snapshot = replace(snapshot, findings=(overdue,), unmeasured=(unmeasured,))
    watch = HangWatch(30)
    for now in 0, 60:
        watch.consider(snapshot, now)
    assert (watch.hung, watch.may_kill, watch.unmeasured) == (hung, False, True)
