"""`record -- CMD` is a transparent wrapper."""

import os
import pty
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest

from futextrace.model.events import Executed, Exited, Spawned
from futextrace.trace.reader import open_trace
from tests.support.bank import bank_program
from tests.support.cli import FUTEXTRACE, futextrace, report
from tests.support.jobs import PROGRAMS, wait_until

pytestmark = pytest.mark.live
RECORD = ("record", "--backend", "ptrace", "-o", "job.ftx")
SIGNALS = (sys.executable, PROGRAMS / "cli" / "signals.py")


def wrap(jobs, *command, flags=(), **options):
    return jobs.start(*FUTEXTRACE, *RECORD, *flags, "--", *command, **options)


def signals_seen(job):
    """After a marker has made the same journey, so that a duplicate would have arrived."""
    job.process.send_signal(signal.SIGRTMIN)
    job.wait_for("got SIGRTMIN")
    return [line[4:] for line in job.output().splitlines() if line.startswith("got ")][:-1]


def test_input_output_and_status_pass_through(tmp_path):
    command = ["sh", "-c", 'cat; echo "$@" >&2; exit 42', "sh", "-p", "--", "--json"]
    result = futextrace(*RECORD, "--", *command, input="some input", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (42, "some input")
    assert "\n-p -- --json\n" in result.stderr
    assert "job.ftx" in result.stderr.splitlines()[-1]
    assert report(tmp_path / "job.ftx")["verdict"] == "running"


def test_the_command_starts_as_it_would_without_the_wrapper(tmp_path):
    show = "env; ls /proc/$$/fd; ulimit -n; umask; exec grep -E '^Sig(Ign|Blk)' /proc/self/status"
    outer = ["sh", "-c", 'trap "" HUP INT; ulimit -Sn 500; exec "$@" 7</dev/null', "sh"]

    def run(*wrapper):
        command = [*outer, *wrapper, "sh", "-c", show]
        environment = {"PATH": os.environ["PATH"], "ODD": "a\nb"}
        return subprocess.check_output(command, env=environment, cwd=tmp_path, timeout=120)

    assert run(*FUTEXTRACE, *RECORD, "--") == run()


def test_what_the_command_closes_is_closed(jobs):
    pipes = os.pipe(), os.pipe()
    script = f"exec >&- {pipes[1][1]}>&-; read line"
    options = {"stdout": pipes[0][1], "pass_fds": [pipes[1][1]], "stderr": subprocess.DEVNULL}
    job = wrap(jobs, "bash", "-c", script, ready=None, **options)
    for reading, writing in pipes:
        os.close(writing)
        assert select.select([reading], [], [], 120)[0] and os.read(reading, 1) == b""
        os.close(reading)
    assert job.process.poll() is None


def test_death_by_a_signal_is_passed_on(tmp_path):
    result = futextrace(*RECORD, "--", "sh", "-c", "kill -USR2 $$", cwd=tmp_path)
    assert result.returncode == -signal.SIGUSR2


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["wrapper", "group"])
def test_each_signal_arrives_once(jobs, send):
    job = wrap(jobs, *SIGNALS)
    names = ["SIGUSR1", "SIGABRT", "SIGHUP", "SIGTERM", "SIGINT"]
    for name in names:
        send(job.pid, signal.Signals[name])
        job.wait_for(f"got {name}")
    assert signals_seen(job) == names
    job.wait_for("Saved")  # SIGTERM ends the recording, but the wrapper waits for the command
    job.tell("9")
    assert job.process.wait(60) == 9


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["wrapper", "group"])
def test_the_command_stops_and_continues_with_the_wrapper(jobs, send):
    # A group of its own under this process, since an orphaned one ignores SIGTSTP.
    command = ["sh", "-c", 'echo "ready $$"; read status; exit $status']
    job = wrap(jobs, *command, start_new_session=False, preexec_fn=os.setpgrp)
    both = psutil.Process(job.pid), psutil.Process(int(job.wait_for("ready")))

    def stopped():
        return [each.status() == psutil.STATUS_STOPPED for each in both]

    for number in (signal.SIGTSTP, signal.SIGTTIN) * 3:  # some while it is passing SIGCONT on
        send(job.pid, number)
        wait_until(lambda: all(stopped()), "both to stop")
        send(job.pid, signal.SIGCONT)
        wait_until(lambda: not any(stopped()), "both to continue")
    for gap in 0, 0.01, 0.03, 0.05:  # while the wrapper is passing the stop on
        send(job.pid, signal.SIGTSTP)
        time.sleep(gap)
        send(job.pid, signal.SIGCONT)
    job.tell("8")
    assert job.process.wait(60) == 8


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(jobs):
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", *FUTEXTRACE, *RECORD, "--", *SIGNALS]
    job = jobs.start(*command, stdin=terminal, start_new_session=False)
    os.write(master, b"\x03")
    job.wait_for("got SIGINT")
    assert signals_seen(job) == ["SIGINT"]
    os.write(master, b"5\n")
    assert job.process.wait(60) == 5
    os.close(master)
    os.close(terminal)


