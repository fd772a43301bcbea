"""What asyncio's tasks cost: ./dev isolated python benchmarks/many_tasks.py

`why` is the whole command with its default window, on a loop that keeps ticking. `record` is
measured after its first rounds, together with its helper processes.
"""

import argparse
import compileall
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from overhead import WORKLOADS, record, running, show
from why_speed import WHY, run

import futextrace

TASKS, CONNECTIONS = 10_000, 100
WARM_UP, SPAN = 10.0, 20.0  # seconds


def workload(mode, count):
    return running(sys.executable, WORKLOADS / "tasks.py", mode, count, ready="ready")


def measure_why(rounds):
    with workload("hung", TASKS) as job:
        # They are on one line of the report only if they were all counted, and grouped.
        used = [run((*WHY, "-p", job.pid), f": {TASKS:,} tasks")[1] for _ in range(rounds)]
    show(f"why on {TASKS:,} tasks: CPU", used, "< 3 s", unit=" s")


def cpu_of(pid):
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))


def measure_record(rounds):
    shares = []
    with (
        tempfile.TemporaryDirectory() as folder,
        workload("idle", CONNECTIONS) as job,
        record(job.pid, Path(folder)) as recorder,
    ):
        time.sleep(WARM_UP)
        for _ in range(rounds):
            used, began = cpu_of(recorder.pid), time.monotonic()
            time.sleep(SPAN)
            shares.append(100 * (cpu_of(recorder.pid) - used) / (time.monotonic() - began))
    show(f"record on {CONNECTIONS} idle connections: a core", shares, "<= 1%", unit="%")


def main():
    parts = {"why": measure_why, "record": measure_record}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this with ./dev isolated: the server listens on a socket")
    compileall.compile_dir(futextrace.__path__[0], quiet=1)
    for name in arguments.only or parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
