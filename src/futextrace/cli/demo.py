"""`futextrace demo`: start a small job that really hangs, record it, explain it, and clean up."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from futextrace.cli import arguments as shared
from futextrace.cli.output import print_report, say
from futextrace.model.errors import FutextraceError
from futextrace.monitor.interrupts import Interrupts

if TYPE_CHECKING:
    from futextrace.monitor.recorder import Recorder

# name -> (program in demos/, what happens)
DEMOS = {
    "gil": ("gil_client.py", "a client waits for its server while it holds the GIL"),
    "locks": ("lock_order.py", "two threads take two locks in opposite orders"),
    "pipe": ("full_pipe.py", "a parent waits for a child whose output it does not read"),
    "killed": ("killed_holder.py", "a worker is killed while it holds a shared lock"),
}
_PATIENCE = 90.0


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "start a small job that really hangs, and explain it"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "name",
        nargs="?",
        default="gil",
        choices=DEMOS,
        metavar="NAME",
        help="; ".join(f"{name}: {story}" for name, (_, story) in DEMOS.items())
        + " (default: gil)",
    )
    shared.add_output(parser)
    shared.add_backend(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.monitor.recorder import Recorder, open_writer
    from futextrace.record.command import Command
    from futextrace.record.job import Job
    from futextrace.record.session import Options

    interrupts = Interrupts()
    script, story = DEMOS[arguments.name]
    path = os.path.join(os.path.dirname(__file__), "demos", script)
    with open(os.devnull, "r+b") as null:
        stdio = (null.fileno(), null.fileno(), 2)
        command = Command([sys.executable, "-I", path], None, stdio)
    try:
        job = Job.of_command(script, command.pid, None)
        writer = open_writer(arguments.output, force=arguments.force)
        options = Options(arguments.backend, code=(os.path.dirname(path),))
        with Recorder(job, writer, options, command) as recorder:
            if notice := recorder.fallback_notice:
                say(notice)
            backend = recorder.session.backend
            recorder.start(lambda: say(f"recording {path} ({backend}), in which {story}"))
            snapshot = recorder.finish(_record_until_hung(recorder, interrupts))
    finally:
        if command.released:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            os.waitpid(command.pid, 0)
    for problem in recorder.trace_problems:
        say(problem)
    print_report(snapshot, arguments, saved=recorder.saved)
    if snapshot.verdict != "hung":
        raise FutextraceError("The demo's hang was not explained.", "Run `futextrace doctor`.")
    return 0


def _record_until_hung(recorder: Recorder, interrupts: Interrupts) -> str:
    deadline = time.monotonic() + _PATIENCE
    while not (reason := recorder.ended) and time.monotonic() < deadline:
        if interrupts.any():
            raise KeyboardInterrupt
        if recorder.step():
            recorder.session.request_round(0.5)
            if recorder.snapshot().verdict == "hung":
                return "hang"
    return reason or "duration"