def test_the_command_outlives_a_recorder_that_crashes(jobs):
    job = wrap(jobs, *SIGNALS)
    psutil.Process(int(job.wait_for("ready"))).parent().kill()
    job.wait_for("futextrace: the recorder was killed")
    assert signals_seen(job) == []
    job.tell("6")
    assert job.process.wait(60) == 6


def test_killing_the_wrapper_leaves_the_command_and_nothing_else(jobs):
    job = wrap(jobs, *SIGNALS)
    command = psutil.Process(int(job.wait_for("ready")))
    ours = set(psutil.Process(job.pid).children(recursive=True)) - {command}
    job.process.kill()
    wait_until(lambda: not any(each.is_running() for each in ours), "the helpers to end")
    command.send_signal(signal.SIGUSR1)
    wait_until(lambda: "got SIGUSR1" in job.output(), "the command to answer")


def test_the_wrapper_waits_for_the_command_after_the_duration(jobs):
    job = wrap(jobs, *SIGNALS, flags=["--duration", 1])
    job.wait_for("Saved")
    job.tell("4")
    assert job.process.wait(60) == 4


def test_a_hung_command_gives_status_3_and_stays_for_a_debugger(jobs):
    # In a session of its own and orphaned at once: only the subreaper can tell whose it is.
    script = 'setsid -f sh -c \'echo "pid $$"; exec "$0" deadlock </dev/null\' "$0"; read line'
    job = wrap(jobs, "sh", "-c", script, bank_program(), flags=["--until-hang"])
    assert job.process.wait(120) == 3
    finding = report(jobs.folder / "job.ftx").expect("deadlock", "deposit", "withdraw")
    assert finding["threads"][0]["pid"] == int(job.wait_for("pid"))
    assert psutil.Process(int(job.wait_for("pid"))).status() == psutil.STATUS_SLEEPING


@pytest.mark.parametrize(
    ("program", "status"),
    [("no-such-program", 127), ("./missing", 127), ("./plain", 126), ("./junk", 126), ("/", 126)],
)
def test_a_command_that_cannot_start_leaves_no_trace(tmp_path, program, status):
    (tmp_path / "plain").write_text("true")
    (tmp_path / "junk").write_bytes(b"\0\1\2")
    (tmp_path / "junk").chmod(0o755)
    result = futextrace(*RECORD, "--", program, cwd=tmp_path)
    assert result.returncode == status
    assert f"Cannot run {program}" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"plain", "junk"}


def test_the_command_is_not_run_if_the_trace_cannot_be_made(tmp_path):
    result = futextrace("record", "-o", "no/folder.ftx", "--", "touch", "ran", cwd=tmp_path)
    assert result.returncode == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.ebpf
def test_the_probes_see_the_command_from_its_first_instruction(tmp_path):
    command = ["sh", "-c", "/bin/false; exit 5"]
    result = futextrace("record", "--backend=ebpf", "-o", "job.ftx", "--", *command, cwd=tmp_path)
    assert result.returncode == 5
    events = list(open_trace(tmp_path / "job.ftx").events())
    assert [e.name for e in events if isinstance(e, Executed)] == ["sh", "false"]
    assert sum(isinstance(event, Spawned) for event in events) == 1
    assert [e.status for e in events if isinstance(e, Exited) and e.tid is None] == [1, 5]
