"""How quickly the terminal UI answers. Run: ./dev isolated python benchmarks/ui_speed.py

The first two figures are read off a real tmux screen, so they include tmux's own delays.
"""

import argparse
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from futextrace.analysis.observations import Observations
from futextrace.cli.replay_source import ReplaySource
from futextrace.model.events import ProcessInfo, ProcessSample, Stopped
from futextrace.model.state import Frame, ThreadSample, Wait
from futextrace.trace.writer import TraceWriter
from futextrace.tui.source import Diagnosis
from tests.support.cli import FUTEXTRACE
from tests.support.jobs import build, wait_until
from tests.support.snapshots import started
from tests.tui.tmux import Terminal

# Each key, and a pattern that is on the screen only once it has been answered.
KEYS = (
    ("2", r"\[2 Threads\]"),
    ("g", r"(bank +\d+ \w+ .*\n.*){20}"),
    ("s", "by time without progress"),
    ("s", "by CPU"),
    ("s", "by name"),
    ("Down", r"\n▌.*bank"),
    ("s", "by process"),
    ("g", r"\d × bank"),
    ("3", "LAST RAN"),
    ("4", "IN FLIGHT"),
    ("5", r"\[5 GPUs\]"),
    ("7", r"\[7 Ranks\]"),
    ("6", r"\[6 Report\](.*\n)*.*DEADLOCK"),
    ("?", "this help"),
    ("1", "┏▶"),
)
RANKS, THREADS, FRAMES, SAMPLE_EVERY = 8, 20, 25, 3


def seen_at(terminal, pattern):
    deadline = time.monotonic() + 60
    while not re.search(pattern, screen := terminal.screen()):
        assert time.monotonic() < deadline, f"no {pattern!r} in:\n{screen}"
    return time.monotonic()


@contextmanager
def watching(backend, idle_threads):
    """`live` on a healthy job, and a function that deadlocks it and says when that happened."""
    program = build("tui/deadlock_on_cue.c", name="bank")
    with tempfile.TemporaryDirectory() as folder:
        cue, log = Path(folder, "cue"), Path(folder, "log")

        def printed(word):
            return wait_until(lambda: re.search(rf"{word} (.+)\n", log.read_text()), word)[1]

        def deadlock():
            cue.touch()
            return float(printed("stuck"))

        options = ("--backend", backend, "--log", log)
        command = [*FUTEXTRACE, "live", *options, "--", program, cue, idle_threads]
        with Terminal(command, folder, size=(160, 50)) as terminal:
            terminal.sees("● live")
            try:
                yield terminal, deadlock
            finally:
                terminal.press("q")
                terminal.sees("exit status")
                os.kill(int(printed("ready")), signal.SIGKILL)


def time_to_show_a_deadlock(backend):
    with watching(backend, 0) as (terminal, deadlock):
        time.sleep(2 + random.random())  # past the attach, and anywhere in the recorder's rhythm
        began = deadlock()
        terminal.sees("DEADLOCK (proven)")
        return time.monotonic() - began


def key_latencies(backend, rounds):
    with watching(backend, 1000) as (terminal, deadlock):
        deadlock()
        terminal.sees("DEADLOCK (proven)")
        for key, answer in KEYS * rounds:
            time.sleep(0.2)
            pressed = time.monotonic()
            terminal.press(key)
            yield seen_at(terminal, answer) - pressed


def write_long_trace(path, seconds):
    """Generated: ranks whose threads move between a few deep stacks."""
    stacks = [
        tuple(Frame(f"function_{kind}_{depth}", "libjob.so") for depth in range(FRAMES))
        for kind in range(40)
    ]

    def thread(pid, index, t):
        tid, stack = pid + index, random.choice(stacks[index * 2 : index * 2 + 2])
        wait = Wait("condvar", "signal", f"mem:{pid}:{index}", "a condition variable")
        counters = (t * 0.1, t * 50, t * 1000)
        return ThreadSample(tid, 1, f"worker-{index}", "S", *counters, "futex", tid, stack, wait)

    pids = [1000 * (rank + 1) for rank in range(RANKS)]
    writer, observed = TraceWriter(path), Observations()
    events = [started(0.0), *(ProcessInfo(0, p, 1, 1, "train", rank=n) for n, p in enumerate(pids))]
    for t in range(0, seconds + 1, SAMPLE_EVERY):
        for pid in pids:
            events.append(ProcessSample(t, pid, tuple(thread(pid, n, t) for n in range(THREADS))))
        writer.write(events)
        writer.flush()
        for event in events:
            observed.add(event)
        if writer.wants_keyframe(t):
            writer.write_keyframe(t, observed.keyframe())
        events = []
    writer.write([Stopped(seconds, "duration")])
    writer.close()


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def show(what, seconds, target=None):
    seconds = list(seconds)
    median, worst = statistics.median(seconds) * 1000, max(seconds) * 1000
    line = f"{what:46} median {median:6.0f} ms, worst {worst:6.0f} ms of {len(seconds)}"
    if target:
        line += f"; target {target} ms {'met' if worst <= target else 'MISSED'}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--backend", action="append", choices=("ebpf", "ptrace"))
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run it under ./dev isolated")
    runs, backends = arguments.runs, arguments.backend or ["ebpf", "ptrace"]
    random.seed(1)
    for backend in backends:
        delays = (time_to_show_a_deadlock(backend) for _ in range(runs))
        show(f"live shows a new proven deadlock ({backend})", delays, 2000)
    show(f"a key in live, 1,000 threads ({backends[0]})", key_latencies(backends[0], runs), 100)
    with tempfile.TemporaryDirectory() as folder:
        write_long_trace(path := os.path.join(folder, "hour.ftx"), 3600)
        source = ReplaySource([path])
        updates = source.updates()
        first = timed(lambda: next(each for each in updates if isinstance(each, Diagnosis)))
        seeks = (timed(lambda: source.seek(random.uniform(0, 3600))) for _ in range(10 * runs))
        show(f"a seek in a one-hour trace, {RANKS * THREADS} threads", seeks, 500)
        show("its first diagnosis", [first])
        show("its timeline, in the background", [timed(lambda: list(updates))])


if __name__ == "__main__":
    main()
