import pytest
from msgspec.structs import replace

from futextrace.analysis import timeline as building
from futextrace.cli.live_messages import TimelineChanges
from futextrace.model.events import Activity, Exited, LongWait, PastWait, ProcessSample, Spawned
from futextrace.model.state import ThreadSample, Wait
from futextrace.model.timeline import Lane, Phase, Timeline, process_lane
from futextrace.trace.memory import MemoryWriter
from tests.support.snapshots import mutex_deadlock_events, started

ASLEEP = ThreadSample(1, 1, "main", "S", 1.0, 10, 0, "futex")
RUNNING = replace(ASLEEP, state="R", syscall=None)
GIL = Wait("gil", "lock", "gil", "the GIL", restless=True, version=5)
SLEEP = Wait("sleep", "sleep", "sleep", "a timer", timeout=1)


def build(*events):
    builder = building.TimelineBuilder()
    lanes = builder.recorder("node1", 0.0, 0.0)
    for event in events:
        lanes.add(event)
    return builder.timeline()


def sample(t, thread, **changes):
    return ProcessSample(t, 1, (replace(thread, **changes),))


def phases(lane):
    return [(phase.at, phase.state) for phase in lane.phases]


@pytest.mark.parametrize(
    ("before", "changes", "state"),
    [
        (ASLEEP, {}, "waiting"),
        (ASLEEP, {"sleeps": 50, "cpu": 1.3}, "moving"),
        (RUNNING, {"cpu": 2.0}, "computing"),
        (RUNNING, {"cpu": 2.0, "io_bytes": 99}, "moving"),
        (replace(ASLEEP, wait=GIL), {"sleeps": 200}, "waiting"),
        (replace(ASLEEP, wait=GIL), {"sleeps": 200, "wait": replace(GIL, version=6)}, "moving"),
        (replace(ASLEEP, wait=SLEEP), {"sleeps": 11}, "ticking"),
        (replace(ASLEEP, wait=SLEEP), {"sleeps": 11, "cpu": 1.5}, "moving"),
        (replace(ASLEEP, state="T"), {}, "stopped"),
    ],
)
def test_the_state_between_two_samples(before, changes, state):
    (lane,) = build(sample(0, before), sample(1, before, **changes)).lanes
    assert phases(lane) == [(0, state)]


def test_a_recording_is_put_on_the_jobs_clock():
    writer = MemoryWriter()
    writer.write(mutex_deadlock_events())
    timeline = building.build_timeline([writer.recording()])
    assert (timeline.begin, timeline.end) == (0, 7)
    assert [lane.id for lane in timeline.lanes] == ["node1/10/10", "node1/10/11"]
    assert timeline.lanes[0].phases[-1] == Phase(2, "waiting", "mutex transfer")


def test_the_probes_give_exact_ends_to_waits():
    (lane,) = build(
        started(0),
        sample(0, RUNNING),
        LongWait(4.5, 1, 1, PastWait(2.5, 4.5, "read")),
        Activity(10, 1, 1, 9, 9, 9, 3.0, waiting_since=7.25),
        sample(10, ASLEEP, sleeps=99),
    ).lanes
    assert phases(lane) == [(0, "moving"), (2.5, "waiting"), (4.5, "moving"), (7.25, "waiting")]


def test_a_thread_on_a_timer_that_wakes_others_is_moving():
    ticking = replace(ASLEEP, wait=SLEEP)
    (lane,) = build(
        sample(0, ticking),
        Activity(0, 1, 1, waits=1, woken=0, wakes=0, blocked=0.0),
        Activity(1, 1, 1, waits=50, woken=0, wakes=49, blocked=1.0),
        sample(1, ticking, sleeps=60),
    ).lanes
    assert phases(lane) == [(0, "moving")]


def test_a_long_history_stays_small_and_keeps_its_long_waits():
    sleeps, events = 0, []
    for second in range(20_000):
        sleeps += second % 2 and not 5000 < second < 6000
        events.append(sample(second, ASLEEP, sleeps=sleeps))
    (lane,) = build(*events).lanes
    assert len(lane.phases) <= building.MAX_PHASES
    assert [lane.phase_at(at).state for at in (5001, 5500, 5999)] == ["waiting"] * 3


def test_ended_threads_make_room_for_living_ones():
    events = [sample(0, ASLEEP)]
    for tid in range(2, 2 + 2 * building.MAX_LANES):
        events += [Spawned(tid, 1, tid, 1, 1), Exited(tid + 0.5, 1, tid)]
    timeline = build(*events)
    assert (len(timeline.lanes), timeline.omitted) == (building.MAX_LANES, building.MAX_LANES + 1)
    assert timeline.lanes[0].ended is None and timeline.lanes[-1].ended == timeline.end


def test_a_process_moves_while_any_of_its_threads_does():
    def lane(*phases, ended=None):
        return Lane("", "", 1, 1, "", "", 0, tuple(Phase(*each) for each in phases), ended)

    threads = [lane((0, "moving"), (2, "waiting")), lane((0, "waiting"), (5, "moving"), ended=6)]
    merged = process_lane(threads)
    assert phases(merged) == [(0, "moving"), (2, "waiting"), (5, "moving"), (6, "waiting")]


def test_live_sends_only_the_lanes_that_changed():
    builder = building.TimelineBuilder()
    lanes = builder.recorder("node1", 0.0, 0.0)
    sent = received = Timeline(0, 0)
    for second, whole in enumerate([True, True, False]):
        lanes.add(sample(second, ASLEEP))
        changes = TimelineChanges.between(sent, sent := builder.timeline())
        received = changes.applied_to(received)
        assert received == sent and isinstance(changes.lanes[0], Lane) == whole
