"""Records a job that churns threads, processes and sockets, and deadlocks at the end.

    ./dev isolated python benchmarks/long_recording.py [SECONDS]

Fails unless the recorder's memory stays flat, the trace stays within --max-size, and the deadlock
is diagnosed. However long it runs, the job makes about the same number of threads.
"""

import argparse
import contextlib
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

MEGABYTE = 1 << 20
ALLOWED_GROWTH = 3 * MEGABYTE  # from the third quarter of the run to the last
TURNS = 30_000  # if the turns themselves took no time
first, second = threading.Lock(), threading.Lock()


def exchange(listener):
    """Over a new TCP connection, with a new thread."""

    def answer():
        with listener.accept()[0] as connection:
            connection.sendall(connection.recv(4))

    thread = threading.Thread(target=answer)
    thread.start()
    with socket.create_connection(listener.getsockname()) as connection:
        connection.sendall(b"ping")
        connection.recv(4)
    thread.join()


def take_both(one, other, both_hold_one):
    with one:
        both_hold_one.wait()
        with other:
            pass


def churn_then_deadlock(seconds):
    listener = socket.create_server(("127.0.0.1", 0))
    children, turns = [], 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        turns += 1
        exchange(listener)
        if turns % 5 == 0:
            subprocess.run(["true"], check=True)
        if turns % 25 == 0:  # these outlast a few turns
            children = [child for child in children if child.poll() is None]
            children.append(subprocess.Popen(["sleep", f"{seconds / 600:f}"]))
            threading.Timer(seconds / 600, int).start()
        time.sleep(seconds / TURNS)
    print(f"churned {turns + turns // 25} threads, {turns // 5 + turns // 25} processes and")
    print(f"{turns} connections", flush=True)
    both_hold_one = threading.Barrier(2)
    threading.Thread(target=take_both, args=(first, second, both_hold_one)).start()
    take_both(second, first, both_hold_one)


def watch(recorder, trace, seconds):
    """Rows of time, memory and file size, until the recorder ends."""
    process, began = psutil.Process(recorder.pid), time.monotonic()
    rows, printed = [], float("-inf")
    print("  time   memory     trace  CPU since start")
    while recorder.poll() is None and (at := time.monotonic() - began) < seconds + 120:
        with contextlib.suppress(psutil.Error, FileNotFoundError):
            family = [process, *process.children()]
            memory = sum(member.memory_info().rss for member in family)
            cpu = sum(sum(member.cpu_times()[:2]) for member in family)
            size = trace.stat().st_size
            rows.append((at, memory, size))
            if at - printed >= seconds / 20:
                printed = at
                line = f"{at:5.0f}s {memory / MEGABYTE:5.1f} MB {size / 1024:6.0f} kB {cpu:7.1f} s"
                print(line, flush=True)
        time.sleep(0.5)
    return rows


def measure(arguments, folder):
    trace, seconds = folder / "long.ftx", arguments.seconds
    job = subprocess.Popen([sys.executable, __file__, "--be-the-job", str(seconds)])
    command = [sys.executable, "-m", "futextrace", "record", "-p", str(job.pid), "-o", trace]
    command += ["--backend", arguments.backend, "--max-size", str(arguments.max_size)]
    with (folder / "report.json").open("w+") as output:
        recorder = subprocess.Popen([*command, "--until-hang", "--json"], stdout=output)
        try:
            rows = watch(recorder, trace, seconds)
        finally:
            for process in (recorder, job):
                process.kill()
                process.wait()
        output.seek(0)
        return rows, json.loads(output.read() or '{"findings": [], "dropped_events": null}')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=120)
    parser.add_argument("--backend", default="ebpf", choices=("ebpf", "ptrace"))
    parser.add_argument("--max-size", type=int, default=MEGABYTE // 2, metavar="BYTES")
    parser.add_argument("--be-the-job", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_the_job:
        return churn_then_deadlock(arguments.seconds)
    with tempfile.TemporaryDirectory() as folder:
        rows, report = measure(arguments, Path(folder))

    def memory_in(quarter):
        during = [memory for at, memory, _ in rows if int(4 * at / arguments.seconds) == quarter]
        return statistics.median(during or [float("nan")])

    growth, sizes = memory_in(3) - memory_in(2), [size for _, _, size in rows]
    finding = (report["findings"] or [{"kind": None, "summary": "nothing", "threads": []}])[0]
    functions = {frame["function"] for thread in finding["threads"] for frame in thread["stack"]}
    checks = {
        f"flat memory: {growth / MEGABYTE:+.1f} MB in the last quarter": growth <= ALLOWED_GROWTH,
        f"bounded file: {max(sizes)} bytes at most": max(sizes) <= arguments.max_size,
        f"diagnosed: {finding['summary']}": finding["kind"] == "deadlock"
        and "take_both" in functions,
    }
    for text, passed in checks.items():
        print("ok    " if passed else "FAILED", text)
    shrunk = sum(later < earlier for earlier, later in itertools.pairwise(sizes))
    print(f"the past was dropped {shrunk} times; dropped events: {report['dropped_events']}")
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main())
