"""Python jobs: on three versions, and beside all the bystanders that real jobs have."""

import sys
from dataclasses import replace

from tests.corpus.scenario import (
    ABANDONED,
    BLOCKED,
    DEADLOCK,
    QUIET,
    Answer,
    Scenario,
    healthy,
    hung,
    measured_still,
    never_measured_still,
    resources,
)
from tests.support import pythons

ORDER = "same order"
# By the function of tests/programs/python/hangs.py.
HANGS = {
    "lock_order": hung(DEADLOCK, "transfer", "audit", advice=ORDER),
    "lock_order_by_hand": hung(DEADLOCK, "transfer", "audit", advice=ORDER),
    "logging_module_lock": hung(DEADLOCK, "emit", "reconfigure", advice="log record"),
    "logging_str": hung(DEADLOCK, "__str__", "refresh", advice="log record"),
    "signal_handler": hung(DEADLOCK, "on_signal", advice="signal handler"),
    "future_on_its_loop": hung(DEADLOCK, "handle", advice="event loop|act before"),
    "executor_starved": hung(DEADLOCK, "outer", advice="separate executor"),
    "import_joins_importer": hung(DEADLOCK, "load_helpers", advice="being imported"),
    "gil_socket": hung(DEADLOCK, "request", "reply", advice="Release the GIL"),
    "gil_stderr": hung(DEADLOCK, "native_warning", "drain", advice="Release the GIL"),
    "feeder_joined": hung(DEADLOCK, "_feed", advice="before joining|act before"),
    "unread_output": hung(DEADLOCK, "convert", advice="communicate"),
    "gil_holder_exited": hung(ABANDONED, "tick", advice="releasing the GIL"),
    "non_daemon_thread": hung(ABANDONED, "consume", advice="daemon"),
    "writer_died": hung(ABANDONED, "produce", advice="consumer"),
    "writer_died_under_a_ticking_main": hung(ABANDONED, "produce", advice="consumer"),
    "pool_worker_killed": hung(ABANDONED, "collect", advice="worker that dies"),
    "executor_worker_killed": hung(ABANDONED, "_recv", advice="timeout|killed|died"),
    "lock_holder_killed": hung(ABANDONED, "update", advice="killed"),
    "feeder_without_consumers": hung(ABANDONED, "_feed", advice="consumer"),
    "lock_over_fork": hung(ABANDONED, "in_child", advice="spawn"),
    "executor_over_fork": hung(ABANDONED, "in_child", advice="spawn"),
    "lock_at_shutdown": hung(ABANDONED, "__del__", advice="`with`|__del__|daemon"),
    "atexit_waits_for_dead_thread": hung(ABANDONED, "flush", advice="task_done"),
}
# These also run live on the oldest and the newest version, whose objects are laid out differently.
ON_EVERY_VERSION = ("logging_str", "future_on_its_loop", "writer_died", "pool_worker_killed")

WORKING, SLOW = ("running", "busy"), ("idle", "running", "stalled")
# By the function of tests/programs/python/healthy.py.
HEALTHY = {
    "idle_pools": QUIET,
    "idle_workers": QUIET,
    "idle_asyncio": QUIET,
    "parked": QUIET,
    "until_terminated": QUIET,
    "server_outlives_main": SLOW,
    "shared_gil": WORKING,
    "long_computation": WORKING,
    "lock_contention": SLOW,
    "guarded_inversion": SLOW,
    "slow_peers": SLOW,
    "slow_tasks": SLOW,
    "lock_as_signal": SLOW,
    "flock_with_an_alarm": SLOW,
    "released_by_an_alarm": SLOW,
}
# Only on the tests' own interpreter: the verdicts, how long to look, and a --hang-after to survive.
MORE_HEALTHY = {
    "idle_grpc": (QUIET, 3, None),
    "slow_grpc": (SLOW, 3, None),
    "pipe_drained_now_and_then": (SLOW, 18, None),
    "child_sleeps_with_the_pipe": (SLOW, 3, None),
    "consumer_of_http_requests": (QUIET, 5, 3),
    "chain_to_a_worker_that_advances": (SLOW, 6, 3),
    "idle_http_server": (QUIET, 6, 3),
    "workers_of_a_managed_queue": (QUIET, 5, 3),
    "producer_that_reports_depth": (SLOW, 5, 3),
    "event_loop_that_ticks": (QUIET, 5, 3),
    "loader_that_ticks": (("running",), 5, 3),
}
# By the function of tests/programs/python/loops.py.
LOOPS = {
    "ok-counts": healthy(["running"]),
    "ok-goes_through_a_list": healthy(["running"]),
    "ok-empties_a_list": healthy(["running"]),
    "ok-works_out_of_sight": healthy(history=[never_measured_still]),
    "polls": Answer(["stalled"], [BLOCKED], ["polls"], history=[measured_still]),
    "never_ends": Answer(["stalled"], [BLOCKED], ["never_ends"], history=[measured_still]),
}
# The functions of tests/programs/python/bystanders.py.
BYSTANDERS = ("serve_metrics", "await_admin", "tick_until_stopped", "log_heartbeat", "supervise")


