"""How fast `why` is beside its peers: ./dev isolated python benchmarks/why_speed.py

The tools take turns on the same hung job. A figure is a median with its 95% confidence interval.
`why` is timed as a whole command with the shortest window, less that one pause between its looks.
"""

import argparse
import compileall
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from overhead import WORKLOADS, running, show

import futextrace

CROWD = Path(__file__).resolve().parents[1] / "tests" / "programs" / "stacks" / "crowd.c"
WHY = (sys.executable, "-m", "futextrace", "why")
SHORTEST_WINDOW = 0.21
GDB = ("gdb", "-nx", "-batch", "-ex", "thread apply all bt", "-p")
GDB_ROUNDS = 1  # it takes half a minute a round


def run(command, expected):
    """Seconds on the clock and of CPU, for a command whose output must show that it worked."""
    offline = {**os.environ, "DEBUGINFOD_URLS": ""}
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=offline)
    elapsed = time.monotonic() - began
    if expected not in result.stdout:
        sys.exit(f"{command[0]} did not show {expected}:\n{result.stdout[-500:]}{result.stderr}")
    return elapsed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def compare(title, pids, expected, peers, rounds):
    """`peers` has each tool's command, which takes one pid, its rounds and the target."""
    why = (*WHY, "--verbose", "--window", SHORTEST_WINDOW, "-p", ",".join(map(str, pids)))
    run(why, expected)  # fills the page cache
    seconds, ratios, cpu = defaultdict(list), defaultdict(list), []
    for number in range(rounds):
        elapsed, used = run(why, expected)
        seconds["why"].append(elapsed - SHORTEST_WINDOW)
        cpu.append(used)
        for name, (command, its_rounds, _) in peers.items():
            if number < its_rounds and shutil.which(command[0]):
                seconds[name].append(sum(run((*command, pid), expected)[0] for pid in pids))
                ratios[name].append(seconds[name][-1] / seconds["why"][-1])
    for name, values in seconds.items():
        show(f"{title}: {name}", values, unit=" s")
    show(f"{title}: why, CPU", cpu, unit=" s")
    for name, (_, _, target) in peers.items():
        if ratios[name]:
            show(f"{title}: {name} / why", ratios[name], target)
        else:
            print(f"{name} is not installed, so it is left out")


def compiled(source, folder):
    subprocess.run(["gcc", "-O2", "-pthread", source, "-o", folder / source.stem], check=True)
    return folder / source.stem


def measure_ranks(folder, rounds):
    peers = {
        "pystack": (("pystack", "remote", "--native-all"), rounds, "> 1"),
        "gdb": (GDB, GDB_ROUNDS, ">= 10"),
    }
    with running(sys.executable, WORKLOADS / "hung_ranks.py", folder, ready="ready"):
        compare("3 torch ranks", (folder / "pids").read_text().split(), "gloo", peers, rounds)


def measure_threads(folder, rounds):
    peers = {"eu-stack": (("eu-stack", "-p"), rounds, ">= 1")}
    with running(compiled(CROWD, folder), 1000, ready="ready") as job:
        compare("1,000 threads", [job.pid], "pass_gate", peers, rounds)


def measure_holds(folder, rounds):
    """As the thread itself sees them, so that nothing is left out."""
    log = folder / "holds"
    with running(compiled(WORKLOADS / "held.c", folder), log, ready="ready") as job:
        for _ in range((rounds + 1) // 2):  # each gives over a hundred holds
            run((*WHY, "-p", job.pid), "held")
    rows = [[float(word) / 1000 for word in line.split()] for line in log.read_text().splitlines()]
    for what, holds in (
        ("a thread is held", [lost for lost, _ in rows]),
        ("the same, less its wait for a CPU", [lost - queued for lost, queued in rows]),
    ):
        show(what, holds, unit=" ms")
        p99 = statistics.quantiles(holds, n=100, method="inclusive")[-1]
        print(f"  p99 {p99:.3f} ms (target <= 0.5 ms), longest {max(holds):.3f} ms")


def main():
    parts = {"ranks": measure_ranks, "threads": measure_threads, "holds": measure_holds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this with ./dev isolated: the ranks listen on a socket")
    # As an install does, and as PYTHONDONTWRITEBYTECODE would keep a checkout from doing.
    compileall.compile_dir(futextrace.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only or parts:
            parts[name](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
