"""futextrace reaches for nothing that a job or a trace merely names."""

import select
import shutil
import socket
import subprocess
import sys

import pytest

from futextrace.model.events import ProcessInfo
from futextrace.trace.reader import open_trace
from tests.support.bank import bank_program, deadlocked_bank
from tests.support.cli import Report, futextrace, why

AUDITED = """
import sys
from futextrace.cli.main import main
def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "ctypes.dlopen", "subprocess.Popen"):
        print("touched", arguments[:2], file=sys.stderr)
sys.addaudithook(audit)
sys.exit(main())
"""


def test_nothing_is_fetched_for_a_stripped_binary(jobs, monkeypatch):
    program = jobs.folder / "stripped"
    subprocess.run(["objcopy", "-S", bank_program(), program], check=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.getsockname()[1]}/")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(jobs.folder / "cache"))
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        found = why(deadlocked_bank(jobs, program))
        assert any(name.startswith("0x") for name in found.functions())  # symbols were missed
        assert select.select([server], [], [], 0)[0] == []


@pytest.mark.parametrize(
    "command",
    [["report", "-v"], *(["export", "--format", f, "-o", "out"] for f in ("html", "perfetto"))],
    ids=["report", "html", "perfetto"],
)
def test_reading_a_trace_opens_no_path_that_it_names(jobs, command):
    program = shutil.copy(bank_program(), jobs.folder / "named-in-the-trace")
    job, trace = deadlocked_bank(jobs, program), jobs.folder / "job.ftx"
    Report.of(futextrace("why", "-p", job.pid, "--json", "-o", trace))
    infos = [event for event in open_trace(trace).events() if isinstance(event, ProcessInfo)]
    named = {path for info in infos for path in info.libraries}
    assert str(program) in named
    audited = [sys.executable, "-c", AUDITED, *command, trace]
    result = subprocess.run(audited, capture_output=True, text=True, cwd=jobs.folder, timeout=240)
    assert result.returncode in (0, 3), result.stderr
    assert str(trace) in result.stderr
    assert [path for path in named if path in result.stderr] == []
