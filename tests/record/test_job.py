"""Choosing the job."""

import os
import sys
import uuid

import psutil
import pytest

from futextrace.model.errors import FutextraceError
from futextrace.record import naming, selectors
from futextrace.record.job import HOOK_MARK, Job
from futextrace.tracee import procfs
from tests.support.cli import FUTEXTRACE
from tests.support.jobs import PATIENCE, wait_until

WAIT = "echo ready; read line"


@pytest.fixture(autouse=True)
def apart_from_the_test(monkeypatch):
    """Job sees this process as futextrace, so let the jobs be somebody else's children."""
    monkeypatch.setattr(Job, "_is_helper", lambda self, stat: False)


def members(*specs):
    return set(Job.named(list(map(str, specs))).members)


def test_pids_lists_and_repeats(jobs):
    a, b, c = (jobs.start("sh", "-c", WAIT).pid for _ in range(3))
    assert members(a) == {a}
    assert members(f"{a}, {b}", c) == {a, b, c}


def test_scripts_executables_threads_and_thread_ids(jobs):
    name = uuid.uuid4().hex[:10]
    (jobs.folder / f"{name}-a-long-name.py").write_text(
        "import ctypes, threading\n"
        "def work():\n"
        f"    ctypes.CDLL(None).prctl(15, b'io-{name}')\n"
        "    input(f'ready {threading.get_native_id()}\\n')\n"
        "threading.Thread(target=work).start()"
    )
    job = jobs.start(sys.executable, "-X", "dev", f"./{name}-a-long-name.py")
    jobs.start("sh", "-c", WAIT, f"{name}-a-long-name.py")  # merely an argument
    for spec in (f"{name}-a-long-name.py", f"io-{name}", job.wait_for("ready")):
        assert members(spec) == {job.pid}
    assert job.pid in selectors.select([os.path.realpath(sys.executable)], set()).pids
    with pytest.raises(FutextraceError, match=f"Did you mean: {name}-a-long-name.py"):
        members(f"{name}-a-long-nmae.py")


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python3.12 -u -X dev a.py b.py", "a.py"),
        ("/venv/bin/python -um torch.distributed.run a.py", "torch.distributed.run"),
        ("python -mhttp.server", "http.server"),
        ("python -Ic secret", None),
        ("python -Rc secret", None),
        ("python -Rcsecret a.py", None),
        ("python -uW ignore a.py", "a.py"),
        ("python -uWignore::DeprecationWarning -Ximporttime a.py", "a.py"),
        ("python -X -c a.py", "a.py"),
        ("python -Rm pkg secret", "pkg"),
        ("python -u -- -odd.py secret", "-odd.py"),
        ("python - secret", None),
        ("bash -c secret", None),
        ("bash job.sh secret", "job.sh"),
        ("java -Xmx1g -jar app.jar", "app.jar"),
        ("vim a.py", None),
    ],
)
def test_the_script_of_a_command_line(command, script):
    assert naming.script_of(command.split()) == script


def test_descendants_join_and_stay_when_they_are_orphaned(jobs):
    script = f'sleep 999 & echo "old $!"; {WAIT}; setsid sleep 999 & echo "new $!"; read line'
    parent = jobs.start("sh", "-c", script)
    job = Job.named([str(parent.pid)])
    old = int(parent.wait_for("old"))
    assert set(job.members) == {parent.pid, old}
    parent.tell()
    new = int(parent.wait_for("new"))
    assert job.refresh() == [new]
    parent.tell()
    parent.process.wait()
    job.refresh()
    assert set(job.members) == {old, new}
    assert job.kill(set(job.members))[1] == []
    wait_until(lambda: not job.alive(), "the job to end")


def test_futextrace_is_passed_over_for_the_command_that_it_runs(jobs):
    command = ["sh", "-c", 'echo "ready $$"; read line']
    wrapper = jobs.start(*FUTEXTRACE, "record", "--backend", "ptrace", "--", *command)
    wait_until(
        lambda: len(psutil.Process(wrapper.pid).children(recursive=True)) >= 5, "its workers"
    )
    job = Job.named([str(wrapper.pid)])
    assert set(job.members) == {int(wrapper.wait_for("ready"))}


def test_a_slurm_job_with_a_step_that_starts_later(jobs):
    number = str(uuid.uuid4().int % 10**9)
    first = jobs.start("sh", "-c", WAIT, env={"SLURM_JOB_ID": number})
    jobs.start("sh", "-c", WAIT, env={"SLURM_JOB_ID": number + "1"})
    job = Job.named([f"slurm:{number}"])
    assert set(job.members) == {first.pid}
    second = jobs.start("sh", "-c", WAIT, env={"SLURM_JOB_ID": number})
    assert job.refresh() == [second.pid]


@pytest.fixture
def cgroup():
    """A new cgroup below the test's own, with no controllers, and its path in the hierarchy."""
    mounts = [p.mountpoint for p in psutil.disk_partitions(all=True) if p.fstype == "cgroup2"]
    own = procfs.read_text("/proc/self/cgroup").rpartition("0::")[2].strip().rstrip("/")
    path = f"{own}/futextrace-test-{uuid.uuid4().hex}"
    try:
        os.mkdir(mounts[0] + path)
    except (OSError, IndexError):
        pytest.skip("no writable cgroup2 hierarchy here")
    yield mounts[0] + path, path
    os.rmdir(mounts[0] + path)


def test_a_cgroup_by_folder_or_by_path(cgroup, jobs):
    folder, path = cgroup
    inside = jobs.start("sh", "-c", f"echo 0 > {folder}/cgroup.procs; {WAIT}")
    jobs.start("sh", "-c", WAIT)
    assert members(f"cgroup:{folder}") == members(f"cgroup:{path}/") == {inside.pid}
    with pytest.raises(FutextraceError, match="No process"):
        members(f"cgroup:{path[:-1]}")


def test_kill_spares_a_member_that_turns_out_to_be_the_hooks(jobs):
    mark = f"{HOOK_MARK.decode()}={os.getpid()}"
    script = (
        f"sh -c 'echo ready $$; read line; exec env {mark} sh -c \"echo marked; read line\"'; :"
    )
    started = jobs.start("sh", "-c", script)
    job = Job.of_command("sh", started.pid, None)
    job.disown_hook(1 << 30)
    assert job.refresh() == [int(started.wait_for("ready"))]
    started.tell()
    started.wait_for("marked")
    assert job.kill(set()) == ([started.pid], [])


def test_a_job_that_became_its_child_through_an_exec(jobs):
    """A shell execs its last command."""
    script = 'sleep 999 >/dev/null 2>&1 & echo "job $!" >&2; exec "$@" -p $!'
    why = jobs.start("sh", "-c", script, "sh", *FUTEXTRACE, "why", "--window", 0.2, ready=None)
    assert why.process.wait(PATIENCE) == 0, why.output()
    assert f"sleep {why.wait_for('job')} " in why.output()
