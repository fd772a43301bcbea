"""What recording costs a job and its neighbours: ./dev isolated python benchmarks/overhead.py

Every traced run is paired with untraced runs just before and after it. A figure is the median of
those ratios, with its 95% confidence interval.
"""

import argparse
import compileall
import contextlib
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

import futextrace
from futextrace.model.events import ProcessSample
from futextrace.trace.reader import open_trace

WORKLOADS = Path(__file__).resolve().parent / "workloads"
LOOPS = {"futex": "futex ping-pong", "tcp": "TCP ping-pong", "syscall": "getppid loop"}
LOOP_SECONDS = 0.25
STRACE_ROUNDS = 3  # it is several times slower, which takes few rounds to show
WARM_UP = 20  # seconds, in which a recorder spends what it starts with and slows to its budget
SETTLE_SECONDS = 1.5  # past the recorder's first rounds, which read every library


def median_interval(values):
    """The order statistics between which the true median lies, 19 times in 20."""
    values, count = sorted(values), len(values)
    outside = 0
    beyond = 1 + count  # outcomes with at most outside + 1 values below the median
    while 40 * beyond <= 2**count:
        outside += 1
        beyond += math.comb(count, outside + 1)
    return values[outside], values[-1 - outside]


def show(what, values, target="", unit="x"):
    low, high = median_interval(values)
    figure = f"{statistics.median(values):.3f}{unit} ({low:.3f} to {high:.3f}, n={len(values)})"
    print(f"{what:<46}{figure:<36}{target and 'target ' + target}", flush=True)


