"""Real servers, each with an idle client connected."""

import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.healthy import assert_never_hung
from tests.support.jobs import PROGRAMS, wait_until

QUIET = ("idle", "running")


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    wait_until(lambda: client.connect_ex(str(path)) == 0, f"a server at {path}")
    return client


@pytest.fixture
def folder():
    """Open to the servers' own users, and short enough for a socket's path."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o777)
        yield Path(name)


def test_nginx(folder, jobs):
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"daemon off; worker_processes 2; pid {folder}/pid; events {{}} http {{ access_log off;"
        + "".join(f"{name}_temp_path {folder}/{name};" for name in temporary)
        + f"keepalive_timeout 1h; server {{ listen unix:{folder}/socket; return 204; }} }}"
    )
    job = jobs.start("nginx", "-e", "stderr", "-c", folder / "nginx.conf", ready=None)
    with connect(folder / "socket") as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b" 204 " in client.recv(1024)
        assert_never_hung(job, verdicts=QUIET)


def test_redis(folder, jobs):
    options = ("--port", 0, "--unixsocket", folder / "socket", "--save", "")
    job = jobs.start("redis-server", *options, ready=None)
    with connect(folder / "socket") as client:
        client.sendall(b"PING\r\n")
        assert client.recv(1024) == b"+PONG\r\n"
        assert_never_hung(job, verdicts=QUIET)


def test_postgresql(folder, jobs):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    data = folder / "data"
    user = {"user": "postgres", "group": "postgres", "cwd": folder}
    initdb = [programs / "initdb", "--no-sync", "--auth", "trust", data]
    subprocess.run(initdb, check=True, capture_output=True, **user)
    options = ("-D", data, "-k", folder, "-h", "", "-c", "dynamic_shared_memory_type=mmap")
    job = jobs.start(programs / "postgres", *options, ready=None, **user)
    try:
        wait_until(lambda: "ready to accept connections" in job.output(), "PostgreSQL")
        client = jobs.start(programs / "psql", "-At", "-h", folder, ready=None, **user)
        client.tell("select 'answered';")
        client.wait_for("answered")
        assert_never_hung(job, verdicts=QUIET)
    finally:
        job.process.send_signal(signal.SIGQUIT)  # so that it removes its System V memory
        job.process.wait()


@pytest.mark.slow
def test_a_jvm_with_an_idle_pool(jobs):
    source = PROGRAMS / "native" / "IdlePool.java"
    assert_never_hung(jobs.start("java", "-XX:-UsePerfData", source), verdicts=QUIET)


def test_node(folder, jobs):
    script = """
        require("crypto").randomBytes(8, () => require("http")
            .createServer((_, response) => response.end())
            .listen(process.argv[1], () => console.log("ready")))
    """
    job = jobs.start("node", "-e", script, folder / "socket")
    with connect(folder / "socket"):
        assert_never_hung(job, verdicts=QUIET)
