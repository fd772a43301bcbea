"""Each mistake gets one clear message, before anything is attached."""

import os
import resource
import subprocess
import sys

import pytest

from futextrace.cli.arguments import duration, size
from futextrace.model.events import ProcessSample
from futextrace.model.state import ThreadSample
from futextrace.trace.chunks import pack_events
from tests.support.cli import futextrace, report
from tests.support.snapshots import started
from tests.trace.files import with_chunks, write_trace


def refusal(result, status):
    assert (result.returncode, result.stdout) == (status, "")
    assert "Traceback" not in result.stderr
    assert status == 2 or len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@pytest.mark.live
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "usage:"),
        ("why", 2, "-p"),
        ("why -p 99999999", 1, "no process 99999999"),
        ("why -p 0", 1, "no process 0"),
        ("why -p ,", 2, "-p is empty"),
        ("why -p no-such-name", 1, "No process is named 'no-such-name'"),
        ("why -p cgroup:/no/such", 1, "cgroup:/no/such"),
        ("why -p slurm:x", 2, "slurm:4711"),
        ("why -p 1 --window nan", 2, "not a time"),
        ("why -p 1 --json --markdown", 2, "not allowed with"),
        ("record", 2, "exactly one way"),
        ("record -p 99999999 -- true", 2, "exactly one way"),
        ("record -p 99999999", 1, "no process 99999999"),
        ("record -a --kill --backend ptrace -o no/folder.ftx", 2, "every process"),
        ("record --duration 0 -- true", 2, "longer than 0"),
        ("record --max-size 10 -- true", 2, "at least 64K"),
        ("record --probe condvar --no-uprobes -- true", 2, "needs uprobes"),
        ("record -o no/folder.ftx -- true", 1, "Cannot write no/folder.ftx"),
        ("record -o . -- true", 1, "a folder"),
        ("report missing.ftx", 1, "missing.ftx"),
        (f"report {__file__}", 1, "not a"),
        ("demo nothing", 2, "'gil'"),
    ],
)
def test_a_mistake(tmp_path, arguments, status, message):
    assert message in refusal(futextrace(*arguments.split(), cwd=tmp_path), status)
    assert not list(tmp_path.iterdir())


@pytest.mark.live
def test_futextrace_cannot_be_its_own_job():
    command = ["sh", "-c", 'exec "$0" -m futextrace why -p $$', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "futextrace itself" in refusal(result, 1)


def test_a_file_is_replaced_only_with_force(jobs):
    job = jobs.start("sh", "-c", "echo ready; read line")
    trace = jobs.folder / "precious.ftx"
    trace.write_text("precious")
    arguments = ["-p", job.pid, "-o", trace]
    for command in ("why", "record"):
        assert "--force" in refusal(futextrace(command, *arguments), 1)
    assert trace.read_text() == "precious"
    assert futextrace("why", *arguments, "--force", "--window", "1.2").returncode == 0
    assert report(trace)["backend"] == "ptrace"
    assert os.stat(trace).st_mode & 0o777 == 0o600
    assert "outside the recording" in refusal(futextrace("report", trace, "--at", "1h"), 2)


def test_a_trace_that_inflates_beyond_the_memory_limit(tmp_path):
    threads = tuple(ThreadSample(0, 0, "", "S", 0.0, 0) for _ in range(20_000))
    chunks = (pack_events([ProcessSample(101.0, pid, threads)])[0] for pid in range(150))
    path = with_chunks(tmp_path / "job.ftx", *chunks)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    assert "Out of memory" in refusal(futextrace("report", path, preexec_fn=cap), 1)


def test_an_export_to_a_closed_output(tmp_path):
    path = write_trace(tmp_path / "job.ftx", [started()])
    arguments = ["export", path, "--format", "perfetto", "-o", "-"]
    assert "closed" in refusal(futextrace(*arguments, preexec_fn=lambda: os.close(1)), 1)


def test_a_trace_with_no_samples_says_nothing_of_the_job(tmp_path):
    assert report(write_trace(tmp_path / "job.ftx", [started()]))["verdict"] == "unknown"


def test_units():
    assert [duration(text) for text in ("90", "1.5m", "2h", "250ms")] == [90, 90, 7200, 0.25]
    assert [size(text) for text in ("65536", "1M", "2 GiB")] == [1 << 16, 1 << 20, 2 << 30]


def test_parsing_the_arguments_imports_nothing_large():
    script = "import sys, futextrace.cli.main as m; m.make_parser(); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"textual", "rich", "msgspec", "zstandard", "elftools", "psutil", "bcc"}
