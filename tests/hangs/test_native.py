import shutil
from pathlib import Path

import pytest

from tests.support import native
from tests.support.cli import why
from tests.support.jobs import build

BYSTANDERS = ["heartbeat"]


def kinds_of(finding):
    return {edge["resource"]["kind"] for edge in finding["edges"]}


def test_two_mutexes_beside_heartbeats(jobs):
    report = why(native.start(jobs, "cxx_hangs.cpp", "two_mutexes"))
    finding = report.expect("deadlock", "transfer", "audit", bystanders=BYSTANDERS)
    assert finding["confidence"] == "proven"
    labels = {edge["resource"]["label"] for edge in finding["edges"]}
    assert labels >= {"mutex accounts_lock", "mutex audit_lock"}
    assert len(report["findings"]) == 1


# Source, scenario, a kind of wait that must be on an edge, and the culprits' functions.
DEADLOCKS = [
    ("hangs.c", "relocked", "mutex", ["update_cache"]),
    ("hangs.c", "relocked_by_handler", "mutex", ["on_signal"]),
    ("hangs.c", "malloc_in_handler", "libc-lock", ["allocate_in_handler"]),
    ("hangs.c", "shared_mutex_and_wait", "mutex", ["reap_while_locked", "take_shared"]),
    ("hangs.c", "rwlock_and_mutex", "rwlock-read", ["rebuild_table", "look_up"]),
    ("hangs.c", "stdio_and_mutex", "stdio-lock", ["print_report", "log_line"]),
    ("hangs.c", "once_and_mutex", "once", ["load_configuration", "once_and_mutex"]),
    ("hangs.c", "join_at_exit", "thread-join", ["stop_flusher", "flush_cache"]),
    ("hangs.c", "crossed_file_locks", "file-lock", ["lock_files"]),
    ("hangs.c", "wait_before_read", "pipe-write", ["write_output", "reap_while_locked"]),
    ("hangs.c", "short_write", "socket-read", ["call_server", "receive_frame"]),
    ("cxx_hangs.cpp", "static_and_mutex", "static-guard", ["load_registry", "second_user"]),
    ("openmp.c", "member_needs_masters_lock", "openmp-team", ["store_result"]),
]
ABANDONED = [
    ("hangs.c", "holder_exited", "mutex", ["update_cache"]),
    ("hangs.c", "holder_cancelled", "mutex", ["update_cache"]),
    ("hangs.c", "shared_holder_killed", "mutex", ["take_shared"]),
    ("hangs.c", "shared_reader_killed", "rwlock-write", ["write_table"]),
    ("hangs.c", "allocator_over_fork", "mutex", ["child_allocates"]),
    ("hangs.c", "exit_lock_over_fork", "libc-lock", ["child_exits"]),
    ("hangs.c", "leaked_write_end", "pipe-read", ["long_lived_helper"]),
    ("hangs.c", "barrier_member_left", "barrier", ["run_step"]),
    ("cxx_hangs.cpp", "promise_left_unset", "std-future", ["await_answer"]),
    ("openmp.c", "team_over_fork", "openmp-team", ["parallel_sum"]),
    ("libraries.c", "blas_over_fork", "blas-pool", ["multiply"]),
    ("libraries.c", "zmq_unsent", "zmq-linger", ["shut_down_messaging"]),
    ("libraries.c", "zmq_unclosed", "zmq-linger", ["shut_down_messaging"]),
]
BLOCKED_HOLDERS = [
    ("hangs.c", "shared_holder_stopped", "mutex", ["shared_holder_stopped"]),
    ("hangs.c", "spinlock_holder_stopped", "spinlock", ["stopped_while_holding"]),
    ("hangs.c", "holder_asleep", "mutex", ["refresh_cache"]),
]
CASES = [
    pytest.param(kind, *case, id=case[1])
    for kind, cases in (
        ("deadlock", DEADLOCKS),
        ("abandoned-wait", ABANDONED),
        ("blocked-holder", BLOCKED_HOLDERS),
    )
    for case in cases
]


@pytest.mark.parametrize(("kind", "source", "scenario", "wait", "culprits"), CASES)
def test_hang(jobs, kind, source, scenario, wait, culprits):
    report = why(native.start(jobs, source, scenario, env=native.nameless_libc()))
    assert wait in kinds_of(report.expect(kind, *culprits, bystanders=BYSTANDERS))


@pytest.mark.parametrize(
    ("source", "scenario", "wait"),
    [
        ("hangs.c", "rwlock_upgrade", "rwlock-write"),
        ("hangs.c", "spinlock_holder_exited", "spinlock"),
        ("openmp.c", "critical_and_barrier", "openmp-lock"),
    ],
)
def test_a_lock_with_no_recorded_holder_is_resolved_by_elimination(jobs, source, scenario, wait):
    report = why(native.start(jobs, source, scenario))
    assert report["verdict"] == "hung"
    edges = {edge["resource"]["kind"]: edge["evidence"] for edge in report.first["edges"]}
    assert edges[wait] == "elimination"


def test_an_llvm_openmp_team(jobs):
    job = native.start(jobs, "openmp.c", "member_needs_masters_lock", env=native.LLVM_OPENMP)
    assert "openmp-team" in kinds_of(why(job).expect("deadlock", "store_result"))


def test_a_destructor_under_dlclose_joins_a_thread_that_needs_the_loader(jobs):
    plugin = build("native/plugin.c", "-shared", "-fPIC", name="libplugin.so")
    report = why(native.start(jobs, "hangs.c", "join_under_dlclose", plugin))
    finding = report.expect("deadlock", "stop_plugin", "plugin_worker")
    assert kinds_of(finding) == {"loader-lock", "thread-join"}


def test_a_launcher_stopped_by_sigttin(jobs):
    report = why(native.start(jobs, "hangs.c", "launcher_in_background"))
    assert "SIGTTIN" in report.expect("blocked-holder", "forward_input")["summary"]


def test_a_job_that_is_only_slow_is_busy_in_its_accessor(jobs):
    report = why(native.start(jobs, "cxx_hangs.cpp", "only_slow"))
    finding = report.expect("busy", "sum_entries", verdict="busy", bystanders=["serve_requests"])
    assert finding["hot_functions"][0]["function"] == "Matrix::get"


def test_a_runtime_with_two_libpythons_will_not_exit(jobs):
    environments = max(Path("/usr/lib").glob("*/libpython3.*.so.1.0"))
    runtimes = Path(shutil.copy(environments, jobs.folder))
    arguments = ("will_not_exit", runtimes, environments)
    job = native.start(jobs, "embedding.c", *arguments, env={"PYTHONHOME": "/usr"})
    report = why(job)
    assert report["verdict"] == "hung"
    assert {"shut_down_runtime", "run_tasks"} <= report.functions()
    assert "gil" in kinds_of(report.first)
    (note,) = [note for note in report["notes"] if note["kind"] == "runtime-mismatch"]
    assert str(runtimes) in note["summary"] and str(environments.resolve()) in note["summary"]
