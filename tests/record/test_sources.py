"""Source lines, and the guards on paths that a job chooses."""

import os
import subprocess
import sys
import time

import pytest

from futextrace.model.events import ProcessInfo
from futextrace.model.state import Frame
from futextrace.record import source_worker, sources
from futextrace.record.sources import Place, Sources
from futextrace.tracee import procfs
from tests.support.jobs import wait_until

NOBODY = 65534
TEXT = "".join(f"line {number}\n" for number in range(1, 21))


def start(jobs, setup=""):
    code = f"import os, time\n{setup}\nprint('ready', os.getpid(), flush=True)\ntime.sleep(1000)"
    return int(jobs.start(sys.executable, "-c", code).wait_for("ready"))


def place(pid, file, line, binary=None):
    info = ProcessInfo(0, pid, procfs.read_stat(pid).started, 1, "job", libraries=(str(binary),))
    return Place(info, Frame("work", binary and binary.name, str(file), line, binary is None))


def line_at(pid, file, line=10, binary=None):
    texts = Sources().read(0, [place(pid, file, line, binary)])
    return texts[0].lines[line - texts[0].first] if texts else None


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(sources, "DEADLINE", 60)


@pytest.fixture
def file(jobs):
    path = jobs.folder / "job.py"
    path.write_text(TEXT)
    return path


def rewrite_later(file):
    """With its old modification time, and more than a clock tick after the job began."""
    before, tick = file.stat(), time.time() + 0.03
    wait_until(lambda: time.time() > tick, "the clock")
    file.write_text(TEXT.upper())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_three_lines_on_either_side_of_a_bounded_number_of_places(jobs, file):
    pid = start(jobs)
    texts = Sources().read(0, [place(pid, file, line) for line in (10, 10, 1, 20, 21)])
    assert [(each.first, len(each.lines)) for each in texts] == [(7, 7), (1, 4), (17, 4)]
    assert line_at(pid, "job.py") == "line 10"
    late = [place(pid, file, line) for line in (*range(100, 100 + sources.MAX_PLACES), 10)]
    assert Sources().read(0, late) == []


def test_files_as_people_save_them(jobs):
    saved = {
        b"\xef\xbb\xbfa = 'caf\xc3\xa9'\n": (1, "a = 'café'"),
        b"a\r\nb\r\nc\r\n": (2, "b"),
        b"a\rb\rc": (3, "c"),
        b"#!/bin/python\n# -*- coding: latin-1 -*-\n" + 9 * b"\n" + b"'caf\xe9'": (12, "'café'"),
        b"a\n\x0c\n'\xe2\x80\xa8'\nb\n": (4, "b"),  # neither ends a line for Python
        b"if a:\n\tb  \n": (2, "    b"),
        b"caf\xe9\n": (1, "caf\ufffd"),
        b"a" * 1_000_000 + b"\nb\n": (1, "a" * 199 + "…"),
        b"# coding: zlib\na\n": (2, None),
        b"a\n\0\n": (1, None),
        b"a\n" + b"b" * source_worker.MAX_FILE: (1, None),
    }
    for number, data in enumerate(saved):
        (jobs.folder / f"{number}.py").write_bytes(data)
    pid = start(jobs)
    for number, (line, text) in enumerate(saved.values()):
        assert line_at(pid, jobs.folder / f"{number}.py", line) == text


def test_a_file_that_changed_is_read_only_for_a_later_program(jobs, file):
    reader, pid = Sources(), start(jobs)
    rewrite_later(file)
    assert reader.read(0, [place(pid, file, 1)]) == []
    assert reader.read(0, [place(start(jobs), file, 1)])[0].lines[0] == "LINE 1"


def test_a_forked_child_runs_what_its_parent_loaded(jobs, file):
    change = "time.sleep(0.05); open('job.py', 'a').write('more'); time.sleep(0.05)"
    assert line_at(start(jobs, f"{change}\nif os.fork(): os.wait()"), file) is None


def test_a_link_that_was_turned_to_an_old_file(jobs, file):
    pid = start(jobs, "time.sleep(0.05); os.symlink('job.py', 'current.py')")
    assert (line_at(pid, file), line_at(pid, jobs.folder / "current.py")) == ("line 10", None)


def test_a_file_that_is_newer_than_its_binary(jobs, file):
    binary = jobs.folder / "solver"
    binary.touch()
    pid = start(jobs)
    assert line_at(pid, file, binary=binary) == "line 10"
    os.utime(binary, (0, 0))
    assert line_at(pid, file, binary=binary) is None


def test_only_regular_files_are_opened(jobs):
    fifo = jobs.folder / "fifo.py"
    os.mkfifo(fifo)
    writer = jobs.start("sh", "-c", "echo ready; echo unread > fifo.py")
    pid = start(jobs)
    for path in (fifo, jobs.folder, "/dev/zero", "/proc/self/status", "missing.py", "a\0b"):
        assert line_at(pid, path, 1) is None
    assert fifo.read_text() == "unread\n", writer.output()


def test_no_path_leads_out_of_the_root_or_past_the_jobs_rights(jobs, file):
    root = jobs.folder / "root"
    root.mkdir(0o755)
    for name, mode, owner in ("open", 0o644, 0), ("roots", 0o640, 0), ("own", 0o600, NOBODY):
        (root / name).write_text(TEXT)
        (root / name).chmod(mode)
        os.chown(root / name, owner, owner)
    for name, target in {"inside": "/open", "absolute": file, "relative": "../job.py"}.items():
        (root / name).symlink_to(target)
    pid = start(
        jobs, f"os.chroot('root'); os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})"
    )
    paths = ("/open", "/own", "/inside", "/roots", "/absolute", "/relative", "/../job.py", file)
    assert [path for path in paths if line_at(pid, path)] == ["/open", "/own", "/inside"]


def test_a_root_without_capabilities_gains_none(jobs, file):
    file.chmod(0o600)
    os.chown(file, NOBODY, NOBODY)
    limited = jobs.start("setpriv", "--bounding-set=-all", "sh", "-c", "echo ready; read _")
    assert (line_at(start(jobs), file), line_at(limited.pid, file)) == ("line 10", None)


def test_a_read_that_never_returns_is_given_up_for_good(jobs, file, monkeypatch):
    """A sleep in the worker's read stands in for a dead mount."""
    stuck = (
        "import time, futextrace.record.source_worker as w; w._read = lambda *_: time.sleep(999)"
    )
    monkeypatch.setattr(sources, "_START", sources._START.replace("from", f"{stuck}; from"))
    monkeypatch.setattr(sources, "DEADLINE", 0.1)
    reader, pid = Sources(), start(jobs)
    assert reader.read(0, [place(pid, file, 10)]) == []
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it tried again"))
    assert reader.read(0, [place(pid, file, 11)]) == []
