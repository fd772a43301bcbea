"""Takes cores of test programs. None is ever committed."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.jobs import PATIENCE, wait_until


def gcore(pid, folder):
    """As `gcore`, less the seconds that gdb spends on symbols."""
    core = folder / f"gcore.{pid}"
    settings = ("-iex", "set auto-solib-add off", "-iex", "set debuginfod enabled off")
    command = ["gdb", "-nx", "-batch", "--readnever", *settings, "-p", str(pid)]
    result = subprocess.run(
        [*command, "-ex", f"gcore {core}"], capture_output=True, text=True, timeout=PATIENCE
    )
    assert core.exists(), result.stderr
    return core


def kernel_core(job, folder, number=signal.SIGABRT):
    """Ends the job, which must be working in `folder`."""
    pattern = Path("/proc/sys/kernel/core_pattern").read_text().strip()
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    if not pattern.startswith("core") or "/" in pattern or limit != resource.RLIM_INFINITY:
        pytest.skip("the kernel does not write cores to the working folder here")
    resource.prlimit(job.pid, resource.RLIMIT_CORE, (limit, limit))
    os.kill(job.pid, number)
    wait_until(lambda: job.process.poll() is not None, "the core to be written")
    (core,) = folder.glob("core*")
    return core.rename(folder / f"kernel.{job.pid}")
