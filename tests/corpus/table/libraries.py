"""Loaders, joblib, pytest-xdist, connection pools and polled locks."""

import sys
from dataclasses import replace

from tests.corpus.scenario import (
    ABANDONED,
    BLOCKED,
    DEADLOCK,
    NOT_HUNG,
    QUIET,
    Answer,
    Scenario,
    healthy,
    hung,
)
from tests.corpus.table.cases import INSTALLED
from tests.support import pythons
from tests.support.jobs import wait_until

LIMIT = 4  # --hang-after
HOLDS = {"involved": ["rebuild_index", "update_index"], "says": [r"index\.(lock|db)\b(?!-)"]}
ONE_TASK = hung(DEADLOCK, "convert", "_collect", advice="Release the lock")
# By the function of tests/programs/python/libraries.py.
HANGS = {
    "loader_forks_under_a_lock": hung(
        ABANDONED, "read_cached", victims=["train"], advice="spawn", says=["batch 5"]
    ),
    "loader_drops_a_batch": hung(ABANDONED, "train", advice="pickled", says=["batch 5"]),
    "joblib_threads_need_the_callers_lock": hung(DEADLOCK, "summarize", "add_to_totals"),
    "pool_task_needs_the_callers_lock": ONE_TASK,
    "executor_task_needs_the_callers_lock": ONE_TASK,
    "simple_queue_joined_before_it_is_read": hung(
        DEADLOCK, "produce", "collect", advice="before joining"
    ),
    "httpx_leaks_responses": hung(ABANDONED, "peek", advice="close"),
    "parent_holds_a_retried_flock": hung(DEADLOCK, advice="Release", **HOLDS),
    "parent_holds_a_filelock": hung(DEADLOCK, advice="Release", **HOLDS),
    "parent_writes_to_a_wal": hung(DEADLOCK, advice="Commit", **HOLDS),
    "parent_writes_while_the_child_retries": hung(DEADLOCK, advice="Commit", **HOLDS),
    "parent_journals_while_the_child_retries": hung(DEADLOCK, advice="Commit", **HOLDS),
    "diskcache_opened_during_a_transaction": hung(
        DEADLOCK, advice="Commit", involved=HOLDS["involved"], says=[r"cache\.db"]
    ),
    "sqlalchemy_nests_connections": hung(
        ABANDONED, "audit", advice="before asking for another", says=["it has 2"]
    ),
    "parent_keeps_a_cursor_open": hung(DEADLOCK, advice="cursor", **HOLDS),
}
# Nothing shows that these will not end, so they are hung only under --hang-after.
STALE = Answer(
    ["stalled"], (ABANDONED, BLOCKED), ["load_extension"], advice="remove", says=[r"build\.lock"]
)
STALLS = {
    "joblib_worker_reads_a_fifo": Answer(["stalled"], [BLOCKED], ["read_part"], ["_in_parallel"]),
    "stale_baton": STALE,
    "stale_lock_file": STALE,
    "stale_lock_folder": STALE,
    "soft_filelock_is_never_released": STALE,
    "parent_writes_until_the_child_gives_up": Answer(["stalled"], [DEADLOCK], **HOLDS),
}
IDLE = (
    "redis_worker_idle",
    "loader_idle",
    "joblib_idle",
    "until_told_to_stop",
    "works_while_a_file_exists",
)
AT_WORK = ("simple_queue_read_slowly", "loader_at_work", "loader_sends_slowly", "joblib_at_work")
# One that loses every race for a lock or a connection does overrun a limit.
CONTENDED = (
    "httpx_shares_its_pool",
    "urllib3_shares_its_pool",
    "turns_at_a_retried_flock",
    "turns_at_a_filelock",
    "turns_at_a_database",
    "turns_at_a_retried_database",
    "sqlalchemy_has_one_to_spare",
    "threads_take_turns_at_a_filelock",
    "threads_take_turns_at_a_database",
    "thread_works_under_a_flock",
    "thread_works_under_a_transaction",
)
# These read bytecode or a C struct, which differ in the oldest and newest interpreters.
ON_EVERY_VERSION = (
    "parent_writes_while_the_child_retries",
    "parent_holds_a_retried_flock",
    "parent_writes_to_a_wal",
    "stale_lock_file",
)
IN_CI = (
    "loader_forks_under_a_lock",
    "pool_task_needs_the_callers_lock",
    "parent_holds_a_retried_flock",
    "parent_holds_a_filelock",
    "parent_writes_to_a_wal",
)
INSTALLED_FOR_THE_CORPUS = ("joblib", "httpx", "sqlalchemy", "diskcache", "redis")
PACKAGES = {"PYTHONPATH": str(INSTALLED / "site-packages")}


def program(name, seconds=3, version=None):
    def run(take):
        environment = PACKAGES if name.startswith(INSTALLED_FOR_THE_CORPUS) else {}
        job = pythons.start(take.jobs, version, "libraries.py", name, env=environment)
        take.look(job, seconds=seconds)

    return run


def suite(mode, seconds):
    def run(take):
        folder = pythons.SCRIPTS / "suite"
        pytest = (sys.executable, "-B", "-m", "pytest", "-c", "/dev/null", "--rootdir", folder)
        options = ("-s", "-n2", "-p", "checks", "-p", "no:cacheprovider", "--confcutdir", folder)
        environment = {"SUITE": mode, "PYTHONPATH": str(folder)}
        job = take.start(*pytest, *options, folder / "checks.py", ready=None, env=environment)
        wait_until((take.folder / "ready").exists, "the suite to be ready")
        take.look(job, seconds=seconds)

    return run


def scenarios():
    spared, seconds = {LIMIT: healthy()}, LIMIT + 3
    for name, answer in (HANGS | STALLS).items():
        limits = {LIMIT: replace(answer, verdicts=["hung"])} if name in STALLS else {}
        for version in (None, "3.8", "3.14") if name in ON_EVERY_VERSION else (None,):
            run = program(name, seconds if limits else 3, version)
            in_ci = name in IN_CI and not version
            yield Scenario(f"library{version or ''}-{name}", run, answer, limits, in_ci=in_ci)
    for name in (*IDLE, *AT_WORK, *CONTENDED):
        answer = healthy(QUIET if name in IDLE else NOT_HUNG)
        limits = {} if name in CONTENDED else spared
        yield Scenario(f"library-ok-{name}", program(name, seconds), answer, limits)
    unknown = healthy(QUIET, says=["BaseFileLock.__enter__: wakes on a timer"])
    run = program("parent_holds_a_filelock_from_the_future")
    yield Scenario("library-filelock_of_an_unknown_version", run, unknown)
    stuck = hung(ABANDONED, "fetch_reply", victims=["loop_once"])
    yield Scenario("library-xdist_test_awaits_a_reply", suite("hung", 5), stuck)
    yield Scenario("library-ok-xdist_idle", suite("idle", seconds), healthy(QUIET), spared)
    yield Scenario("library-ok-xdist_at_work", suite("at_work", seconds), healthy(), spared)
