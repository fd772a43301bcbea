"""Inlined calls, static programs, Fortran and the names of locks, as a sample has them."""

from pathlib import Path

import pytest

from futextrace.model.plumbing import is_plumbing, own_frame
from futextrace.model.state import Owner
from futextrace.tracee.symbols import Symbols
from tests.support.jobs import PROGRAMS, build
from tests.support.sampling import sample_until
from tests.tracee.reading import blocked_frames, names, opened

SOURCE = PROGRAMS / "stacks" / "inlined.cpp"


def deadlocked(jobs, *flags):
    """The main thread and the other, each waiting for the mutex that the other holds."""
    job = jobs.start(build("stacks/inlined.cpp", *flags))

    def both_wait(sample):
        return all(thread.wait and thread.wait.kind == "mutex" for thread in sample.threads)

    main, other = sample_until(job.pid, both_wait).threads
    assert main.wait.owners == (Owner(job.pid, other.tid),)
    assert other.wait.owners == (Owner(job.pid, main.tid),)
    return main, other


@pytest.mark.parametrize("flags", [(), ("-flto",), ("-gdwarf-4", "-static")], ids=str)
def test_inlined_calls_are_frames_with_their_own_lines(jobs, flags):
    main, other = deadlocked(jobs, "-g", *flags)
    own = [frame for frame in main.stack if not is_plumbing(frame)]
    assert [(frame.function, frame.inlined) for frame in own] == [
        ("bank::deposit", True),
        ("bank::transfer", True),
        ("main", False),
    ]
    for frame in own:
        assert Path(frame.file) == SOURCE
        line = SOURCE.read_text().splitlines()[frame.line - 1]
        assert f"{frame.function.removeprefix('bank::')} waits here" in line
    assert "std::mutex::lock" in [frame.function for frame in main.stack]
    assert own_frame(other.stack) == own[0]


def test_a_lock_inside_a_global_is_named_by_its_members(jobs):
    assert [thread.wait.label for thread in deadlocked(jobs, "-g", "-DUNSEEN_BY_THE_CACHE")] == [
        "mutex bank::branch.accounts[1][2].lock",
        "mutex bank::branch.accounts[0][0].lock",
    ]


def test_without_its_type_a_lock_is_named_by_its_offset(jobs):
    main, other = (thread.wait.label.split("+") for thread in deadlocked(jobs))
    assert main[0] == "mutex bank::branch"
    assert other == ["mutex bank::branch", "0x10"]


def test_decoders_are_given_only_real_calls(jobs):
    stacks = []
    for flags in ((), ("-g",)):
        job = jobs.start(build("stacks/inlined.cpp", *flags))
        stacks.append(blocked_frames(job.pid, job.pid, "futex"))
    assert names(stacks[0]) == names(stacks[1])
    assert any(native.inlined for native in stacks[1])


def test_a_c_array_has_subscripts(jobs):
    job = jobs.start(build("stacks/shapes.c", "-g", "-DUNSEEN_BY_THE_CACHE"))
    lock, counters = (int(word, 16) for word in job.wait_for("ready").split())
    sample_until(job.pid, lambda sample: any(f.line for t in sample.threads for f in t.stack))
    symbols = opened(job.pid).part(Symbols)
    assert symbols.variable_at(counters + 8 * 7 + 4) == "hidden_counters[7]+0x4"
    assert symbols.variable_at(lock) == "accounts_lock"


@pytest.mark.parametrize("flags", [("-static",), ("-static-pie",), ("-static", "-s")], ids=str)
def test_glibc_is_told_from_the_rest_of_a_static_program(jobs, flags):
    dynamic = deadlocked(jobs)[1].stack
    static = deadlocked(jobs, *flags)[1].stack
    assert [frame.libc for frame in static] == [frame.module == "libc.so.6" for frame in dynamic]
    assert not any(frame.libc for frame in dynamic)
    assert all(is_plumbing(frame) for frame in static if frame.libc)


@pytest.mark.parametrize(
    ("flags", "program"), [(("-O0",), "MAIN__"), (("-O0", "-g"), "weather"), (("-g",), "weather")]
)
def test_fortran_names(jobs, tmp_path, flags, program):
    job = jobs.start(build("stacks/names.f90", f"-J{tmp_path}", *flags, compiler="gfortran"))

    def sleeps(sample):
        return any("sleep" in frame.function for frame in sample.threads[0].stack)

    stack = sample_until(job.pid, sleeps).threads[0].stack
    own = [frame.function for frame in stack if not is_plumbing(frame)]
    assert own[:3] == ["grid::exchange_halo", "time_step", program]
