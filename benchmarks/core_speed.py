"""`why --core` beside pystack, on torch: ./dev isolated python benchmarks/core_speed.py

The tools take turns on the same core. A figure is a median with its 95% confidence interval.
Memory is measured in a run of its own, as the peak of each of a tool's processes, added up.
"""

import argparse
import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from overhead import WORKLOADS, running, show
from why_speed import WHY, run

import futextrace
from futextrace.tracee.procfs import read_children


def take_core(folder):
    """Of a rank that waits in an all-reduce."""
    with running(sys.executable, WORKLOADS / "hung_ranks.py", folder, ready="ready"):
        pid = (folder / "pids").read_text().split()[1]
        time.sleep(2)
        gdb = ("gdb", "-nx", "-batch", "--readnever", "-iex", "set auto-solib-add off", "-p", pid)
        subprocess.run([*gdb, "-ex", f"gcore {folder}/core"], check=True, capture_output=True)
    return folder / "core"


def peak_megabytes(command):
    peaks = {}
    tool = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while tool.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for pid in (tool.pid, *read_children(tool.pid)):  # psutil would read every process
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024
        time.sleep(0.002)
    return sum(peaks.values()) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this with ./dev isolated: the ranks listen on a socket")
    compileall.compile_dir(futextrace.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        core = take_core(Path(folder))
        tools = {
            "why": (*WHY, "--verbose", "--core", core),
            "pystack": ("pystack", "core", "--native-all", core, sys.executable),
        }
        print(f"the core has {core.stat().st_size / 1e6:.0f} MB")
        memory = {name: peak_megabytes(command) for name, command in tools.items()}  # fills caches
        seconds = {name: [] for name in tools}
        for _ in range(rounds):
            for name, command in tools.items():
                seconds[name].append(run(command, "hung_ranks.py")[0])
    for name, values in seconds.items():
        show(f"torch core: {name}", values, unit=" s")
    ratios = [theirs / ours for ours, theirs in zip(*seconds.values(), strict=True)]
    show("torch core: pystack / why", ratios, ">= 1")
    print(f"memory: why {memory['why']:.0f} MB (target < 300), pystack {memory['pystack']:.0f} MB")


if __name__ == "__main__":
    main()
