"""`why --nodes` with prefixes that misbehave, its bad input, `why -o -`, and schedulers' jobs."""

import json
import os
import shlex
import subprocess
import sys
import uuid

import psutil
import pytest

from futextrace.cli.main import main
from futextrace.monitor.cluster import relay
from futextrace.record.job import Job
from tests.support.cli import FUTEXTRACE, Report, futextrace, report
from tests.support.jobs import PATIENCE, build, wait_until

ODD_NAME = "a b;$(touch run)`touch run`'\"%h~{node}é"
# Every node is this machine, behind a shell as with ssh.
PREFIX = r"""node=$1; shift
case $node in
noisy) printf 'Welcome\r\n\377\000no line end'; sh -c "$*" | sed 's/^/0: /; s/$/\r/'; echo logout ;;
deaf) exec "$@" </dev/null ;;
bare) PATH=/nowhere exec /bin/sh -c "/nowhere/futextrace why" ;;
down) echo "ssh: connect to host down: No route to host" >&2; exit 255 ;;
slow) sleep 1000 & echo $! >slow.pid; wait ;;
flood) exec tr '\0' x </dev/zero ;;
esac
"""


def on_nodes(jobs, nodes, *arguments):
    (jobs.folder / "prefix.sh").write_text(PREFIX)
    words = "why", "--nodes", nodes, "--via", "sh prefix.sh {node}", *arguments
    return futextrace(*words, cwd=jobs.folder)


def deadlock(jobs, name="bank"):
    (jobs.folder / "cue").touch()
    program = jobs.folder / name
    program.symlink_to(build("tui/deadlock_on_cue.c", name="bank"))
    return jobs.start(program, jobs.folder / "cue")


def test_noise_loses_no_trace_and_a_selector_stays_text(jobs):
    deadlock(jobs, ODD_NAME)
    flags = "-p", ODD_NAME, "--json", "--timeout", PATIENCE, "-o", "{host}.ftx"
    found = Report.of(on_nodes(jobs, "noisy,deaf,bare,down", *flags))
    found.expect("deadlock")
    reasons = {each["node"]: each["reason"] for each in found["suspects"]}
    assert reasons == {"bare": "not-installed", "down": "unreachable"}
    assert not report(jobs.folder / "noisy.ftx")["blind_spots"]
    assert not (jobs.folder / "run").exists()


def test_a_node_that_never_answers_is_named_and_leaves_no_process(jobs):
    result = on_nodes(jobs, "slow,down", "-p", "1", "--timeout", "1")
    assert result.returncode == 1 and "slow did not answer within 1 s" in result.stdout
    assert "Suspects" in result.stdout and "No route to host" in result.stdout
    left = int((jobs.folder / "slow.pid").read_text())
    wait_until(lambda: not psutil.pid_exists(left), "the prefix's child to end")


@pytest.mark.slow
def test_an_interruption_leaves_no_process(jobs):
    (jobs.folder / "prefix.sh").write_text(PREFIX)
    words = "why", "-p", 1, "--nodes", "slow", "--via", "sh prefix.sh {node}", "--timeout", 1000
    asking, noted = jobs.start(*FUTEXTRACE, *words, ready=None), jobs.folder / "slow.pid"
    left = int(wait_until(lambda: noted.exists() and noted.read_text(), "the prefix"))
    asking.process.terminate()
    assert asking.process.wait(PATIENCE) == 130
    wait_until(lambda: not psutil.pid_exists(left), "the prefix's child to end")


@pytest.mark.slow
def test_endless_output_and_a_missing_job_are_named(jobs):
    result = on_nodes(jobs, "flood,deaf", "-p", "nothing-at-all", "--json", "--timeout", PATIENCE)
    texts = {each["node"]: each["text"] for each in json.loads(result.stdout)["suspects"]}
    assert "more than 64 MB" in texts["flood"] and "No process is named" in texts["deaf"]


@pytest.mark.parametrize("word", [ODD_NAME, "", "a,b", "\udcff\n", "--job=-x"])
def test_a_request_is_one_word_that_no_shell_acts_on(word):
    request = relay.request([word, "b"])
    assert shlex.quote(request) == request
    assert relay.words_of(request.partition("=")[2]) == [word, "b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nodes=-oProxyCommand=x -p 1", "not a node's name"),
        ("--nodes 'a;b' -p 1", "not a node's name"),
        ("--nodes 'gpu[1-' -p 1", "not a node set"),
        ("--nodes '' -p 1", "--nodes ''"),
        ("--nodes 'n[1-99999999999]' -p 1", "more than 4,096"),
        ("--nodes 'r[1-999]n[1-999]c[1-999]' -p 1", "more than 4,096"),
        ("--nodes job -p train.py", "needs one Slurm job"),
        ("--nodes a -p 1 --via 'kubectl exec'", "has no {node}"),
        ('--nodes a -p 1 --via "x \'{node}"', "cannot be split"),
        ("--nodes a,b -p 1 --via 'false {node}' -o x.ftx", "Put {host}"),
        ("--nodes a -p pbs:x", "pbs:4711"),
        ("--nodes a -p lsf:1[", "lsf:4711"),
        ("--nodes a --core core", "needs a live job"),
        ("-p 1 --via ssh", "--via needs --nodes"),
    ],
)
def test_bad_usage(words, message, capsys):
    assert main(["why", *shlex.split(words)]) == 2
    assert message in capsys.readouterr().err


def test_a_trace_on_standard_output(jobs):
    command = [*FUTEXTRACE, "why", "-p", str(deadlock(jobs).pid), "-o", "-", "--json"]
    result = subprocess.run(command, capture_output=True, cwd=jobs.folder, timeout=PATIENCE)
    (jobs.folder / "piped.ftx").write_bytes(result.stdout)
    saved = report(jobs.folder / "piped.ftx")
    assert result.returncode == 3 and not saved["blind_spots"]
    assert json.loads(result.stderr)["summary"] == saved["summary"]
    assert not (jobs.folder / "-").exists()


def test_a_trace_is_not_written_to_a_terminal():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "futextrace", "why", "-p", "1", "-o", "-"]
    result = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, timeout=PATIENCE)
    os.close(ours), os.close(theirs)
    assert result.returncode == 2 and b"Redirect it" in result.stderr


def test_jobs_of_pbs_and_lsf_are_known_by_their_variables(jobs):
    n = uuid.uuid4().int % 10**9

    def start(**variables):
        return jobs.start("sh", "-c", "echo ready; read line", env=variables).pid

    plain, task = start(PBS_JOBID=f"{n}.pbs01.site"), start(PBS_JOBID=f"{n}[3].pbs01.site")
    first, second = (start(LSB_JOBID=str(n), LSB_JOBINDEX=index) for index in "12")
    start(PBS_JOBID=f"{n}1.pbs01.site", LSB_JOBID=f"{n}1")
    for selector, members in {
        f"pbs:{n}": {plain, task},
        f"pbs:{n}.pbs01": {plain, task},
        f"pbs:{n}[3]": {task},
        f"lsf:{n}": {first, second},
        f"lsf:{n}[2]": {second},
    }.items():
        assert set(Job.named([selector]).members) == members, selector
