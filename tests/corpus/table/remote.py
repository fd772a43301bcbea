"""Calls to other processes through a library."""

import re
import sys
from dataclasses import replace
from types import SimpleNamespace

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
from tests.corpus.table.python import SLOW, WORKING, alone
from tests.support import pythons
from tests.support.jobs import wait_until


def scenarios():
    yield from _zeromq()
    yield from _grpc()
    yield from (replace(each, alone=True) for each in (*_ray(), *_dask()))


def _phrase(text):
    """A pattern for words that the report may wrap."""
    return r"\s+".join(map(re.escape, text.split()))


def _no_deadlock(report):
    return all(finding["kind"] != DEADLOCK for finding in report["findings"])


def _zeromq():
    tcp = "peer tcp://127.0.0.1:5591"
    for name, flags, label, fate in (
        ("server_died", (), f"receive (REQ, {tcp})", "has gone"),
        ("server_died", ("--poll",), f"poll (REQ, {tcp})", "has gone"),
        ("server_of_dealer_died", (), f"receive (DEALER, {tcp})", "has gone"),
        ("server_restarted", (), f"receive (REQ, {tcp})", "restarted"),
        ("server_restarted", ("--ipc",), "receive (REQ, peer ipc://server)", "restarted"),
    ):
        yield Scenario(
            f"zeromq-{name}{''.join(flags).replace('--', '_')}",
            alone(None, "zeromq.py", name, *flags),
            hung(ABANDONED, "await_reply", summary=[f"a ZeroMQ {label}", fate], advice="again"),
            in_ci=flags == ("--ipc",),
        )
    for name, verdicts, label in (
        ("slow_server", SLOW, f"receive (REQ, {tcp})"),
        ("server_yet_to_start", SLOW, f"receive (REQ, {tcp})"),
        ("restart_between_requests", SLOW, f"receive (REQ, {tcp})"),
        ("producer_has_finished", QUIET, f"receive (PULL, {tcp})"),
        ("no_consumer_yet", SLOW, "send (PUSH on tcp://127.0.0.1:5591, no peers)"),
    ):
        yield Scenario(
            f"zeromq-ok-{name}",
            alone(None, "zeromq.py", name),
            healthy(verdicts, says=[_phrase(f"a ZeroMQ {label}")], checks=[_no_deadlock]),
            {2: healthy()} if verdicts is QUIET else {},
        )


def _guessed(name, run, kind, culprit, **more):
    """It could yet get on, so it is hung only by the user's limit."""
    stalled = Answer(["stalled"], [kind], [culprit], **more)
    return name, run, stalled, {2: hung(kind, culprit, **more)}


def _grpc():
    def server_is_killed(take):
        command = (sys.executable, "-B", pythons.SCRIPTS / "grpc_peers.py", "server_is_killed")
        job, recorder = take.record_from_the_start(*command)
        job.wait_for("calling")
        take.stop(recorder, 6)

    call, fix = "gRPC call /Store/Get from 127.0.0.1:5592", "wait_for_ready"
    yield Scenario(
        *_guessed(
            "grpc-server_is_killed",
            *(server_is_killed, ABANDONED, "fetch"),
            summary=[call, "SIGKILL", "would end the wait was"],
            advice=fix,
        ),
        ebpf=True,
    )
    absent = alone(None, "grpc_peers.py", "server_is_absent", seconds=5)
    summary = [call, "no connection"]
    yield Scenario(
        *_guessed("grpc-server_is_absent", absent, ABANDONED, "fetch", summary=summary, advice=fix)
    )


def _on_cluster(script, name, seconds=5):
    def run(take):
        # Without this file and these settings, Ray asks a cloud metadata address where it runs.
        (take.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = {
            **dict.fromkeys(("HOME", "RAY_TMPDIR", "DASK_TEMPORARY_DIRECTORY"), str(take.folder)),
            "RES_OPTIONS": "attempts:0",  # ask no name server
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, with no route lookup
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_health_check_failure_threshold": "100",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": str(INSTALLED / "site-packages"),
        }
        job = pythons.start(take.jobs, None, script, name, ready=None, env=environment)

        def in_position():
            assert job.process.poll() is None, f"it ended:\n{job.output()}"
            return (take.folder / "ready").exists()

        wait_until(in_position, "the cluster to be ready", timeout=600)
        if (chosen := take.folder / "pid").exists():
            job = SimpleNamespace(
                pid=int(chosen.read_text()), process=job.process, output=job.output
            )
        take.look(job, seconds=seconds)

    return run


def _left_alone(framework, script):
    for name, verdicts in (("idle", QUIET), ("at_work", (*WORKING, "stalled"))):
        answer = healthy(verdicts, checks=[_no_deadlock])
        run = _on_cluster(script, name)
        yield Scenario(f"{framework}-ok-{name}", run, answer, {3: healthy()})


def _ray():
    script = "ray_catalog.py"
    yield Scenario(
        "ray-task_calls_its_actor",
        _on_cluster(script, "task_calls_its_actor"),
        hung(DEADLOCK, "reindex", "index_shard", victims=["refresh"], advice="async actor"),
    )
    run = _on_cluster(script, "actors_hold_every_cpu")
    said = {"summary": ["a Ray task", "no worker in sight"], "advice": "ray status"}
    yield Scenario(*_guessed("ray-actors_hold_every_cpu", run, ABANDONED, "count", **said))
    yield from _left_alone("ray", script)
    # The actor is idle, and its call waits for an argument that a slow task is making.
    answer = Answer(["stalled"], [BLOCKED], ["download"])
    yield Scenario("ray-ok-slow_argument", _on_cluster(script, "slow_argument"), answer)


def _dask():
    script = "dask_merge.py"
    yield Scenario(
        "dask-recursion_fills_the_pool",
        _on_cluster(script, "recursion_fills_the_pool"),
        hung(DEADLOCK, "merge", victims=["sort"], advice="secede"),
    )
    run = _on_cluster(script, "no_worker_has_the_resource")
    said = {"summary": ["Dask task load", "no worker in sight"], "advice": "resources="}
    name = "no_worker_has_the_resource"
    yield Scenario(*_guessed(f"dask-{name}", run, ABANDONED, name, **said))
    yield from _left_alone("dask", script)
    answer = Answer(["stalled"], [BLOCKED], ["load"])
    yield Scenario("dask-ok-slow_leaves", _on_cluster(script, "slow_leaves"), answer)
    # The job is only the worker that waits, and all of its threads are taken.
    run = _on_cluster(script, "other_worker_has_the_subtask")
    yield Scenario("dask-ok-job_is_one_worker", run, healthy(checks=[_no_deadlock]))
