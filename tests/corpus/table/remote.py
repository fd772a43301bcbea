"""Calls to other processes through a library."""

import re

from tests.corpus.scenario import ABANDONED, DEADLOCK, QUIET, Scenario, healthy, hung
from tests.corpus.table.python import SLOW, alone


def scenarios():
    yield from _zeromq()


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
