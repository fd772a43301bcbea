import struct
import subprocess

import pytest

from futextrace.model.state import Owner
from futextrace.tracee.sock_diag import TCP_INFO
from futextrace.waits.libc import condvar, layouts
from tests.support import native
from tests.support.jobs import build
from tests.support.sampling import sample_until

HELD_BY_MAIN = {
    "plain": ("mutex", "mutex plain_lock"),
    "recursive": ("mutex", "mutex recursive_lock"),
    "checked": ("mutex", "mutex checked_lock"),
    "robust": ("mutex", "mutex robust_lock"),
    "inheriting": ("mutex", "mutex inheriting_lock"),
    "timed": ("mutex", "mutex timed_lock"),
    "woken": ("mutex", "mutex relocked"),
    "shared": ("mutex", "mutex 0x"),
    "reader": ("rwlock-read", "rwlock written"),
    "writer": ("rwlock-write", "rwlock written"),
    "printer": ("stdio-lock", "the lock of stderr"),
}
OWNERLESS = {
    "first_writer": ("rwlock-write", "rwlock being_read"),
    "second_writer": ("rwlock-write", "rwlock being_read"),
    "queued_reader": ("rwlock-read", "rwlock being_read"),
    "condition": ("condvar", "condition variable changed"),
    "timed_condition": ("condvar", "condition variable changed"),
    "semaphore": ("semaphore", "semaphore slots"),
    "timed_semaphore": ("semaphore", "semaphore 0x"),
    "barrier": ("barrier", "barrier meeting"),
    "lookalike": ("futex", "futex foreign"),
}
BEHIND_INITIALISER = {
    "joiner": ("thread-join", "the end of thread"),
    "once": ("once", "once flag set_up"),
}


def check_every_kind(job):
    expected = HELD_BY_MAIN | OWNERLESS | BEHIND_INITIALISER
    threads, _ = native.settled_waits(job.pid, len(expected) + 2)
    waits = {name: threads[name].wait for name in expected}
    seen = {name: (w.kind, w.label[: len(expected[name][1])]) for name, w in waits.items()}
    assert seen == expected
    assert {name: wait.owners for name, wait in waits.items()} == (
        dict.fromkeys(HELD_BY_MAIN, (Owner(job.pid, job.pid),))
        | dict.fromkeys(OWNERLESS, ())
        | dict.fromkeys(BEHIND_INITIALISER, (Owner(job.pid, threads["initialiser"].tid),))
    )
    for name, wait in waits.items():
        assert 500 < wait.timeout <= 1000 if name.startswith("timed") else wait.timeout is None
    assert waits["reader"].key == waits["writer"].key
    assert (
        len({waits[name].key for name in ("first_writer", "second_writer", "queued_reader")}) == 1
    )
    assert waits["condition"].key == waits["timed_condition"].key
    assert waits["condition"].version is not None
    assert waits["shared"].key.startswith("shared:")
    assert waits["first_writer"].facts["readers"] == 2
    assert (waits["barrier"].facts["arrived"], waits["barrier"].facts["needed"]) == (1, 3)


def test_every_kind(jobs):
    check_every_kind(native.start(jobs, "glibc_waits.c", "every_kind"))


def test_every_kind_with_a_stripped_libc(jobs):
    job = native.start(jobs, "glibc_waits.c", "every_kind", env=native.nameless_libc())
    check_every_kind(job)
    threads, _ = native.settled_waits(job.pid, 24)
    assert threads["joiner"].stack[0].function.startswith("0x")


def test_every_kind_when_linked_statically(jobs):
    check_every_kind(jobs.start(build("native/glibc_waits.c", "-static"), "every_kind"))


def test_a_stripped_static_program_still_shows_its_mutex_holder(jobs):
    job = jobs.start(build("native/foreign.c", "-static", "-s"), "join_while_locked")
    _, sample = native.settled_waits(job.pid, 2)
    assert sample.threads[1].wait.owners == (Owner(job.pid, job.pid),)


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["shared", "static"])
def test_musl_shows_a_join_and_its_callers_but_no_holder_of_a_plain_mutex(jobs, flags):
    job = jobs.start(build("native/foreign.c", *flags, compiler="musl-gcc"), "join_while_locked")
    _, sample = native.settled_waits(job.pid, 2)
    main, waiter = sample.threads
    assert (main.wait.kind, main.wait.owners) == ("thread-join", (Owner(job.pid, waiter.tid),))
    assert (waiter.wait.kind, waiter.wait.owners, waiter.wait.facts) == ("futex", (), {"unread": 1})
    assert [t.stack[1].function for t in sample.threads] == ["join_while_locked", "wants_lock"]


