"""`why --core` on whole, cut and damaged cores, and with binaries that have changed."""

import gzip
import os
import resource
import shutil
import signal
import struct
import sys

import psutil
import pytest

from tests.fuzz import cores as fuzz
from tests.support import native
from tests.support.cli import Report, futextrace, report
from tests.support.cores import gcore, kernel_core
from tests.support.jobs import PROGRAMS, Jobs, build
from tests.support.sampling import sample_until

pytestmark = pytest.mark.live


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def run(core, *flags):
    result = futextrace("why", "--core", core, *flags, preexec_fn=capped)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def why(core, *flags):
    return Report.of(run(core, "--json", *flags))


def unseen(found):
    return " ".join(found["blind_spots"])


def deadlock(jobs, program=None, **options):
    job = jobs.start(program or build("native/foreign.c"), "join_while_locked", **options)
    native.settled_waits(job.pid, 2)
    return job


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("core"))
    try:
        path = gcore(deadlock(jobs).pid, jobs.folder)
    finally:
        jobs.end_all()
    yield path
    path.unlink()


def test_a_core_and_its_trace_give_the_deadlock(core, tmp_path):
    found = why(core, "-o", tmp_path / "core.ftx")
    first = found.expect("deadlock", "wants_lock", "join_while_locked")
    assert (first["confidence"], found["backend"], found["deaths"]) == ("proven", "core", [])
    assert "open files" in unseen(found)
    assert report(tmp_path / "core.ftx")["findings"] == found["findings"]


def test_a_wait_under_faulthandler_and_the_signal_that_ended_it(jobs):
    script = PROGRAMS / "python/hangs.py"
    job = jobs.start(sys.executable, "-X", "faulthandler", script, "lock_order")
    kinds = ["thread-join", "py-lock", "py-lock"]
    sample_until(job.pid, lambda s: [t.wait and t.wait.kind for t in s.threads] == kinds)
    found = why(kernel_core(job, jobs.folder))
    found.expect("deadlock", "transfer", "audit")
    assert "both" in found.functions("victim")  # the main thread, which took the signal
    assert [death["signal"] for death in found["deaths"]] == [signal.SIGABRT]


def test_a_cut_core_gives_what_is_left(jobs):
    core = kernel_core(deadlock(jobs), jobs.folder)
    size = core.stat().st_size
    os.truncate(core, size - 100)
    found = why(core)
    found.expect("deadlock", "wants_lock")
    assert "cut short" in unseen(found)
    os.truncate(core, size // 2)  # the stacks and the C library's first page are in the rest
    found = why(core)
    assert found["verdict"] in ("hung", "unknown")
    assert "libc.so.6 cannot be checked" in unseen(found)


def test_several_cores_are_ranks_and_inner_tids_are_found(jobs):
    """The second is in a pid namespace of its own, as in a container, and gdb is outside it."""
    first = deadlock(jobs, env={"RANK": "0", "WORLD_SIZE": "2"})
    command = ("unshare", "--pid", "--fork", build("native/foreign.c"), "join_while_locked")
    outer = jobs.start(*command, env={"RANK": "1", "WORLD_SIZE": "2"})
    (second,) = psutil.Process(outer.pid).children()
    native.settled_waits(second.pid, 2)
    found = why(gcore(first.pid, jobs.folder), "--core", gcore(second.pid, jobs.folder))
    assert {(each["kind"], each["confidence"]) for each in found["findings"]} == {
        ("deadlock", "proven")
    }
    assert {t["rank"] for each in found["findings"] for t in each["threads"]} == {0, 1}


def test_a_binary_that_is_missing_or_rebuilt_is_named_and_not_used(jobs):
    original = build("native/foreign.c")
    program = shutil.copy(original, jobs.folder)
    core = gcore(deadlock(jobs, program).pid, jobs.folder)
    os.unlink(program)
    assert f"{program} is missing" in unseen(why(core))
    shutil.copy(build("native/foreign.c", "-O1"), program)
    found = why(core, "--exe", program)
    assert f"{program} is not the build" in unseen(found)
    assert "--exe was not used" in unseen(found)
    assert "wants_lock" not in found.functions()
    found = why(core, "--exe", original)
    found.expect("deadlock", "wants_lock")
    assert program not in unseen(found)


def test_a_holder_in_another_process_is_not_taken_for_dead(jobs):
    job = native.start(jobs, "hangs.c", "shared_mutex_and_wait")
    (child,) = psutil.Process(job.pid).children()
    sample_until(child.pid, lambda s: any(t.wait and t.wait.owners for t in s.threads))
    found = why(gcore(child.pid, jobs.folder))
    assert (found["verdict"], found.first["confidence"]) == ("stalled", "possible")
    assert "one-look" in [each["name"] for each in found.first["assumptions"]]


def patched(offset, layout, value):
    size = struct.calcsize(layout)
    return lambda data: data[:offset] + struct.pack(layout, value) + data[offset + size :]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"Segmentation fault\n", "not a core file"),
        (lambda data: gzip.compress(data[:4096]), "gzip -d"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:300], "cut short"),
        (patched(4, "B", 1), "32-bit"),
        (patched(16, "H", 3), "--exe"),
        (patched(18, "H", 21), "ELF machine 21"),
        (patched(54, "H", 7), "damaged"),
        (patched(56, "H", 0), "damaged"),
    ],
)
def test_what_is_no_core_is_refused(core, tmp_path, change, words):
    path = tmp_path / "core"
    with core.open("rb") as file:
        path.write_bytes(change(file.read(1 << 16)))
    result = run(path)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_fifo_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "core")
    assert "not a regular file" in run(tmp_path / "core").stderr


def test_half_a_terabyte_of_notes_is_not_read(core, tmp_path):
    path = tmp_path / "core"
    with core.open("rb") as file:
        header = patched(56, "H", 1)(file.read(64))
    notes = struct.pack("<II6Q", 4, 0, 120, 0, 0, 1 << 39, 0, 4)
    path.write_bytes(header + notes + struct.pack("<III8s", 5, 0xFFFFFFF0, 0x46494C45, b"CORE"))
    os.truncate(path, 1 << 40)
    try:
        assert "damaged" in run(path).stderr
    finally:
        path.unlink()


@pytest.mark.parametrize("flags", [("-p", "1"), ("--hang-after", "5")])
def test_flags_for_live_jobs_are_refused(flags):
    assert run("core", *flags).returncode == 2


def test_seeded_damage(core, tmp_path):
    path = shutil.copy(core, tmp_path)
    places, outcomes = fuzz.places_read(path), set()
    for seed in range(60):
        with fuzz.damaged(path, places, seed):
            outcomes.add(fuzz.exercise(path))
    assert {"hung", "refused"} <= outcomes
