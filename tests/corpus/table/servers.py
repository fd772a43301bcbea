"""Real servers, each with an idle client connected, and shells."""

import os
import pty
import signal
import socket
import subprocess
from pathlib import Path

from tests.corpus.scenario import ABANDONED, QUIET, Answer, Scenario, healthy
from tests.support.jobs import PROGRAMS, wait_until

SECONDS = 5  # enough for --hang-after 3


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    wait_until(lambda: client.connect_ex(str(path)) == 0, f"a server at {path}")
    return client


def public_folder(take):
    """Open to the servers' own users."""
    folder = take.folder / "server"
    folder.mkdir()
    folder.chmod(0o777)
    return folder


def nginx(take):
    folder = public_folder(take)
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"daemon off; worker_processes 2; pid {folder}/pid; events {{}} http {{ access_log off;"
        + "".join(f"{name}_temp_path {folder}/{name};" for name in temporary)
        + f"keepalive_timeout 1h; server {{ listen unix:{folder}/socket; return 204; }} }}"
    )
    job = take.start("nginx", "-e", "stderr", "-c", folder / "nginx.conf", ready=None)
    with connect(folder / "socket") as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b" 204 " in client.recv(1024)
        take.look(job, seconds=SECONDS)


def redis(take):
    path = public_folder(take) / "socket"
    job = take.start("redis-server", "--port", 0, "--unixsocket", path, "--save", "", ready=None)
    with connect(path) as client:
        client.sendall(b"PING\r\n")
        assert client.recv(1024) == b"+PONG\r\n"
        take.look(job, seconds=SECONDS)


def postgresql(take):
    folder = public_folder(take)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    data = folder / "data"
    user = {"user": "postgres", "group": "postgres", "cwd": folder}
    initdb = [programs / "initdb", "--no-sync", "--auth", "trust", data]
    subprocess.run(initdb, check=True, capture_output=True, **user)
    options = ("-D", data, "-k", folder, "-h", "", "-c", "dynamic_shared_memory_type=mmap")
    job = take.start(programs / "postgres", *options, ready=None, **user)
    try:
        wait_until(lambda: "ready to accept connections" in job.output(), "PostgreSQL")
        client = take.start(programs / "psql", "-At", "-h", folder, ready=None, **user)
        client.tell("select 'answered';")
        client.wait_for("answered")
        take.look(job, seconds=SECONDS)
    finally:
        job.process.send_signal(signal.SIGQUIT)  # so that it removes its System V memory
        job.process.wait()


def jvm(take):
    job = take.start("java", "-XX:-UsePerfData", PROGRAMS / "native" / "IdlePool.java")
    take.look(job, seconds=SECONDS)


def node(take):
    script = """
        require("crypto").randomBytes(8, () => require("http")
            .createServer((_, response) => response.end())
            .listen(process.argv[1], () => console.log("ready")))
    """
    path = public_folder(take) / "socket"
    job = take.start("node", "-e", script, path)
    with connect(path):
        take.look(job, seconds=SECONDS)


def shell_at_its_prompt(take):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "rb", buffering=0) as screen, open(terminal, "rb"):
        os.set_blocking(keyboard, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        command = ("setsid", "--ctty", "bash", "--norc", "-i")
        job = take.start(
            *command, ready=None, env={"PS1": "prompt"}, start_new_session=False, **streams
        )
        wait_until(lambda: b"prompt" in (screen.read(4096) or b""), "the prompt")
        take.look(job)


def script_waits_for_a_sleep(take):
    take.look(take.start("sh", "-c", "timeout 7200 sleep 3600 & echo ready; wait"))


def substitution(command):
    def run(take):
        script = f'echo ready; pid=$({command} & echo $!); echo "$pid"; sleep 3600; exit'
        take.look(take.start("bash", "-c", script), seconds=SECONDS)

    return run


def scenarios():
    leak = Answer(
        ["stalled"], [ABANDONED], advice="/dev/null", says=["sleep .* keeps its write end"]
    )
    yield Scenario("shell-orphan_keeps_the_output", substitution("sleep 3600"), leak)
    for name, command in (
        ("orphan_has_its_own_output", "sleep 3600 >/dev/null"),
        ("orphan_writes", "while sleep 0.5; do echo line; done"),
    ):
        yield Scenario(f"shell-ok-{name}", substitution(command), healthy(QUIET), {3: healthy()})
    for run in (nginx, redis, postgresql, jvm, node):
        verdicts = (*QUIET, "unknown") if run in (jvm, node) else QUIET
        yield Scenario(f"server-ok-{run.__name__}", run, healthy(verdicts), {3: healthy()})
    yield Scenario("shell-ok-at_its_prompt", shell_at_its_prompt, healthy(["idle"]))
    yield Scenario("shell-ok-waits_for_a_sleep", script_waits_for_a_sleep, healthy())