def alone(version, script, *arguments, seconds=3):
    def run(take):
        take.look(pythons.start(take.jobs, version, script, *arguments), seconds=seconds)

    return run


def crowded(script, name, seconds=3):
    """Under a shell and a launcher, too."""

    def run(take):
        python = (sys.executable, "-B")
        launcher = ("sh", "-c", '"$@"; exit $?', "sh", *python, pythons.SCRIPTS / "launcher.py")
        job = take.start(*launcher, *python, pythons.SCRIPTS / script, name, "--bystanders")
        take.look(job, seconds=seconds)

    return run


def scenarios():
    yield from _hangs()
    yield from _healthy()
    yield from _loops()


def _loops():
    for name, answer in LOOPS.items():
        function = name.removeprefix("ok-")
        limits = {3: answer} if answer.verdicts == ["running"] else {}
        for version in ("3.8", "3.14"):
            run = alone(version, "loops.py", function, seconds=5)
            yield Scenario(f"loop{version}-{name}", run, answer, limits)
        run = crowded("loops.py", function, 5)
        yield Scenario(f"loop-{name}+bystanders", run, answer, limits)


def _hangs():
    for name, answer in HANGS.items():
        needs_gil = name.startswith("gil")  # so every thread is caught up in it
        yield Scenario(
            f"python-{name}",
            alone("3.11", "hangs.py", name, "--heartbeat"),
            replace(answer, bystanders=() if needs_gil else ["heartbeat"]),
            in_ci=True,
        )
        for version in ("3.8", "3.14"):
            run = alone(version, "hangs.py", name)
            yield Scenario(f"python{version}-{name}", run, answer, in_ci=name in ON_EVERY_VERSION)
        innocents = ["supervise"] if name == "gil_holder_exited" else BYSTANDERS
        beside = replace(answer, innocents=innocents)
        yield Scenario(f"python-{name}+bystanders", crowded("hangs.py", name), beside)
    yield Scenario(
        "python3.14-lock_holder_killed_among_spawned",
        alone("3.14", "hangs.py", "lock_holder_killed", "spawn"),
        replace(HANGS["lock_holder_killed"], bystanders=["keep"]),
        in_ci=True,
    )
    yield Scenario(
        "python3.14t-lock_order",
        alone("3.14t", "hangs.py", "lock_order", "--heartbeat"),
        replace(
            HANGS["lock_order"],
            bystanders=["heartbeat"],
            confidence="proven",
            checks=[lambda report: set(resources(report, "kind")) == {"py-lock", "thread-join"}],
        ),
        in_ci=True,
    )
    for name, answer in (
        (
            "grpc_calls_itself",
            hung(DEADLOCK, "lookup", bystanders=["_serve"], advice="same server"),
        ),
        ("zmq_lingers", hung(ABANDONED, "shut_down", advice="LINGER")),
    ):
        yield Scenario(f"python-{name}", alone(None, "hangs.py", name), answer, in_ci=True)
    for name, answer in (
        (
            "depth_reported",
            hung(ABANDONED, "consume", innocents=["report_depth"], advice="sentinel"),
        ),
        ("server_stopped_by_its_handler", hung(ABANDONED, "on_signal", advice="should have ended")),
        ("server_calls_itself", hung(DEADLOCK, "handle", advice="more than one thread")),
    ):
        yield Scenario(f"python-{name}", alone(None, "hangs.py", name), answer)


def _healthy():
    for name, verdicts in HEALTHY.items():
        answer, spins = healthy(verdicts), verdicts is WORKING
        run = alone("3.11", "healthy.py", name)
        yield Scenario(f"python-ok-{name}", run, answer, alone=spins, in_ci=name == "idle_pools")
        for version in ("3.8", "3.14"):
            run = alone(version, "healthy.py", name)
            yield Scenario(f"python{version}-ok-{name}", run, answer, alone=spins)
        run = crowded("healthy.py", name)
        yield Scenario(f"python-ok-{name}+bystanders", run, answer, alone=spins)
    for name, (verdicts, seconds, limit) in MORE_HEALTHY.items():
        answer, limits = healthy(verdicts), {limit: healthy()} if limit else {}
        run = alone(None, "healthy.py", name, seconds=seconds)
        yield Scenario(f"python-ok-{name}", run, answer, limits)
        run = crowded("healthy.py", name, seconds)
        yield Scenario(f"python-ok-{name}+bystanders", run, answer, limits)
