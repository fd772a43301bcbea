"""C and C++ jobs: by themselves, and beside a listener, a ticker, a pool and a SIGTERM handler."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.corpus.scenario import (
    ABANDONED,
    BLOCKED,
    DEADLOCK,
    HUNG,
    Answer,
    Scenario,
    healthy,
    hung,
    resources,
)
from tests.support import native
from tests.support.jobs import build

ORDER, EVERY_PATH, FIRST = "same order", "every path", "Release the lock before"
# The source, the scenario, a kind of wait that must be on an edge, the fix, and the culprits.
DEADLOCKS = [
    ("hangs.c", "relocked", "mutex", "recursive", "update_cache"),
    ("hangs.c", "relocked_by_handler", "mutex", "signal handler", "on_signal"),
    ("hangs.c", "malloc_in_handler", "libc-lock", "signal handler", "allocate_in_handler"),
    ("hangs.c", "shared_mutex_and_wait", "mutex", FIRST, "reap_while_locked", "take_shared"),
    ("hangs.c", "rwlock_and_mutex", "rwlock-read", ORDER, "rebuild_table", "look_up"),
    ("hangs.c", "stdio_and_mutex", "stdio-lock", ORDER, "print_report", "log_line"),
    ("hangs.c", "once_and_mutex", "once", "once-function", "load_configuration", "once_and_mutex"),
    ("hangs.c", "join_at_exit", "thread-join", FIRST, "stop_flusher", "flush_cache"),
    ("hangs.c", "crossed_file_locks", "file-lock", ORDER, "lock_files"),
    ("hangs.c", "wait_before_read", "pipe-write", "Read the", "write_output", "reap_while_locked"),
    ("hangs.c", "short_write", "socket-read", "framing", "call_server", "receive_frame"),
    ("cxx_hangs.cpp", "static_and_mutex", "static-guard", "static", "load_registry", "second_user"),
    ("openmp.c", "member_needs_masters_lock", "openmp-team", FIRST, "store_result"),
]
ABANDONED_WAITS = [
    ("hangs.c", "holder_exited", "mutex", EVERY_PATH, "update_cache"),
    ("hangs.c", "holder_cancelled", "mutex", EVERY_PATH, "update_cache"),
    ("hangs.c", "shared_holder_killed", "mutex", "robust", "take_shared"),
    ("hangs.c", "shared_reader_killed", "rwlock-write", "dies", "write_table"),
    ("hangs.c", "allocator_over_fork", "mutex", "fork", "child_allocates"),
    ("hangs.c", "exit_lock_over_fork", "libc-lock", "_exit", "child_exits"),
    ("hangs.c", "leaked_write_end", "pipe-read", "(?i)close|CLOEXEC", "long_lived_helper"),
    ("hangs.c", "barrier_member_left", "barrier", "reach the barrier", "run_step"),
    ("cxx_hangs.cpp", "promise_left_unset", "std-future", "promise", "await_answer"),
    ("openmp.c", "team_over_fork", "openmp-team", "OMP_NUM_THREADS", "parallel_sum"),
    ("libraries.c", "blas_over_fork", "blas-pool", "OPENBLAS_NUM_THREADS", "multiply"),
    ("libraries.c", "zmq_unsent", "zmq-linger", "LINGER", "shut_down_messaging"),
    ("libraries.c", "zmq_unclosed", "zmq-linger", "LINGER|(?i:clos)", "shut_down_messaging"),
]
BLOCKED_HOLDERS = [
    ("hangs.c", "shared_holder_stopped", "mutex", "CONT", "shared_holder_stopped"),
    ("hangs.c", "spinlock_holder_stopped", "spinlock", "CONT", "stopped_while_holding"),
    ("hangs.c", "holder_asleep", "mutex", FIRST, "refresh_cache"),
]
# These locks record no holder.
BY_ELIMINATION = [
    ("hangs.c", "rwlock_upgrade", "rwlock-write", [DEADLOCK], "write_table"),
    ("hangs.c", "spinlock_holder_exited", "spinlock", [ABANDONED, DEADLOCK], "take_spinlock"),
    ("openmp.c", "critical_and_barrier", "openmp-lock", [ABANDONED, DEADLOCK], None),
]
SPINNING = ("spinlock_holder_stopped", "spinlock_holder_exited", "only_slow")

IDLE = [
    "healthy.c condvar_pool",
    "healthy.c pool_until_signal",
    "healthy.c semaphore_pool",
    "healthy.c pipe_pool",
    "healthy.c leader_follower_pool",
    "healthy.c event_loops",
    "healthy.c prefork_with_file_lock",
    "openmp.c idle_team",
]
SLOW = [
    "healthy.c guarded_inversion 50",
    "healthy.c guarded_inversion 10000",
    "healthy.c slow_pipe_reader 20",
    "healthy.c slow_pipe_reader 10000",
    "healthy.c slow_socket_reader 500",
    "healthy.c locked_across_own_fork",
    "healthy.c pipe_drained_now_and_then",
    "healthy.c child_sleeps_with_the_pipe",
    "healthy.c chain_to_a_worker_that_advances",
]
COMPUTING = [
    "healthy.c contention",
    "healthy.c spinlock_contention",
    "healthy.c malloc_contention",
    "healthy.c join_of_computation",
    "healthy.c slow_once",
    "openmp.c uneven_team",
    "openmp.c team_after_fork",
    "libraries.c blas_after_fork",
]
SPARED = ("condvar_pool", "event_loops", "chain_to_a_worker_that_advances")  # by --hang-after 3
# The functions of tests/programs/native/bystanders.h.
BYSTANDERS = ("await_admin", "tick_for_metrics", "await_spare_task")


def program(source, *arguments, env=dict, seconds=3):
    def run(take, **more):
        take.look(native.start(take.jobs, source, *arguments, env=env() | more), seconds=seconds)

    return run


def under_dlclose(take, **env):
    plugin = build("native/plugin.c", "-shared", "-fPIC", name="libplugin.so")
    take.look(native.start(take.jobs, "hangs.c", "join_under_dlclose", plugin, env=env))


def two_libpythons(take, **env):
    environments = max(Path("/usr/lib").glob("*/libpython3.*.so.1.0"))
    arguments = ("will_not_exit", shutil.copy(environments, take.folder), environments)
    take.look(native.start(take.jobs, "embedding.c", *arguments, env={"PYTHONHOME": "/usr"} | env))


def names_both_libpythons(report):
    (note,) = [note for note in report["notes"] if note["kind"] == "runtime-mismatch"]
    paths = {word for word in note["summary"].split() if "/libpython3" in word}
    return len(paths) == 2 and sum(path.startswith("/usr/lib/") for path in paths) == 1


def eliminated(wait):
    def check(report):
        edges = {edge["resource"]["kind"]: edge["evidence"] for edge in report.first["edges"]}
        return edges[wait] == "elimination"

    return check


def hangs():
    """The name, how to run it, and the answer."""
    labels = {"mutex accounts_lock", "mutex audit_lock"}
    yield (
        "two_mutexes",
        program("cxx_hangs.cpp", "two_mutexes"),
        hung(
            *(DEADLOCK, "transfer", "audit"),
            bystanders=["heartbeat"],
            confidence="proven",
            advice=ORDER,
            findings=1,
            checks=[lambda report: set(resources(report, "label")) >= labels],
        ),
    )
    for kind, rows in (
        (DEADLOCK, DEADLOCKS),
        (ABANDONED, ABANDONED_WAITS),
        (BLOCKED, BLOCKED_HOLDERS),
    ):
        for source, name, wait, advice, *culprits in rows:
            answer = hung(kind, *culprits, bystanders=["heartbeat"], edges=[wait], advice=advice)
            yield name, program(source, name, env=native.nameless_libc), answer
    for source, name, wait, kinds, culprit in BY_ELIMINATION:
        answer = Answer(
            HUNG, kinds, [culprit or name], advice="(?i)release", checks=[eliminated(wait)]
        )
        yield name, program(source, name), answer
    yield (
        "llvm_member_needs_masters_lock",
        program("openmp.c", "member_needs_masters_lock", env=lambda: native.LLVM_OPENMP),
        hung(DEADLOCK, "store_result", edges=["openmp-team"], advice=FIRST),
    )
    yield (
        "join_under_dlclose",
        under_dlclose,
        hung(
            *(DEADLOCK, "stop_plugin", "plugin_worker"),
            advice="dlclose",
            checks=[
                lambda report: set(resources(report, "kind")) == {"loader-lock", "thread-join"}
            ],
        ),
    )
    yield (
        "launcher_in_background",
        program("hangs.c", "launcher_in_background"),
        hung(BLOCKED, "forward_input", summary=["SIGTTIN"], advice="/dev/null|foreground"),
    )
    yield (
        "only_slow",
        program("cxx_hangs.cpp", "only_slow"),
        Answer(
            *(["busy"], ["busy"], ["sum_entries"]),
            bystanders=["serve_requests"],
            checks=[lambda report: report.first["hot_functions"][0]["function"] == "Matrix::get"],
        ),
    )
    yield (
        "two_libpythons",
        two_libpythons,
        Answer(
            *(HUNG, [DEADLOCK]),
            involved=["shut_down_runtime", "run_tasks"],
            advice="GIL",
            edges=["gil"],
            checks=[names_both_libpythons],
        ),
    )


def scenarios():
    for name, run, answer in hangs():
        spins = name in SPINNING
        yield Scenario(f"native-{name}", run, answer, alone=spins, in_ci=True)
        # Nothing shows that a native bystander cannot end the wait, so confidence may fall.
        verdicts = ("hung", "stalled") if answer.verdicts == HUNG else answer.verdicts
        beside = replace(
            answer, verdicts=verdicts, innocents=BYSTANDERS, confidence=None, findings=None
        )
        yield Scenario(
            f"native-{name}+bystanders", partial(run, BYSTANDERS="1"), beside, alone=spins
        )
    for command in (*IDLE, *SLOW, *COMPUTING):
        source, function, *arguments = command.split()
        seconds = 18 if function == "pipe_drained_now_and_then" else 6 if function in SPARED else 3
        run = program(source, function, *arguments, seconds=seconds)
        scenario = Scenario(
            "-".join(("native-ok", function, *arguments)),
            run,
            healthy(),
            {3: healthy()} if function in SPARED else {},
            alone=command in COMPUTING,
        )
        yield replace(scenario, in_ci=function in ("condvar_pool", "contention"))
        yield replace(
            scenario, name=f"{scenario.name}+bystanders", run=partial(run, BYSTANDERS="1")
        )
