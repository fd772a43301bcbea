"""Cut, damaged, foreign and hostile files."""

import os
import resource
import subprocess
import sys
import zlib

import pytest
import zstandard
from msgspec import Raw, msgpack
from msgspec.structs import astuple, replace

from futextrace.model.errors import TraceError
from futextrace.model.events import ProcessSample, RunningStack
from futextrace.model.state import Frame
from futextrace.trace import format
from futextrace.trace.chunks import pack_events, pack_payload
from futextrace.trace.reader import open_trace
from futextrace.trace.writer import TraceWriter
from tests.support.snapshots import started
from tests.trace.files import flip, note, with_chunks, write_trace

EVENTS = [started(), *map(note, range(101, 105))]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.ftx"


def read(path):
    recording = open_trace(path)
    return list(recording.events()), " ".join(recording.problems)


def records(*items, stacks=()):
    return pack_payload(msgpack.encode([list(stacks), list(items)]), 100.0, 200.0)


def test_cut_at_any_byte(path):
    whole = write_trace(path, EVENTS).read_bytes()
    ends = [chunk.position + chunk.size for chunk in open_trace(path).chunks]
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        if size < format.FILE_HEADER_SIZE:
            with pytest.raises(TraceError, match="empty" if size == 0 else "cut off"):
                open_trace(path)
            continue
        events, problems = read(path)
        assert "incomplete" in problems
        if complete := sum(end <= size for end in ends):
            assert events == EVENTS[:complete]
        else:
            assert "holds no events" in problems


def test_damage_at_any_byte_is_reported_and_costs_one_chunk(path):
    whole = write_trace(path, EVENTS).read_bytes()
    chunks = open_trace(path).chunks
    for position in range(len(format.MAGIC), len(whole)):
        path.write_bytes(whole)
        flip(path, position)
        events, problems = read(path)
        spared = [
            event
            for event, chunk in zip(EVENTS, chunks, strict=True)
            if not chunk.position <= position < chunk.position + chunk.size
        ]
        assert "damaged" in problems
        assert [event for event in events if event in EVENTS] == spared


def test_a_keyframe_supplies_a_lost_opening_record(path):
    writer = TraceWriter(path)
    writer.write(EVENTS)
    writer.write_keyframe(105.0, EVENTS[:2])
    writer.close()
    flip(path, format.FILE_HEADER_SIZE + format.CHUNK_HEADER_SIZE + 10)
    assert read(path)[0] == EVENTS


def test_a_seek_falls_back_from_a_keyframe_with_a_damaged_part(path):
    writer = TraceWriter(path)
    writer.write(EVENTS)
    writer.write_keyframe(105.0, [started(), *(note(101, f"{n}" * 700_000) for n in range(4))])
    writer.close()
    assert len(list(open_trace(path).events_for(105.0))[1].text) == 700_000
    last = open_trace(path).chunks[-1]
    assert last.part > 0
    flip(path, last.position + last.size - 1)
    assert list(open_trace(path).events_for(105.0)) == EVENTS


def test_what_a_later_release_adds_is_skipped_in_silence(path):
    chunk = records(
        {"type": "Invented", "t": 101.0, "anything": [{"at": "all"}]},
        {"type": "RunningStack", "t": 102.0, "pid": 1, "tid": 1, "stack": 0, "new": [1]},
        stacks=[[[*astuple(Frame("f")), "a new column"]]],
    )
    with_chunks(path, chunk, replace(chunk, kind=99))
    data = path.read_bytes()
    path.write_bytes(format.file_header(written_in=2) + data[format.FILE_HEADER_SIZE :])
    assert read(path) == ([started(), RunningStack(102.0, 1, 1, (Frame("f"),)), note(200)], "")


def test_a_newer_format_is_refused_by_name(path):
    path.write_bytes(format.file_header(written_in=7, oldest_reader=5))
    with pytest.raises(TraceError, match=r"format 7, written by futextrace \d.* Upgrade"):
        open_trace(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("#!/bin/sh\n"), "not a futextrace trace"),
        (lambda path: path.mkdir(), "is a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
    ],
)
def test_what_is_not_a_trace(path, make, message):
    make(path)
    with pytest.raises(TraceError, match=message) as refusal:
        open_trace(path)
    assert str(path) in refusal.value.cause and refusal.value.remedy


