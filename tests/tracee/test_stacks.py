import re
import subprocess

import pytest

from futextrace.model.state import SIGNAL_FRAME
from futextrace.tracee import procfs, sandbox
from futextrace.tracee.stacks import NativeStacks, libdw_problem
from futextrace.tracee.unwind import MAX_FRAMES
from tests.support.jobs import PROGRAMS, build, wait_until
from tests.tracee.reading import blocked_frames, names, opened, thread_named

BUILDS = {
    "optimised": (),
    "frame-pointers": ("-fno-omit-frame-pointer",),
    "hardened": ("-fno-omit-frame-pointer", "-fstack-clash-protection", "-fno-plt"),
    "unoptimised": ("-O0", "-fno-omit-frame-pointer"),
    "fixed-address": ("-no-pie",),
    "static": ("-static",),
}
# Thread: its system calls, and the program's own functions on its stack.
SHAPES = {
    "lock": (["futex"], ["take_lock", "lock_thread"]),
    "events": (["epoll_wait", "epoll_pwait"], ["wait_for_events", "events_thread"]),
    "array": (["recvfrom"], ["receive_into_array", "array_thread"]),
    "aligned": (["recvfrom"], ["receive_aligned", "aligned_thread"]),
    "handler": (["pause", "ppoll"], ["on_signal", SIGNAL_FRAME, "interrupted", "handler_thread"]),
}
OURS = {"litter", *(name for _, functions in SHAPES.values() for name in functions)}


def shape(job, name):
    return blocked_frames(job.pid, thread_named(job.pid, name), *SHAPES[name][0])


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_blocked_threads_unwind_fully_without_a_stop(jobs, flags):
    job = jobs.start(build("stacks/shapes.c", *flags))
    for name, (_, expected) in SHAPES.items():
        frames = shape(job, name)
        assert [function for function in names(frames) if function in OURS] == expected
        assert names(frames)[-3] == expected[-1]  # below it are start_thread and clone
        if name != "handler":
            pointers = [native.sp for native in frames]
            assert pointers == sorted(pointers)


def test_aliases_get_the_name_that_programs_call(jobs):
    job = jobs.start(build("stacks/shapes.c"))
    assert "pthread_mutex_lock" in names(shape(job, "lock"))
    assert "recv" in names(shape(job, "array"))


def test_a_stripped_program_has_the_same_frames_named_by_offset(jobs, tmp_path):
    program = build("stacks/shapes.c", "-fno-omit-frame-pointer")
    subprocess.run(["strip", program, "-o", tmp_path / "shapes"], check=True)
    whole, stripped = jobs.start(program), jobs.start(tmp_path / "shapes")
    for name, (_, expected) in SHAPES.items():
        own = [f.frame.function for f in shape(stripped, name) if f.frame.module == "shapes"]
        assert all(re.fullmatch("0x[0-9a-f]+", function) for function in own)
        found = subprocess.check_output(["addr2line", "-fe", program, own[-1]], text=True)
        assert found.split()[0] == expected[-1]
        assert len(shape(stripped, name)) == len(shape(whole, name))


def test_return_addresses_agree_with_eu_stack(jobs):
    job = jobs.start(build("stacks/shapes.c", "-fno-omit-frame-pointer"))
    ours = {thread_named(job.pid, name): shape(job, name) for name in SHAPES}
    peer = subprocess.run(["eu-stack", "-qp", str(job.pid)], capture_output=True, text=True)
    theirs = dict(re.findall(r"TID (\d+):\n((?:#.*\n)+)", peer.stdout))
    for tid, frames in ours.items():
        addresses = [int(text, 16) for text in re.findall(r"0x\w+", theirs[str(tid)])]
        assert [native.pc for native in frames][1:] == addresses[1:]


def test_a_very_deep_stack_is_cut(jobs):
    job = jobs.start(build("stacks/shapes.c"))
    frames = blocked_frames(job.pid, thread_named(job.pid, "deep"), "pause", "ppoll")
    assert len(frames) == MAX_FRAMES
    assert names(frames)[-1] == "recurse"


def test_an_inlined_call_has_the_line_of_the_function_that_is_named(jobs):
    job = jobs.start(build("stacks/shapes.c", "-g"))
    (frame,) = [f.frame for f in shape(job, "lock") if f.frame.function == "take_lock"]
    source = PROGRAMS / "stacks" / "shapes.c"
    assert frame.file == str(source)
    assert "the line that is reported" in source.read_text().splitlines()[frame.line - 1]


def test_a_running_thread_unwinds_from_anywhere_including_the_vdso(jobs):
    job = jobs.start(build("stacks/shapes.c"), "spin")
    tid = thread_named(job.pid, "clock")
    stacks = opened(job.pid).part(NativeStacks)
    assert stacks.read(tid, None, may_stop=False) == ()
    wait_until(lambda: "spin_on_clock" in names(stacks.read(tid, None, True)), "the loop")

    def own_sleeps():
        return procfs.read_status(job.pid, tid).sleeps - stacks.sleeps_caused(tid)

    before, samples = own_sleeps(), []

    def enough():
        samples.extend(filter(None, (stacks.read(tid, None, True) for _ in range(10))))
        return len(samples) >= 100 and any(s[0].frame.module == "[vdso]" for s in samples)

    wait_until(enough, "samples in the vdso")
    assert {tuple(names(frames)[-4:-2]) for frames in samples} == {
        ("spin_on_clock", "clock_thread")
    }
    assert own_sleeps() == before


def test_cpp_names_have_no_parameters_or_return_type(jobs):
    job = jobs.start(build("stacks/names.cpp"))
    functions = names(blocked_frames(job.pid, job.pid, "pause", "ppoll"))
    assert functions[1:4] == [
        "(anonymous namespace)::Sleeper::operator()",
        "bank::Ledger<long>::apply<(anonymous namespace)::Sleeper>",
        "main",
    ]


def test_a_process_that_has_gone_has_no_stack(jobs):
    job = jobs.start(build("stacks/shapes.c"))
    stacks = opened(job.pid).part(NativeStacks)
    jobs.end_all()
    assert stacks.read(job.pid, None, may_stop=True) == ()


def test_the_libdw_in_pystack_s_wheel_gives_the_same_stacks(jobs, monkeypatch):
    assert libdw_problem() is None
    bundled = sandbox._bundled_libdw()
    if not bundled:
        pytest.skip("pystack's wheel is not installed")
    job = jobs.start(build("stacks/shapes.c", "-DUNSEEN_BY_THE_CACHE"))
    monkeypatch.setattr(sandbox, "libdw_path", lambda: bundled[0])
    sandbox._worker.stop()
    try:
        assert names(shape(job, "lock"))[-4:-2] == ["take_lock", "lock_thread"]
    finally:
        sandbox._worker.stop()