def test_stripped_static_musl_shows_a_join_and_leaves_a_plain_mutex_unread(jobs):
    flags = ("-static", "-s")
    job = jobs.start(build("native/foreign.c", *flags, compiler="musl-gcc"), "join_while_locked")
    _, sample = native.settled_waits(job.pid, 2)
    main, waiter = sample.threads
    assert (main.wait.kind, main.wait.owners) == ("thread-join", (Owner(job.pid, waiter.tid),))
    assert (waiter.wait.kind, waiter.wait.owners, waiter.wait.facts) == ("futex", (), {"unread": 1})


def test_a_condvars_version_changes_on_notifications_and_not_on_timeouts(jobs):
    job = native.start(jobs, "glibc_waits.c", "retried_condition")

    def version():
        sample = sample_until(
            job.pid, lambda s: all(t.wait and t.wait.kind == "condvar" for t in s.threads[1:])
        )
        return sample.threads[1].wait.version

    first = version()
    job.wait_for("timeout", job.output().count("timeout") + 3)
    assert version() == first is not None
    job.tell("")
    job.wait_for("timeout", job.output().count("timeout") + 3)
    assert version() not in (first, None)


def test_the_newer_condvar_layout_is_told_from_the_older():
    # One waiter, in the first group, of a variable that has been notified ten times.
    newer = struct.pack("QQIIII", 11 << 1, 9, 0, 0, 4, 1 << 3)
    assert condvar.version_if_valid(newer, layouts.NEW_CONDVAR, 0) is not None
    for before in (0, 1, 0x7FFF12345678):
        shifted = struct.pack("Q", before) + newer
        assert condvar.version_if_valid(shifted, layouts.OLD_CONDVAR, 0) is None


def test_corrupt_locks_name_no_owner(jobs):
    job = native.start(jobs, "glibc_waits.c", "corrupted")
    threads, _ = native.settled_waits(job.pid, 7)
    assert threads["plain"].wait.owners
    for count in range(1, 21):
        job.tell("")
        job.wait_for("corrupted", count)
        threads, _ = native.settled_waits(job.pid, 7)
        assert [name for name, thread in threads.items() if thread.wait.owners] == []


def test_a_shared_mutexs_owner_is_found_through_a_pid_namespace(jobs):
    program = build("native/hangs.c")
    job = jobs.start("unshare", "--pid", "--fork", program, "shared_mutex_and_wait")
    (holder,) = sample_until(job.pid, lambda s: s.threads[0].wait).threads[0].wait.owners
    (waiter,) = native.settled_waits(holder.pid, 1)[1].threads[0].wait.owners
    (thread,) = native.settled_waits(waiter.pid, 1)[1].threads
    assert thread.inner_tid == 2
    assert thread.wait.owners == (Owner(holder.pid, holder.pid),)


@pytest.mark.parametrize(
    ("scenario", "count", "kind", "facts"),
    [
        ("relocked", 1, "mutex", {"reentered": "recursion"}),
        ("relocked_by_handler", 1, "mutex", {"reentered": "signal handler"}),
        ("join_at_exit", 2, "thread-join", {"at_exit": 1}),
    ],
)
def test_facts_from_the_stack(jobs, scenario, count, kind, facts):
    job = native.start(jobs, "hangs.c", scenario, env=native.nameless_libc())
    wait = native.settled_waits(job.pid, count)[1].threads[0].wait
    assert (wait.kind, wait.facts) == (kind, facts)


@pytest.mark.parametrize(
    ("source", "scenario", "env", "kind"),
    [
        ("openmp.c", "idle_team", {}, "openmp-idle"),
        ("openmp.c", "idle_team", {"OMP_WAIT_POLICY": "active"}, "openmp-idle"),
        ("openmp.c", "idle_team", native.LLVM_OPENMP, "openmp-idle"),
        ("libraries.c", "blas_idle", {"OPENBLAS_NUM_THREADS": "2"}, "blas-pool"),
    ],
    ids=["gnu", "gnu-spinning", "llvm", "openblas"],
)
def test_a_librarys_idle_threads_wait_for_work(jobs, source, scenario, env, kind):
    job = native.start(jobs, source, scenario, env=env)
    sample = sample_until(job.pid, lambda s: all(thread.wait for thread in s.threads))
    assert {(t.wait.kind, t.wait.nature) for t in sample.threads[1:]} == {(kind, "work")}


def test_offsets_match_the_systems_headers():
    tables = {}
    for line in subprocess.check_output([build("native/layouts.c")], text=True).splitlines():
        table, name, offset = line.split()
        tables.setdefault(table, {})[name] = int(offset)
    assert tables["mutex"] == layouts.MUTEX
    assert tables["rwlock"] == layouts.RWLOCK
    assert tables["file"] == {"lock": layouts.FILE_LOCK}
    known = (layouts.OLD_CONDVAR, layouts.NEW_CONDVAR)
    assert any(tables["condvar"].items() <= layout.items() for layout in known)
    assert tables["tcp"] == {name: offset for name, (offset, _) in TCP_INFO.items()}
