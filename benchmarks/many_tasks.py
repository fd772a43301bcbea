"""What asyncio's tasks cost: ./dev isolated python benchmarks/many_tasks.py

`why` is the whole command with its default window, on a loop that keeps ticking. `record` is
measured after its first rounds, together with its helper processes.
"""

import argparse
import compileall
import os
import sys
import tempfile
from pathlib import Path

from overhead import WORKLOADS, measure_cost, running, show
from why_speed import WHY, run

import futextrace

TASKS, CONNECTIONS = 10_000, 100
SPAN = 60  # seconds: six rounds


def workload(mode, count):
    return running(sys.executable, WORKLOADS / "tasks.py", mode, count, ready="ready")


def measure_why(rounds):
    with workload("hung", TASKS) as job:
        # They are on one line of the report only if they were all counted, and grouped.
        used = [run((*WHY, "-p", job.pid), f": {TASKS:,} tasks")[1] for _ in range(rounds)]
    show(f"why on {TASKS:,} tasks: CPU", used, "< 3 s", unit=" s")


def measure_record(_rounds):
    with tempfile.TemporaryDirectory() as folder, workload("idle", CONNECTIONS) as job:
        measure_cost("record, idle asyncio", job.pid, Path(folder), SPAN, ("1%", ""))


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
