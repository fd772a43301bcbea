"""A Cython call blocks for a reply with the GIL held, and the request needs the GIL to leave."""

import hashlib
import os
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.support.cli import Recorder, why
from tests.support.jobs import BUILT, PROGRAMS, build
from tests.support.sampling import sample_until

SOURCES = PROGRAMS / "gil"
CALLS = {"recv": "recv_msg", "condvar": "wait_msg"}


def extension(release_gil):
    """The environment in which `import rpc` works."""
    recipe = b"".join((SOURCES / name).read_bytes() for name in ("rpc.pyx", "transport.h"))
    generated = BUILT / "cython" / hashlib.sha1(recipe).hexdigest() / "rpc.c"
    if not generated.exists():
        generated.parent.mkdir(parents=True, exist_ok=True)
        partial = generated.with_name(f"partial-{os.urandom(8).hex()}.c")
        command = [sys.executable, "-m", "cython", SOURCES / "rpc.pyx", "-o", partial]
        subprocess.run(command, check=True)
        partial.rename(generated)
    includes = (f"-I{SOURCES}", f"-I{sysconfig.get_path('include')}")
    flags = ("-shared", "-fPIC", f"-DRELEASE_GIL={release_gil:d}", *includes)
    return {"PYTHONPATH": str(build(generated, *flags, name="rpc.so").parent)}


class Pair:
    """A client and a server that was started separately."""

    def __init__(self, jobs, waiting, sender="python", release_gil=False):
        self.folder = jobs.folder
        self.server = jobs.start(sys.executable, SOURCES / "server.py", ready="port")
        command = [SOURCES / "client.py", self.server.wait_for("port"), waiting, sender]
        self.client = jobs.start(sys.executable, *command, env=extension(release_gil))

    def become_careless(self):
        """After some more healthy exchanges, which a recorder learns from."""
        self.client.wait_for("ready", self.client.output().count("ready") + 2)
        (self.folder / "go").touch()


def await_hang(client):
    def stuck(sample):
        return any(t.wait and t.wait.kind == "gil" for t in sample.threads) and any(
            frame.function.endswith("_msg") for frame in sample.threads[0].stack
        )

    sample_until(client, stuck, "the hang")


def check(found, waiting, client, server, needs_gil="send_loop"):
    finding = found.expect("deadlock", CALLS[waiting], needs_gil, "serve")
    assert len(found["findings"]) == 1
    assert CALLS[waiting] in finding["summary"]
    assert "GIL" in finding["advice"]
    threads = {thread["id"]: thread for thread in finding["threads"]}
    assert {thread["pid"] for thread in threads.values()} == {client, server}
    (edge,) = [edge for edge in finding["edges"] if edge["resource"]["kind"] == "gil"]
    assert [threads[holder]["tid"] for holder in edge["holders"]] == [client]
    return threads[edge["waiter"]]


@pytest.mark.ebpf
@pytest.mark.parametrize("waiting", CALLS)
def test_a_recorded_job_that_then_hangs(jobs, waiting):
    command = [SOURCES / "server.py", SOURCES / "client.py", waiting, "python"]
    job = jobs.start(sys.executable, *command, env=extension(release_gil=False))
    recorder = Recorder(jobs, "-p", job.pid)
    job.wait_for("ready", job.output().count("ready") + 2)
    (jobs.folder / "go").touch()
    recorder.wait_for(lambda found: found["verdict"] == "hung", "the diagnosis")
    waiter = check(recorder.stop(), waiting, int(job.wait_for("client")), job.pid)
    assert waiter["name"] == "sender"
    assert "none lost" in recorder.job.output()


@pytest.mark.ebpf
@pytest.mark.parametrize("waiting", CALLS)
def test_a_separate_server_a_native_sender_and_a_killed_job(jobs, waiting):
    pair = Pair(jobs, waiting, "native")
    recorder = Recorder(jobs, "-p", pair.client.pid)
    pair.become_careless()
    recorder.wait_for(lambda found: found["verdict"] == "hung", "the diagnosis")
    pair.client.process.send_signal(signal.SIGKILL)
    found = recorder.finish()
    waiter = check(found, waiting, pair.client.pid, pair.server.pid, "pump_requests")
    assert not [frame for frame in waiter["stack"] if (frame["file"] or "").endswith(".py")]
    assert any(edge["evidence"] == "history" for edge in found.first["edges"])


@pytest.mark.ebpf
@pytest.mark.parametrize("waiting", CALLS)
def test_a_server_that_goes_on_serving_another_client(jobs, waiting):
    server = jobs.start(sys.executable, SOURCES / "shared_server.py", ready="port")
    command = [sys.executable, SOURCES / "client.py", server.wait_for("port"), waiting, "python"]
    client = jobs.start(*command, env=extension(release_gil=False))
    jobs.start(*command, env=extension(release_gil=True))
    recorder = Recorder(jobs, "-p", client.pid)
    client.wait_for("ready", client.output().count("ready") + 2)
    (jobs.folder / "go").touch()
    recorder.wait_for(lambda found: found["verdict"] == "hung", "the diagnosis")
    finding = recorder.stop().expect("deadlock", CALLS[waiting], "send_loop")
    assert "from 'sender'" in finding["messages"]


def test_two_clients_of_one_server_are_one_finding(jobs):
    server = jobs.start(sys.executable, SOURCES / "shared_server.py", ready="port")
    command = [sys.executable, SOURCES / "client.py", server.wait_for("port"), "recv", "python"]
    clients = [jobs.start(*command, env=extension(release_gil=False)) for _ in range(2)]
    (jobs.folder / "go").touch()
    for client in clients:
        await_hang(client.pid)
    found = why(clients[0], "-p", clients[1].pid)
    finding = found.expect("deadlock", "recv_msg", "send_loop")
    assert len(found["findings"]) == 1
    blamed = {thread["tid"] for thread in finding["threads"] if thread["role"] == "culprit"}
    assert {client.pid for client in clients} <= blamed


@pytest.mark.parametrize("sender", ["python", "native"])
@pytest.mark.parametrize("waiting", CALLS)
def test_why_on_the_client_alone(jobs, waiting, sender):
    pair = Pair(jobs, waiting, sender)
    pair.become_careless()
    await_hang(pair.client.pid)
    needs_gil = "send_loop" if sender == "python" else "pump_requests"
    found = why(pair.client)
    if waiting == "recv":
        check(found, waiting, pair.client.pid, pair.server.pid, needs_gil)
    else:  # only history ties a condition variable to the server
        assert "GIL" in found.expect("deadlock", "wait_msg", needs_gil)["advice"]


@pytest.mark.ebpf
@pytest.mark.parametrize("waiting", CALLS)
def test_the_nogil_build_runs(jobs, waiting):
    pair = Pair(jobs, waiting, release_gil=True)
    pair.become_careless()
    pair.client.wait_for("careless")
    found = Recorder(jobs, "-p", pair.client.pid, "--duration", 3).finish()
    assert (found["verdict"], found["findings"]) == ("running", [])
