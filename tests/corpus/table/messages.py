"""Each stage at which a message can stop, lost wake-ups, and the healthy jobs that look alike."""

import re
import subprocess
import sys
from dataclasses import replace

from tests.corpus.scenario import (
    ABANDONED,
    ANY_VERDICT,
    DEADLOCK,
    LOST,
    Answer,
    Scenario,
    healthy,
    hung,
)
from tests.support.jobs import PROGRAMS, build, wait_until

LOOKALIKES, EXCHANGE, MESH, PEER = (
    (sys.executable, PROGRAMS / "messages" / f"{name}.py")
    for name in ("lookalikes", "exchange", "mesh", "echo_peer")
)
SERVER = "192.0.2.1"  # in a network namespace of the scenario's own
# One program under two names, which must get one answer.
TWINS = ("lookalike-unfed_pool_run_nonstop", "lookalike-unfed_pool_shutdown")


def scenarios():
    yield from _lookalikes()
    yield from _stages()
    yield from _network()
    yield from _wakeups()


def ledger_says(text):
    return lambda report: report.first["messages"] == text


def lookalike(name):
    return lambda take: take.look(take.start(*LOOKALIKES, name))


def _lookalikes():
    for name, kind, culprit, advice in (
        ("background_child_keeps_the_pipe", ABANDONED, None, "(?i)redirect|close"),
        ("consumers_joined_without_a_sentinel", DEADLOCK, "get", "sentinel|act before"),
        ("short_write_beside_a_heartbeat", DEADLOCK, None, "framing"),
        ("shutdown_without_a_sentinel", ABANDONED, "get", "sentinel"),
        ("events_awaited_crosswise", DEADLOCK, "meet", "act before"),
    ):
        answer = hung(kind, culprit or name, bystanders=["heartbeat"], advice=advice)
        yield Scenario(f"lookalike-{name}", lookalike(name), answer)
    for name in (
        "slow_child_keeps_the_pipe",
        "consumers_with_nothing_to_do",
        "lock_held_while_a_server_works",
        "subscriber_until_interrupted",
        "pool_joined_for_ever",
    ):
        yield Scenario(f"lookalike-ok-{name}", lookalike(name), healthy())
    for name in TWINS:
        yield Scenario(name, lookalike(name.removeprefix("lookalike-")), Answer(ANY_VERDICT))


def looked_at(*arguments):
    def run(take):
        job = take.start(*EXCHANGE, *arguments)
        job.tell()
        job.wait_for("placed")
        take.look(job)

    return run


def recorded(*arguments, seconds=4):
    def run(take):
        job, recorder = take.record_from_the_start(*EXCHANGE, *arguments)
        job.wait_for("placed")
        take.stop(recorder, seconds)

    return run


def has_the_whole_ledger(report):
    [connection] = [c for c in report["connections"] if c["far"] and c["inbound"]]
    flows = (connection["outbound"], connection["inbound"])
    totals = sorted((flow["written"], flow["unread"], flow["read"]) for flow in flows)
    named = all(flow["last_writer"] and flow["last_reader"] for flow in flows)
    return named and totals == [(100, 0, 100), (110, 10, 100)]


def names_the_kill(report):
    return "SIGKILL" in str([report.first[key] for key in ("summary", "details", "last_events")])


def _stages():
    unaccepted = hung(LOST, "wait_for_configuration", stage="unaccepted", advice="accept")
    unread = hung(
        *(LOST, "wait_for_configuration"),
        victims=["call"],
        stage="unread",
        advice="this socket",
        checks=[ledger_says("10 B delivered but unread.")],
    )
    for family in ("tcp4", "unix"):
        run = looked_at("unaccepted", family)
        yield Scenario(f"message-unaccepted-{family}", run, unaccepted, in_ci=True)
        # The kernel counts the bytes of TCP, and only the probes those of a Unix socket.
        run, answer = recorded("unread", family), replace(unread, checks=[has_the_whole_ledger])
        yield Scenario(f"message-unread-{family}-recorded", run, answer, ebpf=True, in_ci=True)
    for family in ("tcp4", "tcp6", "unix"):
        yield Scenario(f"message-unread-{family}", looked_at("unread", family), unread, in_ci=True)
    checks = [ledger_says("6 B delivered but unread.")]
    answer = hung(LOST, "serve_edge_triggered", advice="EAGAIN", checks=checks)
    yield Scenario("message-edge-triggered", looked_at("edge-triggered"), answer, in_ci=True)
    for mode, family in (
        ("peer-died", "tcp4"),
        ("peer-died", "unix"),
        ("peer-closed", "tcp4"),
        ("peer-reset", "tcp4"),
    ):
        checks = [names_the_kill] if mode == "peer-died" else []
        answer = hung(LOST, "call_through_future", stage="peer-closed", advice="(?i)fail")
        yield Scenario(
            f"message-{mode}-{family}",
            recorded(mode, family),
            replace(answer, checks=checks),
            ebpf=True,
            in_ci=(mode, family) == ("peer-died", "tcp4"),
        )
    ledger = "none lost: 115 B sent and read one way, 100 B the other"
    answer = hung(
        *(DEADLOCK, "call", "read_frames"),
        bystanders=["accept_more", "heartbeat"],
        advice="framing",
        checks=[lambda report: report.first["messages"].startswith(ledger)],
    )
    yield Scenario("message-short-write", recorded("short-write"), answer, ebpf=True)
    for mode, seconds in ("slow", 7), ("log-stream", 4), ("keep-alive", 4), ("subscriber", 4):
        run = recorded(mode, seconds=seconds)
        yield Scenario(f"message-ok-{mode}-recorded", run, healthy(), ebpf=True)
        yield Scenario(f"message-ok-{mode}", looked_at(mode), healthy())


