import os
import resource
import shutil

import pytest
from msgspec.structs import replace

from futextrace.model.events import ProcessSample
from futextrace.model.state import Socket
from futextrace.trace.merge import open_traces
from tests.support.snapshots import started
from tests.trace.files import note, write_trace

WALL = 1.7e9


def host(folder, name, *, boot=100.0, begins=0.0, lasts=60.0, ahead=0.0, sockets=()):
    """A trace that truly begins `begins` seconds into the job, on a clock that is `ahead`."""
    start = started(boot + begins, name, WALL + begins + ahead)
    sample = ProcessSample(start.t + lasts, 1, (), sockets=sockets)
    return write_trace(folder / f"{name}-{begins}.ftx", [start, sample])


def starts(*paths):
    return pytest.approx([each.begin + each.offset for each in open_traces(paths)], abs=1e-3)


def test_wall_clocks_line_up_different_boots(tmp_path):
    paths = host(tmp_path, "a", begins=0.5), host(tmp_path, "b", boot=9000.0)
    assert starts(*paths) == [0.5, 0]
    assert not any(recording.problems for recording in open_traces(paths))


def test_one_boot_shares_a_clock_even_if_the_wall_clock_was_set(tmp_path):
    assert starts(host(tmp_path, "a"), host(tmp_path, "a", begins=30.0, ahead=500.0)) == [0, 30]


@pytest.mark.parametrize("ahead", [30.0, -30.0, -WALL + 1000])
def test_skew_is_corrected_where_starts_and_ends_show_it(tmp_path, ahead):
    paths = host(tmp_path, "a"), host(tmp_path, "b", ahead=ahead), host(tmp_path, "c")
    assert starts(*paths) == [0, 0, 0]
    one, [problem], three = (recording.problems for recording in open_traces(paths))
    assert not one and not three
    assert f"{abs(ahead):.1f} s {'ahead of' if ahead > 0 else 'behind'}" in problem


def test_a_late_start_or_an_early_end_is_not_skew(tmp_path):
    late, early = host(tmp_path, "b", begins=30.0, lasts=30.0), host(tmp_path, "c", lasts=20.0)
    assert starts(host(tmp_path, "a"), late, early) == [0, 30, 0]


def connection(sender_ago, receiver_ago, read=500):
    ends = "10.0.0.1:5000", "10.0.0.2:6000"
    sender = Socket(1, "tcp", "established", *ends, written=500, since_sent=sender_ago)
    receiver = Socket(2, "tcp", "established", *ends[::-1], read=read, since_received=receiver_ago)
    return (sender,), (receiver,)


def test_socket_counters_show_a_skew_that_starts_and_ends_cannot(tmp_path):
    near, far = connection(50.0, 20.0)  # the last byte crossed 10 s into the job
    one = host(tmp_path, "a", sockets=near)
    assert starts(one, host(tmp_path, "b", begins=5.0, lasts=25.0, ahead=30.0, sockets=far)) == [
        0,
        5,
    ]


def test_socket_counters_show_that_recordings_really_were_made_in_turn(tmp_path):
    near, far = connection(100.0, 130.0)
    one, two = host(tmp_path, "a", sockets=near), host(tmp_path, "b", begins=30.0, sockets=far)
    assert starts(one, two) == [0, 30]


def test_counters_that_differ_are_no_evidence(tmp_path):
    near, far = connection(50.0, 1.0, read=400)
    one = host(tmp_path, "a", sockets=near)
    assert starts(one, host(tmp_path, "b", lasts=25.0, sockets=far)) == [0, 0]


def test_the_same_trace_counts_once(tmp_path):
    path = write_trace(tmp_path / "job.ftx", [started(), note(101), note(102)])
    early_copy = tmp_path / "early.ftx"
    early_copy.write_bytes(path.read_bytes()[:-50])
    [recording] = open_traces([early_copy, path, path, shutil.copy(path, tmp_path / "copy.ftx")])
    assert recording.end == 102


def test_more_traces_than_descriptors_can_be_read_together(tmp_path):
    events = [[replace(started(), host=f"n{number}"), note(101)] for number in range(300)]
    paths = [write_trace(tmp_path / f"{n}.ftx", each) for n, each in enumerate(events)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(os.listdir("/proc/self/fd"))  # earlier tests of this process may have left many
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 100, limits[1]))
    try:
        in_step = list(zip(*(each.events() for each in open_traces(paths)), strict=True))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert in_step == list(zip(*events, strict=True))