@contextlib.contextmanager
def running(*command, ready, stop=signal.SIGKILL):
    """A program that has printed a line with `ready` in it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        list(map(str, command)), text=True, start_new_session=True, **pipes
    ) as process:
        try:
            printed = []
            while not printed or ready not in printed[-1]:
                printed.append(process.stdout.readline())
                if not printed[-1]:
                    sys.exit(f"{command[0]} ended early:\n{''.join(printed)}")
            yield process
            if process.poll() is not None:
                sys.exit(f"{command[0]} ended while it was measured:\n{process.stdout.read()}")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, stop)
            process.communicate()


def record(pid, folder, *prefix):
    command = (sys.executable, "-m", "futextrace", "record", "--backend", "ebpf", "--force")
    output = ("-o", folder / "job.ftx", "-p", pid)
    # Killed, because its last looks and its report are no part of any figure.
    return running(*prefix, *command, *output, ready="futextrace: recording")


def cpu_of(processes):
    """Seconds, from each process's own clock: /proc counts only in ticks of 10 ms."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def measure_cost(title, pid, folder, seconds, targets):
    """The recorder with its workers, once it has settled. `targets` are for CPU and memory."""
    trace = folder / "job.ftx"
    with record(pid, folder) as recorder:
        time.sleep(WARM_UP)
        main = psutil.Process(recorder.pid)
        memory, used = [], []
        began, size = time.monotonic(), trace.stat().st_size
        for _ in range(seconds + 1):
            family = [main, *main.children(recursive=True)]
            used.append(cpu_of(family) + sum(main.cpu_times()[2:4]))
            memory.append(sum(each.memory_info().rss for each in family) / 1e6)
            time.sleep(len(used) <= seconds)
        ended, grown = time.monotonic(), trace.stat().st_size - size
        shared = sum(each.memory_full_info().pss for each in family) / 1e6
        maps = kernel_memory(recorder.pid) / 1e6
    events = open_trace(trace).events()
    samples = sum(isinstance(e, ProcessSample) and began <= e.t <= ended for e in events)
    share = 100 * (used[-1] - used[0]) / (ended - began)
    thirds = [100 * (used[seconds * n // 3] - used[seconds * (n - 1) // 3]) for n in (1, 2, 3)]
    spread = f"{3 * min(thirds) / seconds:.2f} to {3 * max(thirds) / seconds:.2f} by thirds"
    figures = {
        f"CPU over {seconds} s": (f"{share:.2f}% ({spread})", targets[0]),
        "processes read": (f"{samples} times", ""),
        "peak resident": (f"{max(memory):.0f} MB", targets[1]),
        "at the end": (f"{shared:.0f} MB PSS, {maps:.0f} MB of maps", ""),
        "trace growth": (f"{grown * 60 / seconds / 1e6:.3f} MB a minute", "1 MB"),
    }
    for what, (figure, target) in figures.items():
        print(f"{f'{title}: {what}':<46}{figure:<36}{target and 'target ' + target}", flush=True)


def strace(pid, folder):
    output = ("-o", folder / "strace.txt", "-p", pid)
    return running("strace", "-f", *output, ready="attached", stop=signal.SIGINT)


def bpftrace(pid, folder):
    # It needs tracefs, which is mounted for it alone.
    mount = "mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing"
    shell = ("sh", "-c", f'{mount}; exec bpftrace -B line "$0"', WORKLOADS / "same_events.bt")
    return running("unshare", "--mount", *shell, ready="attached", stop=signal.SIGTERM)


def ping_pong(folder):
    program = folder / "ftx_ping_pong"
    if not program.exists():
        build = ["gcc", "-O2", "-pthread", WORKLOADS / "ping_pong.c", "-o", program]
        subprocess.run(build, check=True)
    return running(program, ready="ready")


def time_loops(job):
    times = {}
    for loop in LOOPS:
        print(loop, LOOP_SECONDS, file=job.stdin, flush=True)
        times[loop] = float(job.stdout.readline())
    return times


def measure_loops(folder, rounds):
    tracers = {"record": record}
    for name, tracer in (("strace", strace), ("bpftrace", bpftrace)):
        if shutil.which(name):
            tracers[name] = tracer
        else:
            print(f"{name} is not installed, so it is left out")
    ratios, untraced = defaultdict(list), defaultdict(list)
    with ping_pong(folder) as job, ping_pong(folder) as decoy:
        # The same process is the job, and the untraced neighbour of a recorded decoy.
        runs = {name: (tracer, job) for name, tracer in tracers.items()}
        runs["untraced, beside record"] = (record, decoy)
        before = time_loops(job)
        for number in range(rounds):
            for name, (tracer, target) in runs.items():
                if name == "strace" and number >= STRACE_ROUNDS:
                    continue
                with tracer(target.pid, folder):
                    traced = time_loops(job)
                after = time_loops(job)
                for loop in LOOPS:
                    ratios[loop, name].append(2 * traced[loop] / (before[loop] + after[loop]))
                    untraced[loop].append(after[loop] / 1000)
                before = after
    targets = {(loop, "record"): "1.08x, and below both peers" for loop in ("futex", "tcp")}
    targets |= {(loop, "untraced, beside record"): "1.07x" for loop in ("futex", "tcp")}
    targets["syscall", "record"] = "1.01x"
    for loop, title in LOOPS.items():
        show(f"{title}: one round, no tracer", untraced[loop], unit=" us")
        for name in runs:
            show(f"{title}: {name}", ratios[loop, name], targets.get((loop, name), ""))


def measure_start(folder, rounds):
    def attach_times(job, *prefix):
        for _ in range(rounds):
            began = time.monotonic()
            with record(job.pid, folder, *prefix):
                yield time.monotonic() - began

    no_cache = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs none /var/cache; exec "$@"',
        "sh",
    )
    with ping_pong(folder) as job:
        with record(job.pid, folder):
            pass  # fills the cache
        show("from `record` to probes attached", list(attach_times(job)), "0.5 s", unit=" s")
        show("the first time, which compiles them", list(attach_times(job, *no_cache)), unit=" s")


@contextlib.contextmanager
def training(folder):
    (folder / "steps").write_bytes(bytes(8))
    (folder / "store").unlink(missing_ok=True)
    with running(sys.executable, WORKLOADS / "ddp.py", folder, ready="ready") as job:
        yield job


def time_steps(folder, seconds=2):
    def steps():
        return int.from_bytes((folder / "steps").read_bytes(), sys.byteorder)

    began, first = time.monotonic(), steps()
    time.sleep(seconds)
    return (time.monotonic() - began) / (steps() - first)


def measure_ddp(folder, rounds):
    ratios, untraced = [], []
    with training(folder) as job:
        before = time_steps(folder)
        for _ in range(rounds):
            with record(job.pid, folder):
                time.sleep(SETTLE_SECONDS)
                traced = time_steps(folder)
            after = time_steps(folder)
            ratios.append(2 * traced / (before + after))
            untraced.append(after * 1000)
            before = after
        show("gloo DDP: one step, no tracer", untraced, unit=" ms")
        show("gloo DDP: record", ratios, "1.02x")
        measure_cost("recorder on DDP", job.pid, folder, 54, ("0.5%", "100 MB"))


def kernel_memory(pid):
    texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir() if path.exists()]
    return sum(int(text.split("memlock:")[1].split()[0]) for text in texts if "map_type" in text)


PARTS = {"start": measure_start, "loops": measure_loops, "ddp": measure_ddp}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=11, help="under 6, intervals are ranges")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run this in its own namespaces: ./dev isolated python " + sys.argv[0])
    compileall.compile_dir(futextrace.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts or PARTS:
            PARTS[part](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