def _inside(host, *command):
    return ["nsenter", f"--net=/proc/{host.pid}/ns/net", *map(str, command)]


def _shell(host, script):
    return subprocess.run(
        _inside(host, "sh", "-ec", script), check=True, capture_output=True
    ).stdout


def _behind_a_firewall(take):
    """A server and a client in two network namespaces, once a request has been dropped thrice."""
    left, right = (take.start("unshare", "--net", "sh", "-c", "echo ready; exec cat") for _ in "lr")
    _shell(left, f"ip link add wire type veth peer name wire netns {right.pid}")
    for host, address in ((left, SERVER), (right, "192.0.2.2")):
        _shell(host, f"ip address add {address}/24 dev wire; ip link set wire up")
    server = take.start(*_inside(left, *PEER, "serve", SERVER))
    client = take.start(*_inside(right, *PEER, "ask", SERVER))
    client.tell()
    client.wait_for("answered")
    _shell(
        left,
        "nft add table inet wall;"
        "nft add chain inet wall in '{ type filter hook input priority 0; policy drop; }'",
    )
    client.tell()

    def backoff():
        found = re.search(rb"backoff:(\d+)", _shell(client, "ss -ti"))
        return int(found[1]) if found else 0

    wait_until(lambda: backoff() >= 3, "retransmits")
    return server, client


def dropped(take):
    take.look(*_behind_a_firewall(take))


def delivered_in_the_end(take):
    server, client = _behind_a_firewall(take)
    _shell(server, "nft delete table inet wall")
    client.wait_for("answered", 2)
    take.look(server, client)


def all_was_read(report):
    [connection] = [c for c in report["connections"] if c["protocol"] == "tcp"]
    flows = (connection["outbound"], connection["inbound"])
    return all((flow["written"], flow["in_flight"], flow["read"]) == (20, 0, 20) for flow in flows)


def _network():
    checks = [ledger_says("10 B sent but not acknowledged.")]
    answer = hung(LOST, "ask", stage="network", advice="(?i)firewall", checks=checks)
    yield Scenario("message-dropped", dropped, answer, in_ci=True)
    answer = healthy(["idle"], findings=0, checks=[all_was_read])
    yield Scenario("message-ok-retransmitted", delivered_in_the_end, answer, in_ci=True)


def compiled(source, *arguments, until=(), flags=()):
    def run(take):
        program = build(f"messages/{source}")
        job, recorder = take.record_from_the_start(program, *arguments, flags=flags)
        if until:
            job.wait_for(*until)
        take.stop(recorder, 5)

    return run


def in_a_container(take):
    """Its symbols must come from its own files."""
    (take.folder / "inside").mkdir()
    program = build("messages/job_queue.cpp")
    script = f"mount -t tmpfs none inside && cp {program} inside/queue && exec inside/queue lose"
    container = ("unshare", "--pid", "--mount", "--net", "--fork", "--mount-proc", "--kill-child")
    take.stop(take.record_from_the_start(*container, "sh", "-c", script)[1], 6)


def mesh(take):
    take.stop(take.record_from_the_start(*MESH)[1], 5)


def _wakeups():
    def scenario(name, run, answer, in_ci=False):
        return Scenario(f"wakeup-{name}", run, answer, ebpf=True, in_ci=in_ci)

    answer = hung(
        *(LOST, "poll_network", "wait_for_peers"),
        bystanders=["log_statistics"],
        stage="read-not-woken",
        confidence="likely",
        advice="(?i)notif|signal|wake",
        findings=1,
        checks=[
            ledger_says("none lost: 32 B sent and read each way."),
            lambda report: any("last read" in e["text"] for e in report.first["last_events"]),
        ],
    )
    yield scenario("read_with_nobody_woken", compiled("startup.cpp", "skip"), answer, True)
    yield scenario(
        "ok-start_up", compiled("startup.cpp", "signal", until=("started", 2)), healthy()
    )
    lost = hung(ABANDONED, "fetch_batch", "wait_for_job", advice="predicate")
    checks = [
        lambda report: report.first["edges"][0]["evidence"] == "history",
        lambda report: report.first["stage"] is None,
    ]
    answer = replace(lost, bystanders=["heartbeat"], checks=checks)
    yield scenario("lost", compiled("job_queue.cpp", "lose"), answer)
    yield scenario("lost_in_a_container", in_a_container, lost, True)
    checks = [lambda report: "ms before" in report.first["details"][0]]
    run = compiled("job_queue.cpp", "lose", flags=["--probe", "condvar"])
    answer = replace(lost, stage="lost-wakeup", checks=checks)
    yield scenario("lost_under_the_condvar_probe", run, answer, True)
    yield scenario("ok-slow_worker", compiled("job_queue.cpp", "slow", until=["last"]), healthy())
    gone = "('producer'), which used to end this wait, exited"
    answer = hung(
        *(ABANDONED, "consume"),
        bystanders=["heartbeat"],
        advice="every path",
        checks=[lambda report: gone in report.first["details"][0]],
    )
    yield scenario("usual_waker_exited", compiled("departed_waker.cpp"), answer)
    answer = hung(LOST, "receive_greetings", "wait_for_peers", stage="read-not-woken")
    yield scenario("connection_each_way", mesh, replace(answer, advice="(?i)notif|signal|wake"))
