"""Packets dropped between two network namespaces of the test's own."""

import re
import subprocess
import sys

import pytest

from tests.support.cli import Report, futextrace
from tests.support.jobs import PROGRAMS, wait_until

PEER = (sys.executable, PROGRAMS / "messages" / "echo_peer.py")
SERVER = "192.0.2.1"


def inside(host, *command):
    return ["nsenter", f"--net=/proc/{host.pid}/ns/net", *map(str, command)]


def run(host, command):
    return subprocess.run(
        inside(host, "sh", "-ec", command), check=True, capture_output=True
    ).stdout


@pytest.fixture
def hosts(jobs):
    left, right = (jobs.start("unshare", "--net", "sh", "-c", "echo ready; exec cat") for _ in "lr")
    run(left, f"ip link add wire type veth peer name wire netns {right.pid}")
    for host, address in ((left, SERVER), (right, "192.0.2.2")):
        run(host, f"ip address add {address}/24 dev wire; ip link set wire up")
    server = jobs.start(*inside(left, *PEER, "serve", SERVER))
    client = jobs.start(*inside(right, *PEER, "ask", SERVER))
    client.tell()
    client.wait_for("answered")
    run(
        left,
        "nft add table inet wall;"
        "nft add chain inet wall in '{ type filter hook input priority 0; policy drop; }'",
    )
    client.tell()
    return server, client


def retransmitted(client, times):
    def backoff():
        found = re.search(rb"backoff:(\d+)", run(client, "ss -ti"))
        return int(found[1]) if found else 0

    wait_until(lambda: backoff() >= times, "retransmits")


def why(server, client):
    return Report.of(futextrace("why", "-p", f"{server.pid},{client.pid}", "--json"))


def test_dropped_packets_are_stuck_in_the_network(hosts):
    server, client = hosts
    retransmitted(client, 3)
    finding = why(server, client).expect("lost-message", "ask")
    assert finding["stage"] == "network"
    assert finding["messages"] == "10 B sent but not acknowledged."


def test_a_retransmit_that_was_delivered_is_not_lost(hosts):
    server, client = hosts
    retransmitted(client, 3)
    run(server, "nft delete table inet wall")
    client.wait_for("answered", 2)
    report = why(server, client)
    assert (report["verdict"], report["findings"]) == ("idle", [])
    [connection] = [c for c in report["connections"] if c["protocol"] == "tcp"]
    for flow in (connection["outbound"], connection["inbound"]):
        assert (flow["written"], flow["in_flight"], flow["read"]) == (20, 0, 20)
