"""`futextrace why`: diagnose a job that is already stuck."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report, say


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "explain a job that is already stuck"
    parser = subparsers.add_parser("why", help=summary, description=f"{summary}; needs no eBPF")
    shared.add_job(parser, required=True)
    parser.add_argument(
        "--window",
        type=shared.duration,
        metavar="S",
        help="watch for this long, or less once a hang is proven or older than --hang-after"
        " (default: 3, or what --hang-after needs)",
    )
    shared.add_sampling(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.record.footprint import collect_rarely
    from futextrace.tracee import sandbox

    collect_rarely()
    sandbox.warm_up()  # the unwinder's worker starts while the rest is imported
    from futextrace.monitor.interrupts import Interrupts
    from futextrace.monitor.recorder import Recorder, open_writer
    from futextrace.monitor.why_loop import examine
    from futextrace.record.job import Job
    from futextrace.record.session import Options

    job = Job.named(arguments.job)
    interrupts = Interrupts()
    writer = open_writer(arguments.output, force=arguments.force)
    options = Options(
        "ptrace",
        may_stop=not arguments.no_stop,
        hang_after=arguments.hang_after,
        progress=arguments.progress,
        code=shared.code_of(arguments),
        save_source=arguments.save_source,
    )
    with Recorder(job, writer, options) as recorder:
        snapshot = examine(recorder, arguments.window, arguments.hang_after, interrupts.any)
    for problem in recorder.trace_problems:
        say(problem)
    if recorder.write_error:
        say(str(recorder.write_error))
    print_report(snapshot, arguments, saved=recorder.saved)
    return exit_status(snapshot) or int(recorder.write_error is not None)
