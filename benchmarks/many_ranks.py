"""Time and peak memory of `futextrace report` on generated traces of a large job.

    python benchmarks/many_ranks.py [--ranks 10000 100000] [--ranks-per-host 8] [--runs 1]

Every rank has 20 threads and is sampled several times. One rank waits for a lock in its data
loader while the others wait for it in all_reduce; a report that does not say so is a failure.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from futextrace import __version__
from futextrace.model.events import ProcessInfo, ProcessSample, Started, Stopped
from futextrace.model.ranks import Group, RankCall, RankState
from futextrace.model.state import Claim, Frame, OpenFile, Owner, Socket, ThreadSample, Wait
from futextrace.trace.memory import MemoryWriter

THREADS = 20
SAMPLED_AT = (0.0, 0.25, 1.0, 2.0, 3.0)  # as `why` watches
ODD_RANK = 3
TARGETS = {10_000: "target 30 s, 2 GB", 100_000: "target 60 s, 2 GB"}
SITE = "/opt/venv/lib/python3.11/site-packages"
LIBRARIES = tuple(f"{SITE}/torch/lib/libpart{number}.so" for number in range(120))


def native(module, *functions):
    return tuple(Frame(function, module) for function in functions)


def python(file, *functions):
    return tuple(Frame(name, None, file, 40 + 9 * n, True) for n, name in enumerate(functions))


SLEEP = native("libc.so.6", "__futex_abstimed_wait_common", "pthread_cond_wait")
START = native("libc.so.6", "start_thread", "clone3")
TRAINING = python("/job/train.py", "step", "epoch", "main", "<module>")
IN_COLLECTIVE = (
    *SLEEP,
    *native("libtorch_cpu.so", "c10d::Work::wait", *(f"c10::dispatch{n}" for n in range(20))),
    *python(f"{SITE}/torch/distributed/distributed_c10d.py", "all_reduce", "wrapper"),
    *TRAINING,
)
IN_LOADER = (
    *native("libc.so.6", "pthread_mutex_lock"),
    Frame("next_batch", "loader.so"),
    *TRAINING,
)
HOLDING = (*native("libc.so.6", "pthread_mutex_lock"), Frame("prefetch", "loader.so"), *START)
POOLS = [
    (*SLEEP, *native("libtorch_cpu.so", *(f"{pool}::run{n}" for n in range(6))), *START)
    for pool in ("c10::ThreadPool", "torch::autograd::Engine", "c10d::ProcessGroupGloo")
]


def threads_of(rank, pid):
    def thread(tid, name, stack, wait):
        seen = {"io_bytes": 4096, "syscall": "futex", "stack_pointer": 0x7F0000000000 + (tid << 23)}
        return ThreadSample(tid, 500, name, "S", 81.5, 9000 + tid, stack=stack, wait=wait, **seen)

    def mutex(name, owner):
        return Wait("mutex", "lock", f"mem:{pid}:{name}", f"mutex {name}", (Owner(pid, owner),))

    if rank == ODD_RANK:
        yield thread(pid, "MainThread", IN_LOADER, mutex("batches", pid + 1))
        yield thread(pid + 1, "prefetch", HOLDING, mutex("shards", pid))
    else:
        call = RankCall("gloo", "all_reduce", "everyone", group="0", counted=True)
        key, label = f"ranks:{pid}:all_reduce", "all_reduce #501 of the default group"
        wait = Wait("collective", "ranks", key, label, version=1, call=call)
        yield thread(pid, "MainThread", IN_COLLECTIVE, wait)
    for tid in range(pid + 1 + (rank == ODD_RANK), pid + THREADS):
        wait = Wait("condvar", "signal", f"mem:{pid}:{tid % 3}", "a condition variable", version=7)
        yield thread(tid, f"pt_pool_{tid % 3}", POOLS[tid % 3], wait)


def contents_of(rank, ranks, per_host):
    """A sample's fields, but for its time. Each rank is connected to its two neighbours."""

    def address(rank, port):
        host = rank % ranks // per_host
        return f"10.0.{host // 256}.{host % 256}:{port + rank % ranks % per_host}"

    pid = 1000 + 100 * (rank % per_host)
    counts = {"written": 10**9, "read": 10**9, "unsent": 0, "unacknowledged": 0, "unread": 0}
    counts |= {"since_sent": 60.0, "since_received": 60.0}
    links = (
        (address(rank, 30000), address(rank + 1, 40000)),
        (address(rank, 40000), address(rank - 1, 30000)),
    )
    sockets = tuple(
        Socket(pid + side, "tcp", "established", *link, **counts) for side, link in enumerate(links)
    )
    files = tuple(OpenFile(5 + n, "socket", f"socket:{end.inode}") for n, end in enumerate(sockets))
    group = Group("0", ranks, 500) if rank == ODD_RANK else Group("0", ranks, 501, ("all_reduce",))
    state = RankState("launch", rank, ranks, groups=(group,))
    return (
        pid,
        tuple(threads_of(rank, pid)),
        files,
        sockets,
        (Claim("rank", held=False, rank=state),),
    )


