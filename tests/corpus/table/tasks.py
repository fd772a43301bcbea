"""asyncio's tasks: plain programs on three versions and on uvloop, and real web frameworks."""

import sys

from tests.corpus.scenario import (
    ABANDONED,
    BLOCKED,
    DEADLOCK,
    QUIET,
    Answer,
    Scenario,
    healthy,
    hung,
)
from tests.corpus.table.cases import INSTALLED
from tests.support import pythons

LIMIT = 8  # --hang-after
WATCHED = LIMIT + 3
PACKAGES = {"PYTHONPATH": str(INSTALLED / "site-packages")}
TICKER = ["keep_ticking"]

# By the coroutine of tests/programs/python/tasks.py.
HANGS = {
    "lock_order": hung(
        DEADLOCK, "rows", "update", bystanders=TICKER, advice="same order", confidence="likely"
    ),
    "lock_by_hand": hung(DEADLOCK, "refresh", "fetch", bystanders=TICKER, advice="Release the"),
    "await_each_other": hung(DEADLOCK, "first", "second", bystanders=TICKER),
    "permits_used_up": hung(DEADLOCK, "crawl", bystanders=TICKER, advice="separate semaphore"),
    "consumer_died": hung(
        ABANDONED, "produce", summary=["raised ZeroDivisionError in store (tasks.py:"]
    ),
    "through_a_thread": hung(DEADLOCK, "save", "convert", "lookup", bystanders=TICKER),
    "calls_its_own_server": hung(DEADLOCK, "check_health", advice="event loop"),
    "loop_over_fork": hung(ABANDONED, "in_child", advice="spawn", summary=["event loop"]),
}
# Only --hang-after makes a hang of these.
STALLS = {
    "blocks_its_loop": {"culprits": ["load_weights"], "advice": "to_thread"},
    "holder_awaits_a_reply": {"culprits": ["ask"], "edges": ["asyncio-stream"]},
}
HEALTHY = (
    *("idle", "contention", "inversion_with_a_timeout", "permit_taken_by_hand"),
    *("one_worker_died", "forked_in_a_task"),
)
ON_EVERY_VERSION = ("lock_order", "permits_used_up", "consumer_died")
ON_UVLOOP = (*ON_EVERY_VERSION, "through_a_thread", "calls_its_own_server")
SERVERS = {
    "fastapi": hung(DEADLOCK, "renew_token", victims=["predict"], advice="not re-entrant"),
    "aiohttp": hung(ABANDONED, "predict", summary=["raised ZeroDivisionError in run_model"]),
}


def plain(version, name, *flags, seconds=3):
    def run(take):
        job = pythons.start(take.jobs, version, "tasks.py", name, *flags, **_options(flags))
        take.look(job, seconds=seconds)

    return run


def _options(needs_packages):
    return {"env": PACKAGES} if needs_packages else {}


def web(*arguments, clients=None, seconds=3):
    def run(take):
        command = sys.executable, "-B", pythons.SCRIPTS / "web.py"
        job = take.start(*command, *arguments, env=PACKAGES, **({"ready": None} if clients else {}))
        if clients:
            take.start(*command, "clients", clients)
        take.look(job, seconds=seconds)

    return run


def scenarios():
    spared = {LIMIT: healthy()}
    for name, answer in HANGS.items():
        yield Scenario(
            f"tasks-{name}", plain("3.11", name), answer, in_ci=name == "through_a_thread"
        )
        for version in ("3.8", "3.14") if name in ON_EVERY_VERSION else ():
            yield Scenario(f"tasks{version}-{name}", plain(version, name), answer)
        if name in ON_UVLOOP:
            yield Scenario(f"tasks-{name}+uvloop", plain(None, name, "--uvloop"), answer)
    for name, details in STALLS.items():
        answer = Answer(("stalled",), kinds=[BLOCKED], **details)
        overdue = {3: Answer(("hung",), kinds=[BLOCKED], **details)}
        yield Scenario(f"tasks-{name}", plain("3.11", name, seconds=5), answer, overdue)
        run = plain(None, name, "--uvloop", seconds=5)
        yield Scenario(f"tasks-{name}+uvloop", run, answer, overdue)
    for name in HEALTHY:
        answer = healthy(QUIET, findings=0) if name == "idle" else healthy()
        run = plain("3.11", f"ok_{name}", seconds=WATCHED)
        yield Scenario(f"tasks-ok-{name}", run, answer, spared)
    for name, answer in SERVERS.items():
        yield Scenario(f"tasks-{name}", web(f"{name}_server", clients="hung"), answer)
        for state in ("idle", "busy"):
            run = web(f"{name}_server", clients=state, seconds=WATCHED)
            yield Scenario(f"tasks-ok-{name}-{state}", run, healthy(QUIET), spared)
    for name in ("aiohttp", "httpx"):
        answer = hung(DEADLOCK, "mirror", advice="close each response", edges=["asyncio-pool"])
        yield Scenario(f"tasks-{name}-pool", web(f"{name}_pool", "hung"), answer)
        run = web(f"{name}_pool", "busy", seconds=WATCHED)
        yield Scenario(f"tasks-ok-{name}-pool", run, healthy(), spared)
