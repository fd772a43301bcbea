"""Builds and starts test programs. A program prints a line "ready" once it is in position."""

import contextlib
import hashlib
import os
import subprocess
import time
import uuid
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
CACHE = ROOT / ".cache"
BUILT = CACHE / "built"  # the only part of it that a guest of vm/run can write
# Under emulation, compiling the probes alone takes a minute.
PATIENCE = 900 if os.environ.get("FUTEXTRACE_VM") else 120


def wait_until(condition, what, timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def children_running(words):
    """This process's children with `words` in their command line. A zombie has none."""
    children = (
        p for p in psutil.process_iter(["ppid", "cmdline"]) if p.info["ppid"] == os.getpid()
    )
    return [child for child in children if words in " ".join(child.info["cmdline"] or ())]


def build(source, *flags, compiler=None, name=None):
    """Compile a file of tests/programs as users ship it: -O2, no frame pointers or debug info."""
    source = PROGRAMS / source
    compiler = compiler or ("g++" if source.suffix == ".cpp" else "gcc")
    inputs = [source, *sorted(source.parent.glob("*.h"))]
    recipe = repr((compiler, flags, source, [path.read_bytes() for path in inputs]))
    output = BUILT / hashlib.sha1(recipe.encode()).hexdigest() / (name or source.stem)
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        partial = output.with_name(f"partial-{uuid.uuid4().hex}")
        command = [compiler, "-O2", "-fomit-frame-pointer", "-pthread", source, "-o", partial]
        subprocess.run([*command, *flags], check=True)
        partial.rename(output)
    return output


class Job:
    def __init__(self, process, log):
        self.process = process
        self.pid = process.pid
        self.log = log

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, word, count=1):
        """Wait until `count` lines start with `word`, and return the rest of the last one."""

        def printed():
            ended = self.process.poll() is not None
            lines = [line for line in self.output().split("\n")[:-1] if line.startswith(word)]
            assert len(lines) >= count or not ended, f"ended before {word!r}:\n{self.output()}"
            return lines if len(lines) >= count else None

        return wait_until(printed, f"{word!r} in {self.log}")[count - 1][len(word) :].strip()

    def tell(self, line="go"):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()


class Jobs:
    def __init__(self, folder):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        self._jobs = []

    def start(self, *command, ready="ready", env=None, **options):
        """Start a program with its output in a file, and wait for `ready` unless that is None."""
        log = self.folder / f"job-{len(self._jobs)}.log"
        with log.open("wb") as output:
            defaults = {
                "stdin": subprocess.PIPE,
                "stdout": output,
                "stderr": subprocess.STDOUT,
                "cwd": self.folder,
                "start_new_session": True,
            }
            marked = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {}), "TEST_JOB": self._mark}
            process = subprocess.Popen(list(map(str, command)), env=marked, **defaults | options)
        job = Job(process, log)
        self._jobs.append(job)
        if ready:
            job.wait_for(ready)
        return job

    def end_all(self):
        # The mark finds orphans, and the tree finds programs that overwrite their environment.
        ours = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_JOB") == self._mark:
                    ours.add(process)
        for job in self._jobs:
            if job.process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    root = psutil.Process(job.pid)
                    ours.update([root, *root.children(recursive=True)])
        for process in ours:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for job in self._jobs:
            job.process.wait()
            if job.process.stdin:
                with contextlib.suppress(OSError):
                    job.process.stdin.close()