def events_of(first, ranks, per_host):
    """The recording of the host whose first rank that is, a round at a time."""
    host, boot = f"node{first // per_host}", 5000.0 + first
    yield [Started(boot, host, host, 1, 1.7e9, "ptrace", __version__, "train.py")]
    local = {r: contents_of(r, ranks, per_host) for r in range(ranks)[first : first + per_host]}
    about = {"python": "3.11.7", "world_size": ranks, "libraries": LIBRARIES}
    yield [ProcessInfo(boot, c[0], 500, 1, "train.py", rank=r, **about) for r, c in local.items()]
    for moment in SAMPLED_AT:
        yield [ProcessSample(boot + moment, *contents) for contents in local.values()]
    yield [Stopped(boot + SAMPLED_AT[-1], "duration")]


def write_trace(folder, ranks, per_host, first):
    writer = MemoryWriter()
    for events in events_of(first, ranks, per_host):
        writer.write(events)
        writer.flush()
    (folder / f"node{first // per_host:05}.ftx").write_bytes(b"".join(writer.blocks()))


def write_traces(folder, ranks, per_host):
    with multiprocessing.Pool() as pool:
        pool.map(partial(write_trace, folder, ranks, per_host), range(0, ranks, per_host))


def measure(folder):
    """Seconds, CPU seconds and peak megabytes of one report, and the report."""
    command = [sys.executable, "-m", "futextrace", "report", folder]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        report = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 3 or f"rank {ODD_RANK} " not in report or "prefetch" not in report:
        sys.exit(f"The report is wrong (exit status {process.returncode}):\n{report}")
    return time.monotonic() - began, sum(usage[:2]), usage.ru_maxrss * 1024 / 1e6, report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--ranks-per-host", type=int, default=8)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the last report")
    arguments = parser.parse_args()
    results = {ranks: [] for ranks in arguments.ranks}
    with tempfile.TemporaryDirectory() as root:
        for ranks in results:
            folder = Path(root, str(ranks))
            folder.mkdir()
            write_traces(folder, ranks, arguments.ranks_per_host)
        for _ in range(arguments.runs):  # interleaved, so that noise falls on every size alike
            for ranks, runs in results.items():
                *figures, report = measure(Path(root, str(ranks)))
                runs.append(figures)
    baseline = None
    for ranks, runs in results.items():
        seconds, cpu, megabytes = zip(*runs, strict=True)
        median = statistics.median(seconds)
        baseline = baseline or median
        print(
            f"{ranks:>7,} ranks: {median:.1f} s ({min(seconds):.1f} to {max(seconds):.1f}, "
            f"n={len(runs)}), {statistics.median(cpu):.1f} s of CPU, {max(megabytes):.0f} MB, "
            f"{median / baseline:.1f} times the first   {TARGETS.get(ranks, '')}"
        )
    if arguments.show:
        print(report)


if __name__ == "__main__":
    main()