def bomb(claimed):
    stored = zstandard.compress(bytes(1 << 26)).ljust(claimed // format.MAX_EXPANSION + 1, b"\0")
    sizes = {"stored": len(stored), "raw": claimed, "checksum": zlib.crc32(stored)}
    return replace(records(), payload=stored, **sizes)


def unpadded():
    stored = zstandard.compress(bytes(1 << 20))
    sizes = {"stored": len(stored), "raw": 1 << 20, "checksum": zlib.crc32(stored)}
    return replace(records(), payload=stored, **sizes)


def spot(t):
    return {"type": "BlindSpot", "t": t, "text": "bad"}


HOSTILE = {
    "honest bomb": (lambda: bomb(1 << 26), "beyond the limits"),
    "lying bomb": (lambda: bomb(1000), "malformed or oversized"),
    "high expansion": (unpadded, "beyond the limits"),
    "many records": (lambda: records(*[0] * 8_000_000), "malformed or oversized"),
    "many frames": (lambda: records(stacks=[[[""]] * 4_000_000]), "malformed or oversized"),
    "deep nesting": (lambda: records(Raw(b"\x91" * 1_000_000 + b"\0")), "malformed or oversized"),
    "false length": (lambda: records(Raw(b"\xdd\xff\xff\xff\xff")), "malformed or oversized"),
    "NaN in a header": (lambda: replace(records(), last=float("nan")), "beyond the limits"),
    "NaN time": (lambda: records(spot(float("nan"))), "invalid records"),
    "infinite time": (lambda: records(spot(float("inf"))), "invalid records"),
    "time outside its chunk": (lambda: records(spot(1e9)), "invalid records"),
    "wrong type": (lambda: records(spot("soon")), "invalid records"),
    "bad UTF-8": (lambda: records({**spot(101.0), "text": Raw(b"\xa1\xff")}), "invalid records"),
    "missing stack": (
        lambda: records({"type": "RunningStack", "t": 101.0, "pid": 1, "tid": 1, "stack": 5}),
        "invalid records",
    ),
}

READ_IT = """import sys
from futextrace.trace.reader import open_trace
recording = open_trace(sys.argv[1])
print([event.t for event in recording.events()], recording.problems)
"""


def read_under_a_memory_cap(path, megabytes):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))

    command = [sys.executable, "-c", READ_IT, path]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_chunks_are_refused_under_a_memory_cap(path, name):
    make, problem = HOSTILE[name]
    result = read_under_a_memory_cap(with_chunks(path, make()), 60)
    assert result.stdout.startswith("[100.0, 200.0]"), result.stderr
    assert problem in result.stdout


def test_the_costliest_chunk_within_the_limits_fits_the_stated_memory(path):
    stacks = [[[str(n)], *[[""]] * 1023] for n in range(format.MAX_RAW // 2060)]
    chunk = records(stacks=stacks)
    assert chunk.within_limits
    result = read_under_a_memory_cap(with_chunks(path, chunk), 768)
    assert result.stdout == "[100.0, 200.0] []\n", result.stderr


@pytest.mark.parametrize("filler", [b"", format.CHUNK_MARK * 1_000_000], ids=["zeros", "marks"])
def test_the_search_for_the_next_chunk_gives_up(path, filler):
    data = write_trace(path, EVENTS).read_bytes()
    path.write_bytes(data[: -format.CHUNK_HEADER_SIZE] + filler)
    os.truncate(path, 1 << 40)
    events, problems = read(path)
    assert events == EVENTS and "incomplete" in problems


def test_the_list_of_problems_is_bounded(path):
    [sound] = pack_events([ProcessSample(101.0, 1, ())])
    recording = open_trace(with_chunks(path, *[replace(sound, checksum=0)] * 500))
    assert len(list(recording.events())) == 2
    assert len(recording.problems) == 21 and "more damage" in recording.problems[-1]
