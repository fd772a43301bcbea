"""Whatever is written is read back, for every type of event that there is."""

import tempfile
from pathlib import Path

import msgspec.inspect as types
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from futextrace.model.catalog import EVENT_TYPES
from futextrace.model.events import BlindSpot, ProcessSample, RunningStack
from futextrace.model.state import Frame, ThreadSample, Wait
from futextrace.trace import format
from futextrace.trace.memory import MemoryWriter
from futextrace.trace.reader import open_trace
from futextrace.trace.writer import TraceWriter
from tests.support.snapshots import started
from tests.trace.files import note, write_trace

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
times = st.floats(100, 1000)


def values(kind):
    """A strategy for a type of the model, so that new fields and events are covered unasked."""
    match kind:
        case types.StructType():
            return st.builds(kind.cls, **{field.name: values(field.type) for field in kind.fields})
        case types.UnionType():
            return st.one_of(*map(values, kind.types))
        case types.VarTupleType():
            return st.lists(values(kind.item_type), max_size=2).map(tuple)
        case types.TupleType():
            return st.tuples(*map(values, kind.item_types))
        case types.DictType():
            return st.dictionaries(values(kind.key_type), values(kind.value_type), max_size=2)
        case types.LiteralType():
            return st.sampled_from(kind.values)
    return {
        types.IntType: st.integers(-(1 << 63), (1 << 64) - 1),
        types.FloatType: st.floats(-format.MAX_NUMBER, format.MAX_NUMBER),
        types.StrType: st.text(st.characters(codec="utf-8"), max_size=8),
        types.BoolType: st.booleans(),
        types.NoneType: st.none(),
    }[type(kind)]


def events_of(*kinds):
    any_kind = st.one_of(*(values(types.type_info(kind)) for kind in kinds))
    return st.builds(lambda event, t: replace(event, t=t), any_kind, times)


@pytest.mark.parametrize("kind", EVENT_TYPES, ids=lambda kind: kind.__name__)
@settings(seeded, max_examples=15)
@given(data=st.data())
def test_each_type_of_event(kind, data):
    written = [started(), data.draw(events_of(kind))]
    writer = MemoryWriter()
    writer.write(written)
    recording = writer.recording()
    assert list(recording.events()) == written
    assert not recording.problems


@seeded
@given(st.lists(st.lists(events_of(*EVENT_TYPES), max_size=3), max_size=4))
def test_batches_through_a_file(batches):
    with tempfile.TemporaryDirectory() as folder:
        writer = TraceWriter(Path(folder, "job.ftx"))
        for batch in [[started()], *batches]:
            writer.write(batch)
            writer.flush()
        writer.close()
        written = [started(), *(event for batch in batches for event in batch)]
        for recording in writer.recording(), open_trace(writer.path):
            assert list(recording.events()) == written
            assert recording.end == max(event.t for event in written)
            assert not recording.problems


@seeded
@given(st.lists(st.tuples(st.floats(0, 2), st.booleans(), st.booleans()), max_size=30), times)
def test_a_seek_gives_what_reading_from_the_start_would(steps, moment):
    """Here the state is the whole history, so a keyframe holds every earlier event."""
    writer, written, now = MemoryWriter(), [started()], 100.0
    writer.write(written)
    for lateness, flushed, keyframe in steps:
        now += 30
        written.append(note(now - lateness * 30))  # the probes deliver some events late
        writer.write(written[-1:])
        if flushed:
            writer.flush()
        if keyframe:
            writer.write_keyframe(now, written)
    found = list(writer.recording().events_for(moment))
    assert found == [event for event in written if event.t <= moment]


def test_values_that_the_format_lacks_are_mended_not_lost(tmp_path):
    wait = Wait("sleep", "sleep", "k", "l", timeout=float("inf"), version=1 << 70)
    thread = ThreadSample(
        1, 1, "a\udc80", "S", float("nan"), 0, stack=(Frame("\udcff"),), wait=wait
    )
    events = [started(), ProcessSample(101.0, 1, (thread,)), note("nan"), note("inf")]
    _, sample = open_trace(write_trace(tmp_path / "job.ftx", events)).events()
    [read] = sample.threads
    assert (read.name, read.cpu, read.stack[0].function) == ("a\\udc80", 0.0, "\\udcff")
    assert (read.wait.timeout, read.wait.version) == (format.MAX_NUMBER, (1 << 64) - 1)


@pytest.mark.parametrize("wild", [1e20, 1e300, float("inf")])
def test_a_wild_float_is_bounded(wild):
    writer = MemoryWriter()
    writer.write([started(), ProcessSample(101.0, 1, (ThreadSample(1, 1, "a", "S", -wild, 0),))])
    assert list(writer.recording().events())[1].threads[0].cpu == -format.MAX_NUMBER


def test_a_very_deep_stack_keeps_both_ends(tmp_path):
    stack = tuple(Frame(f"f{depth}") for depth in range(5000))
    path = write_trace(tmp_path / "job.ftx", [started(), RunningStack(101.0, 1, 1, stack)])
    read = list(open_trace(path).events())[1].stack
    assert (len(read), read[0], read[-1]) == (format.MAX_FRAMES, stack[0], stack[-1])
    assert Frame("<3977 frames left out>") in read


def test_an_event_too_large_to_store_becomes_a_blind_spot():
    writer = MemoryWriter()
    huge = BlindSpot(102.0, "x" * format.MAX_RAW, pid=7)
    writer.write([started(), note(101), huge, note(103)])
    _, before, instead, after = writer.recording().events()
    assert (before, after, instead.pid) == (note(101), note(103), 7)
    assert "too large" in instead.text


def test_very_repetitive_events_stay_within_the_readers_limit(tmp_path):
    events = [started(), note(101, "x" * 5_000_000)]
    assert list(open_trace(write_trace(tmp_path / "job.ftx", events)).events()) == events


def test_equal_stacks_of_different_traces_share_memory(tmp_path):
    events = [started(), RunningStack(101.0, 1, 1, (Frame("step"),))]
    one, two = (list(open_trace(write_trace(tmp_path / n, events)).events()) for n in "ab")
    assert one[1].stack is two[1].stack
