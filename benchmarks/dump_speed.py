"""`report` on Flight Recorder dumps, beside torchfrtrace: python benchmarks/dump_speed.py

The dumps are of a simulated job with tensor and data groups, in which one rank stops. Each has
2,000 entries with 15 frames. A figure is a median with its 95% confidence interval. Memory is the
peak of each of futextrace's processes, added up.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from core_speed import peak_megabytes
from overhead import show
from workloads import flight_dumps

ENTRIES = 2000
LATE_RANK = 13
REPORT = (sys.executable, "-m", "futextrace", "report", "--json")


def write_dumps(folder, ranks):
    groups = flight_dumps.grid(tensor=8, pipeline=1, data=ranks // 8)
    steps = {rank: flight_dumps.training_step(groups, rank) for rank in range(ranks)}
    # Only the last steps are simulated: all before them complete.
    earlier = ENTRIES // len(steps[0])
    tails = {rank: step[:1] if rank == LATE_RANK else step * 2 for rank, step in steps.items()}
    jobs = [
        (folder, groups, rank, steps[rank] * earlier + tails[rank], ENTRIES + done)
        for rank, done in flight_dumps.run(groups, tails).items()
    ]
    folder.mkdir()
    with multiprocessing.Pool() as pool:
        pool.starmap(write_dump, jobs)
    return folder


def write_dump(folder, groups, rank, calls, done):
    dump = flight_dumps.dump(groups, rank, calls, done, kept=ENTRIES)
    (folder / f"trace_{rank}").write_bytes(flight_dumps.as_pickle(dump))


def timed(*command):
    """Wall seconds, CPU seconds and the output."""
    before, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    wall = time.perf_counter() - began
    return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, result


def ours(folder):
    wall, cpu, result = timed(*REPORT, folder)
    culprits = [finding["culprit_ranks"] for finding in json.loads(result.stdout)["findings"]]
    assert culprits == [[LATE_RANK]], culprits
    return wall, cpu


def theirs(folder):
    wall, cpu, result = timed("torchfrtrace", folder, "--prefix", "trace_")
    assert result.returncode == 0 and "missing ranks" in result.stdout + result.stderr, result
    return wall, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--compared", type=int, default=64, help="ranks, beside torchfrtrace")
    parser.add_argument("--ranks", type=int, default=1000, help="for futextrace alone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_dumps(Path(scratch, "few"), arguments.compared)
        rounds = [(ours(folder), theirs(folder)) for _ in range(arguments.rounds)]
        label = f"{arguments.compared} dumps"
        show(f"{label}: report", [us[0] for us, _ in rounds], unit=" s")
        show(f"{label}: torchfrtrace", [them[0] for _, them in rounds], unit=" s")
        show(f"{label}: torchfrtrace / report", [b[0] / a[0] for a, b in rounds], ">= 5")
        show(f"{label}: the same in CPU time", [b[1] / a[1] for a, b in rounds])

        folder = write_dumps(Path(scratch, "many"), arguments.ranks)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        wall, cpu = ours(folder)
        memory = peak_megabytes((*REPORT, folder))
    print(
        f"{arguments.ranks:,} dumps ({size:.0f} MB): {wall:.1f} s (target < 30), {cpu:.1f} CPU s, "
        f"{memory:.0f} MB (target < 1000)"
    )


if __name__ == "__main__":
    main()
