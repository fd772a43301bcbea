"""What a large multiprocessing pool costs: ./dev isolated python benchmarks/large_pools.py

`why` is the whole command with its default window and its workers, on pools that have been idle
for a second. `record` is measured on a pool that keeps every core busy with tasks of about 10 ms.
"""

import argparse
import compileall
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from core_speed import peak_megabytes
from overhead import WORKLOADS, measure_cost, running, show
from why_speed import WHY, run

import futextrace

SMALL, LARGE, BUSY = 30, 300, 128
SPAN = 90  # seconds


def pool(mode, workers):
    return running(sys.executable, WORKLOADS / "pool.py", mode, workers, ready="ready")


def measure_why(rounds):
    cpu = {}
    for workers in SMALL, LARGE:
        with pool("idle", workers) as job:
            time.sleep(1)
            why = (*WHY, "-p", job.pid)
            cpu[workers] = [run(why, f"IDLE  {workers + 1} processes")[1] for _ in range(rounds)]
            target = "4 s" if workers == LARGE else ""
            show(f"why on an idle Pool({workers}): CPU", cpu[workers], target, unit=" s")
            if workers == LARGE:
                print(f"  peak memory {peak_megabytes(why):.0f} MB, in one run (target 250 MB)")
    growth = statistics.median(cpu[LARGE]) / statistics.median(cpu[SMALL])
    print(f"  ten times the processes cost {growth:.1f} times as much (target 12)", flush=True)


def measure_record(_rounds):
    with tempfile.TemporaryDirectory() as folder, pool("busy", BUSY) as job:
        measure_cost(f"record, busy Pool({BUSY})", job.pid, Path(folder), SPAN, ("3%", ""))


def main():
    parts = {"why": measure_why, "record": measure_record}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this with ./dev isolated")
    compileall.compile_dir(futextrace.__path__[0], quiet=1)
    for name in arguments.only or parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
