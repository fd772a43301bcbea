"""`why` on Python jobs that hang."""

import pytest

from tests.support.cli import why
from tests.support.pythons import start

DEADLOCK, ABANDONED = "deadlock", "abandoned-wait"
# The program's function -> the finding's kind, and the culprits' functions.
HANGS = {
    "lock_order": (DEADLOCK, "transfer", "audit"),
    "lock_order_by_hand": (DEADLOCK, "transfer", "audit"),
    "logging_module_lock": (DEADLOCK, "emit", "reconfigure"),
    "logging_str": (DEADLOCK, "__str__", "refresh"),
    "signal_handler": (DEADLOCK, "on_signal"),
    "future_on_its_loop": (DEADLOCK, "handle"),
    "executor_starved": (DEADLOCK, "outer"),
    "import_joins_importer": (DEADLOCK, "load_helpers"),
    "gil_socket": (DEADLOCK, "request", "reply"),
    "gil_stderr": (DEADLOCK, "native_warning", "drain"),
    "feeder_joined": (DEADLOCK, "_feed"),
    "unread_output": (DEADLOCK, "convert"),
    "gil_holder_exited": (ABANDONED, "tick"),
    "non_daemon_thread": (ABANDONED, "consume"),
    "writer_died": (ABANDONED, "produce"),
    "writer_died_under_a_ticking_main": (ABANDONED, "produce"),
    "pool_worker_killed": (ABANDONED, "collect"),
    "executor_worker_killed": (ABANDONED, "_recv"),
    "lock_holder_killed": (ABANDONED, "update"),
    "feeder_without_consumers": (ABANDONED, "_feed"),
    "lock_over_fork": (ABANDONED, "in_child"),
    "executor_over_fork": (ABANDONED, "in_child"),
    "lock_at_shutdown": (ABANDONED, "__del__"),
    "atexit_waits_for_dead_thread": (ABANDONED, "flush"),
}
# Every hang runs on 3.11, and these on the oldest and the newest too; the rest are slow tests.
EVERYWHERE = (
    "logging_module_lock",
    "logging_str",
    "future_on_its_loop",
    "gil_stderr",
    "non_daemon_thread",
    "writer_died",
    "pool_worker_killed",
    "lock_holder_killed",
    "feeder_without_consumers",
)


def cases():
    for name in HANGS:
        yield "3.11", name
        for version in ("3.8", "3.14"):
            yield pytest.param(version, name, marks=() if name in EVERYWHERE else pytest.mark.slow)


@pytest.mark.parametrize(("version", "name"), list(cases()))
def test_hang(jobs, version, name):
    # On one version a heartbeat goes on meanwhile, and must neither hide the hang nor be blamed.
    beside = ("--heartbeat",) if version == "3.11" else ()
    job = start(jobs, version, "hangs.py", name, *beside)
    why(job).expect(*HANGS[name], bystanders=() if name.startswith("gil") else ["heartbeat"])


def test_a_killed_holder_among_spawned_processes(jobs):
    job = start(jobs, "3.14", "hangs.py", "lock_holder_killed", "spawn")
    why(job).expect(ABANDONED, "update", bystanders=["keep"])


def test_a_free_threaded_deadlock_has_no_gil_edges(jobs):
    job = start(jobs, "3.14t", "hangs.py", "lock_order", "--heartbeat")
    finding = why(job).expect(DEADLOCK, "transfer", "audit", bystanders=["heartbeat"])
    assert finding["confidence"] == "proven"
    assert {edge["resource"]["kind"] for edge in finding["edges"]} == {"py-lock", "thread-join"}


def test_a_grpc_server_that_calls_itself(jobs):
    job = start(jobs, None, "hangs.py", "grpc_calls_itself")
    why(job).expect(DEADLOCK, "lookup", bystanders=["_serve"])


def test_zmq_lingers_on_an_unsent_message(jobs):
    why(start(jobs, None, "hangs.py", "zmq_lingers")).expect(ABANDONED, "shut_down")
