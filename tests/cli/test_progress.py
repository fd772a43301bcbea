"""Long work shows how far it is, on a terminal and nowhere else."""

import os
import pty
import subprocess
import sys

import pytest

from tests.corpus.table import SCENARIOS
from tests.support.bank import deadlocked_bank

# Every step counts as long.
FUTEXTRACE = (
    sys.executable,
    "-c",
    "import sys; from futextrace.cli import main, status_line; status_line._LONG = 0;"
    "sys.exit(main.main(sys.argv[1:]))",
)
TRACE = SCENARIOS["native-two_mutexes"].traces[0]


def on_terminal(*arguments, command=FUTEXTRACE):
    """What it drew on standard error."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    words = [*command, *map(str, arguments)]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, timeout=120)
    os.write(theirs, b"$")
    drawn = b""
    while not drawn.endswith(b"$"):
        drawn += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    return drawn[:-1].decode()


@pytest.mark.parametrize("words", [["report"], ["export", "--format", "dot", "-o", "-"]])
def test_it_is_drawn_and_then_wiped(words):
    drawn = on_terminal(*words, TRACE)
    assert "\rfinding the cause" in drawn
    assert drawn.endswith("\r\x1b[K")


def test_why_counts_processes(jobs):
    pids = ",".join(str(deadlocked_bank(jobs).pid) for _ in range(2))
    assert "\rreading processes: 0 of 2" in on_terminal("why", "-p", pids)


def test_short_work_and_pipes_show_nothing():
    assert on_terminal("report", TRACE, command=(sys.executable, "-m", "futextrace")) == ""
    assert subprocess.run([*FUTEXTRACE, "report", TRACE], capture_output=True).stderr == b""
