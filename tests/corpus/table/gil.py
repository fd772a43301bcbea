"""A Cython call blocks for a reply with the GIL held, and the request needs the GIL to leave."""

import hashlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
from dataclasses import replace
from functools import partial

from tests.corpus.scenario import DEADLOCK, Scenario, healthy, hung
from tests.support.jobs import BUILT, PROGRAMS, build, wait_until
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


def start_server(take, script="server.py"):
    return take.start(sys.executable, SOURCES / script, ready="port")


def start_client(take, server, waiting, sender="python", release_gil=False):
    command = [SOURCES / "client.py", server.wait_for("port"), waiting, sender]
    return take.start(sys.executable, *command, env=extension(release_gil))


def become_careless(take, client):
    """After some more healthy exchanges, which a recorder learns from."""
    client.wait_for("ready", client.output().count("ready") + 2)
    (take.folder / "go").touch()


def await_hang(pid):
    def stuck(sample):
        return any(t.wait and t.wait.kind == "gil" for t in sample.threads) and any(
            frame.function.endswith("_msg") for frame in sample.threads[0].stack
        )

    sample_until(pid, stuck, "the hang")


def one_job(waiting, take):
    command = [SOURCES / "server.py", SOURCES / "client.py", waiting, "python"]
    job = take.start(sys.executable, *command, env=extension(release_gil=False))
    recorder = take.record(job)
    become_careless(take, job)
    await_hang(int(job.wait_for("client")))
    take.stop(recorder)


def killed(waiting, take):
    """The server was started separately, and the sender is a native thread."""
    client = start_client(take, start_server(take), waiting, "native")
    recorder = take.record(client)
    become_careless(take, client)
    await_hang(client.pid)
    time.sleep(5)
    client.process.send_signal(signal.SIGKILL)
    wait_until(lambda: recorder.job.process.poll() is not None, "the recorder to stop by itself")
    take.stop(recorder, 0)


def shared_server(waiting, take):
    """The server goes on serving another client."""
    server = start_server(take, "shared_server.py")
    client = start_client(take, server, waiting)
    start_client(take, server, waiting, release_gil=True)
    recorder = take.record(client)
    become_careless(take, client)
    await_hang(client.pid)
    take.stop(recorder)


def two_clients(take):
    server = start_server(take, "shared_server.py")
    clients = [start_client(take, server, "recv") for _ in range(2)]
    (take.folder / "go").touch()
    for client in clients:
        await_hang(client.pid)
    take.look(*clients)


def client_alone(waiting, sender, take):
    client = start_client(take, start_server(take), waiting, sender)
    become_careless(take, client)
    await_hang(client.pid)
    take.look(client)


def nogil_build(waiting, take):
    client = start_client(take, start_server(take), waiting, release_gil=True)
    become_careless(take, client)
    client.wait_for("careless")
    take.stop(take.record(client), 2)


def gil_waiter(report):
    """Checks that the client's main thread has the GIL, and returns the thread that wants it."""
    threads = {thread["id"]: thread for thread in report.first["threads"]}
    processes = {thread["pid"]: thread["process"] for thread in threads.values()}
    assert sorted(processes.values()) == ["client.py", "server.py"]
    (edge,) = [edge for edge in report.first["edges"] if edge["resource"]["kind"] == "gil"]
    (holder,) = [threads[holder] for holder in edge["holders"]]
    assert (holder["tid"], holder["process"]) == (holder["pid"], "client.py")
    return threads[edge["waiter"]]


def whole_cycle(waiting, needs_gil="send_loop", *checks):
    call = CALLS[waiting]
    return hung(
        *(DEADLOCK, call, needs_gil, "serve"),
        findings=1,
        summary=[call],
        advice="GIL",
        checks=[gil_waiter, *checks],
    )


def waiter_is_native(report):
    return not any((frame["file"] or "").endswith(".py") for frame in gil_waiter(report)["stack"])


def has_history(report):
    return any(edge["evidence"] == "history" for edge in report.first["edges"])


def blames_both_clients(report):
    culprits = [thread for thread in report.first["threads"] if thread["role"] == "culprit"]
    return sum(t["tid"] == t["pid"] and t["process"] == "client.py" for t in culprits) == 2


def scenarios():
    for waiting, call in CALLS.items():
        answer = whole_cycle(waiting, "send_loop", lambda r: gil_waiter(r)["name"] == "sender")
        answer, run = replace(answer, says=["none lost"]), partial(one_job, waiting)
        yield Scenario(f"gil-{waiting}-recorded", run, answer, ebpf=True, in_ci=True)
        answer = whole_cycle(waiting, "pump_requests", waiter_is_native, has_history)
        yield Scenario(f"gil-{waiting}-killed", partial(killed, waiting), answer, ebpf=True)
        checks = [lambda report: "from 'sender'" in report.first["messages"]]
        answer = hung(DEADLOCK, call, "send_loop", advice="GIL", checks=checks)
        run = partial(shared_server, waiting)
        yield Scenario(f"gil-{waiting}-shared_server", run, answer, ebpf=True)
        for sender, needs_gil in ("python", "send_loop"), ("native", "pump_requests"):
            # Only history ties a condition variable to the server.
            in_client = hung(DEADLOCK, call, needs_gil, advice="GIL")
            answer = whole_cycle(waiting, needs_gil) if waiting == "recv" else in_client
            run = partial(client_alone, waiting, sender)
            yield Scenario(f"gil-{waiting}-{sender}_sender", run, answer, in_ci=waiting == "recv")
        answer, run = healthy(["running"], findings=0), partial(nogil_build, waiting)
        yield Scenario(f"gil-ok-{waiting}-nogil_build", run, answer, ebpf=True)
    answer = hung(DEADLOCK, "recv_msg", "send_loop", advice="GIL", findings=1)
    yield Scenario("gil-two_clients", two_clients, replace(answer, checks=[blames_both_clients]))
